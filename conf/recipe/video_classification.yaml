defaults:
  - classification
  - _self_

_target_: daliload.presets.video.supervised.VideoClassification
frames: 16
stride: 4
sampling: strided # or stretched, which shows both ends of frames x stride
antialias: true
clips: 1 # in an evaluation: from the video's start to its end
crops: 1 # of each of those, along the longer side
