_target_: daliload.presets.video.masked.VideoMae
frames: 16
stride: 4
crop: random
sides: [1.0, 0.875, 0.75, 0.66] # a crop's, as shares of the shorter side; null draws by scale and ratio
flip: 0.0
interpolation: bilinear
antialias: true
patch_size: 16
tubelet_size: 2
mask_ratio: 0.9
size: 224
center_fraction: 0.875 # of the shorter side: as a resize to 256 and a crop of 224
scale: [0.08, 1.0]
ratio: [0.75, 1.3333333333333333]
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
