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
# Each of these is the checkpoint's own, or without one the usual.
tokenizer: null
max_length: null
clean: null # as open_clip's: whitespace, whitespace_underscore, lower or canonicalize
strip_sep_token: null
size: null
evaluation_crop: null # center, or none for the whole image
center_fraction: null
interpolation: null
mean: null
std: null
usual:
  tokenizer: openai/clip-vit-base-patch32
  max_length: 77
  size: 224
  evaluation_crop: center
  center_fraction: 1.0
  interpolation: bicubic
  mean: [0.48145466, 0.4578275, 0.40821073]
  std: [0.26862954, 0.26130258, 0.27577711]
