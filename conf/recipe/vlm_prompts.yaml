defaults:
  - vlm
  - _self_

_target_: daliload.presets.vlm.VlmPrompts
packing: false
too_long: leave_out
