# DeiT's training settings. Its repeated augmentation is loader.repeats=3.
defaults:
  - classification
  - _self_

interpolation: bicubic
# These are off with crop=center. A plain value, as in recipe.mixup=0.8, holds with any crop.
auto_augment: {training: rand-m9-mstd0.5-inc1}
random_erase: {training: 0.25}
mixup: {training: 0.8}
cutmix: {training: 1.0}
label_smoothing: {training: 0.1}
num_classes: 1000
