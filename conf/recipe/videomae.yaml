defaults:
  - images
  - _self_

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
