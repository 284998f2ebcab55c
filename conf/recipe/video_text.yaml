defaults:
  - image_text
  - _self_

_target_: daliload.presets.video.supervised.VideoText
frames: 8
sampling: segments # a frame of each, drawn or in an evaluation its middle; or start, as transformers has it
antialias: true
