# VideoMAE's settings for Kinetics-400. For Something-Something, set flip to 0.
defaults:
  - video_classification
  - _self_

sampling: stretched
antialias: false
auto_augment: {training: rand-m7-n4-mstd0.5-inc1}
random_erase: {training: 0.25}
mixup: {training: 0.8}
cutmix: {training: 1.0}
label_smoothing: {training: 0.1}
num_classes: 400
center_fraction: 1.0
clips: 5
crops: 3
