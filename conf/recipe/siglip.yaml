defaults:
  - clip
  - _self_

_target_: daliload.presets.images.contrastive.SigLip
attention_mask: false # Its text model was trained without one.
tokenizer: {usual: google/siglip-base-patch16-224}
max_length: {usual: 64}
evaluation_crop: {usual: none}
mean: {usual: 0.5}
std: {usual: 0.5}
