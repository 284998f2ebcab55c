defaults:
  - clip
  - _self_

_target_: daliload.presets.images.contrastive.SigLip
attention_mask: false # Its text model was trained without one.
usual:
  tokenizer: google/siglip-base-patch16-224
  max_length: 64
  size: 224
  evaluation_crop: none
  center_fraction: 1.0
  interpolation: bicubic
  mean: 0.5
  std: 0.5
