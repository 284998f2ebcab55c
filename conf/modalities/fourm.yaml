# The modalities of pre-training and transfer. `kind` says how one is stored and read; docs/2-use-a-preset/presets/fourm.md lists the kinds.
# An image's size is the N of its name's @N.
rgb@224: &rgb {kind: rgb, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
rgb@448: *rgb
mask_valid: {kind: valid_mask, pool: 1}
class_idx: {kind: class}

caption: {kind: caption, max_tokens: 256}
t5_caption: {kind: embedding, max_tokens: 77, dim: 4096}
det: {kind: detections, max_tokens: 256, threshold: 0.6, max_instances: null, min_visibility: 0.0, order: dist_to_orig}
metadata: {kind: metadata, max_tokens: 40}
human_poses: {kind: poses, max_tokens: 275, mirror_boxes: false}
color_palette: {kind: palette, max_tokens: 23}
sam_instance: {kind: sam_instances, max_tokens: 290, size: 224, points: 7, point_order: random}

tok_rgb@224: {kind: tokens, max_tokens: 196, vocab_size: 16384}
tok_depth@224: {kind: tokens, max_tokens: 196, vocab_size: 8192}
tok_normal@224: {kind: tokens, max_tokens: 196, vocab_size: 8192}
tok_semseg@224: {kind: tokens, max_tokens: 196, vocab_size: 4096}
tok_clip@224: {kind: tokens, max_tokens: 196, vocab_size: 8192}
tok_rgb@448: {kind: tokens, max_tokens: 784, vocab_size: 16384}
tok_depth@448: {kind: tokens, max_tokens: 784, vocab_size: 8192}
tok_normal@448: {kind: tokens, max_tokens: 784, vocab_size: 8192}
tok_semseg@448: {kind: tokens, max_tokens: 784, vocab_size: 4096}
tok_clip@448: {kind: tokens, max_tokens: 784, vocab_size: 8192}
tok_canny_edge@224: {kind: tokens, max_tokens: 196, vocab_size: 8192}
tok_sam_edge@224: {kind: tokens, max_tokens: 196, vocab_size: 8192}
tok_dinov2@224: {kind: tokens, max_tokens: 256, vocab_size: 8192}
tok_imagebind@224: {kind: tokens, max_tokens: 256, vocab_size: 8192}
tok_dinov2_global: {kind: tokens, max_tokens: 16, vocab_size: 8192}
tok_imagebind_global: {kind: tokens, max_tokens: 16, vocab_size: 8192}
