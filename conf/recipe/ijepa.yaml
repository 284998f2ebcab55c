_target_: daliload.presets.self_supervised.ijepa.IJepa
patch_size: 14
targets: 4
target_scale: [0.15, 0.2] # shares of the patches
target_ratio: [0.75, 1.5] # height over width
context_scale: [0.85, 1.0]
min_keep: 10 # a context has more patches than this
group_size: 8 # the samples that share the blocks' sizes
size: 224
crop: random # center, or none for the whole image
scale: [0.3, 1.0]
ratio: [0.75, 1.3333333333333333]
flip: 0.0
center_fraction: 0.875
interpolation: bilinear
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
