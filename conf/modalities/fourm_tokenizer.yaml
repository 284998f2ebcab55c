# The modalities of tokenizer training. Images take the recipe's `size`.
rgb: {kind: rgb, mean: 0.5, std: 0.5}
canny_edge: {kind: rgb, mean: 0.5, std: 0.5}
depth: {kind: depth, standardize: true}
normal: {kind: normal}
semseg_coco: {kind: labels, channel: 0, id_map: null, shift: 1}
mask_valid: {kind: valid_mask, pool: 1}
human_poses: {kind: pose_vector}
sam_mask: {kind: polygon_masks, mask_size: 64, max_instances: 1}
caption: {kind: text}
class_idx: {kind: class}
