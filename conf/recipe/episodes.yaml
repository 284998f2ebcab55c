_target_: daliload.presets.episodes.recipe.Episodes
features: null # those to read, beside the window's; null: all
window: null # by feature, its offsets in steps, such as {action: [0, 1, 2, 3]}
drop_last_steps: 0 # of each episode, which get no rows
size: null # of the cameras: a side, or height and width; null: as they are stored
crop_fraction: 1.0 # of each side, at a random place, or in an evaluation in the middle
color_jitter: null # a strength, or those of brightness, contrast, saturation and hue
flip: 0.0 # It does not change the actions.
augment: true
interpolation: bilinear
mean: 0.0
std: 1.0
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
