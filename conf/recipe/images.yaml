_target_: daliload.presets.images.classification.Images
size: 224
crop: center # random, or none for the whole image
center_fraction: 0.875 # of the shorter side: as a resize to 256 and a crop of 224
scale: [0.08, 1.0] # These three go with the random crop.
ratio: [0.75, 1.3333333333333333]
flip: 0.5
interpolation: bilinear
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
transform: null # a Compose of torchvision or timm, in place of the crop, the augmentations, mean and std
