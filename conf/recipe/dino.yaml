_target_: daliload.presets.self_supervised.dino.Dino
patch_size: 16
global_size: 224
local_size: null # 96, raised to a multiple of patch_size
local_crops: 8
global_scale: [0.32, 1.0]
local_scale: [0.05, 0.32]
ratio: [0.75, 1.3333333333333333]
# These five are probabilities.
flip: 0.5
color_jitter: 0.8
grayscale: 0.2
blur: [0.0, 0.9, 0.5] # the first crop, the second, the local ones; the paper has [1.0, 0.1, 0.5]
solarize: 0.2 # the second crop
jitter_strength: [0.4, 0.4, 0.2, 0.1] # brightness, contrast, saturation, hue
blur_sigma: [0.1, 2.0]
group_size: 8 # the samples among whose global crops the masks are dealt
mask_probability: 0.5 # the share of those that get one
mask_ratio: [0.1, 0.5]
top_up_masks: false # DINOv3 adds single patches where the blocks fall short
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
