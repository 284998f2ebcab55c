_target_: daliload.presets.images.classification.Classification
size: 224 # or [height, width]
crop: random # center, or none for the whole image
scale: [0.08, 1.0]
ratio: [0.75, 1.3333333333333333]
flip: 0.5
center_fraction: 0.875 # of the shorter side: as a resize to 256 and a crop of 224
interpolation: bilinear # random draws that or bicubic
vertical_flip: 0.0
auto_augment: null # such as rand-m9-mstd0.5-inc1, or 3a
color_jitter: null # a strength, or [brightness, contrast, saturation, hue]; with 3a, null is 0.3
random_erase: 0.0 # a probability
erase_mode: pixel # noise; rand is one random colour, and const is zeros
mixup: 0.0 # Beta's alpha; 0 is off
cutmix: 0.0
mix_probability: 1.0
mix_switch: 0.5 # CutMix's share of the mixed pairs, if both are on
label_smoothing: 0.0
num_classes: null # the length of `target`, which mixing and smoothing add
multi_label: false # true for a list of labels a sample, or their separator in a cell
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
transform: null # a Compose of torchvision or timm, in place of the crop, the augmentations, mean and std
