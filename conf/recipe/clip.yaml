# open_clip's training settings.
defaults:
  - image_text
  - _self_

_target_: daliload.presets.images.contrastive.Clip
checkpoint: null # a Hub name or a folder
transformers_format: false # true: `pixel_values` in place of `image`
attention_mask: true
scale: [0.9, 1.0]
flip: 0.0
# A checkpoint's own settings replace the usual ones. A plain value, as in recipe.size=256, replaces both.
tokenizer: {usual: openai/clip-vit-base-patch32}
max_length: {usual: 77}
size: {usual: 224}
evaluation_crop: {usual: center} # or none, for the whole image
center_fraction: {usual: 1.0}
interpolation: {usual: bicubic}
mean: {usual: [0.48145466, 0.4578275, 0.40821073]}
std: {usual: [0.26862954, 0.26130258, 0.27577711]}
