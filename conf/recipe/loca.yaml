_target_: daliload.presets.self_supervised.loca.Loca
# flip, blur and solarize are probabilities.
reference: {size: 224, grid: 14, area: [0.32, 1.0], flip: 0.0, blur: 1.0, solarize: 0.0}
query0: {size: 224, grid: 14, area: [0.32, 1.0], flip: 0.5, blur: 0.1, solarize: 0.2}
focal: {size: 96, grid: 6, area: [0.05, 0.32], flip: 0.5, blur: 0.5, solarize: 0.0}
focal_queries: 9
ratio: [0.75, 1.33]
antialias: false
# false turns one of these four off.
color_jitter: 0.8
grayscale: 0.2
blur: true
solarize: true
jitter_strength: [0.4, 0.4, 0.2, 0.1] # brightness, contrast, saturation, hue
hsv_jitter: false # torchvision's jitter: in random order, with the hue in HSV
blur_sigma: [0.1, 2.0]
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
layout: CHW # HWC, as the original has it
devices: null # a leading axis [devices, B / devices], as JAX's pmap takes
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
