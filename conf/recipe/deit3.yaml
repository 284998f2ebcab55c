# DeiT III's training settings for ImageNet-1k. It trains its larger models at a size of 192 or less first.
defaults:
  - classification
  - _self_

interpolation: bicubic
center_fraction: 1.0
auto_augment: 3a
color_jitter: 0.3
mixup: 0.8
cutmix: 1.0
num_classes: 1000
