defaults:
  - vlm
  - _self_

_target_: daliload.presets.vlm.VlmPreference
packing: false
too_long: leave_out
labels: true # false for TRL's DPOTrainer, which makes its own from completion_mask
