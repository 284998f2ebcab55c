# DeiT's training settings. Its repeated augmentation is loader.repeats=3.
defaults:
  - classification
  - _self_

interpolation: bicubic
auto_augment: rand-m9-mstd0.5-inc1
random_erase: 0.25
mixup: 0.8
cutmix: 1.0
label_smoothing: 0.1
num_classes: 1000
