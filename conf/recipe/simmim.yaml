_target_: daliload.presets.self_supervised.masked.SimMim
patch_size: 4 # the model's: 4 for Swin, 16 for ViT
mask_patch_size: 32
mask_ratio: 0.6
size: 192
crop: random # center, or none for the whole image
scale: [0.67, 1.0]
ratio: [0.75, 1.3333333333333333]
flip: 0.5
center_fraction: 0.875
interpolation: bilinear
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
