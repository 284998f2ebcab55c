# DeiT III's training settings for ImageNet-1k. It trains its larger models at a size of 192 or less first.
defaults:
  - classification
  - _self_

interpolation: bicubic
center_fraction: 1.0
# These are off with crop=center. A plain value, as in recipe.mixup=0.8, holds with any crop.
auto_augment: {training: 3a}
color_jitter: {training: 0.3}
mixup: {training: 0.8}
cutmix: {training: 1.0}
num_classes: 1000
