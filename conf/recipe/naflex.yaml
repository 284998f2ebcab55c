_target_: daliload.presets.images.naflex.NaFlex
patch_size: 16
max_patches: 256
transformers_format: true # SigLIP 2's keys; false: timm's
crop: random # none for the whole image
scale: [0.08, 1.0]
ratio: [0.75, 1.3333333333333333] # times the image's own
flip: 0.5 # with the random crop
tokenizer: null # with one, the batch has a caption's tokens in place of a label
max_length: 64
pad_token: null # the one that the tokenizer declares, else by its usual names
interpolation: bilinear
mean: 0.5
std: 0.5
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
exif_transpose: true
