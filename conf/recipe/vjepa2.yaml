_target_: daliload.presets.video.masked.VJepa2
frames: 16
fps: 4
size: 256
crop: random
scale: [0.3, 1.0]
ratio: [0.75, 1.35]
flip: 0.5
center_fraction: 0.875 # a shorter side of 292
interpolation: bilinear
antialias: false
patch_size: 16
tubelet_size: 2
masks: [[8, 0.15], [2, 0.7]] # each one's blocks, and a block's share of a frame
block_ratio: [0.75, 1.5] # a block's height over its width
group_size: 8 # rows that share the blocks' sizes
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: true
