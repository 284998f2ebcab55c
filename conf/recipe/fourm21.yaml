_target_: daliload.presets.fourm.FourM21
tokenizer: ???
alphas: fourm21 # a name in conf/alphas/, a YAML file, or {modality: {input_alphas, target_alphas, keep}}
sampling_weights: null # those of the alphas file, else equal
input_tokens: 256 # or [min, max]
target_tokens: 256 # null: all that is not input
skip_unseen_images: false # true: an image of which the masks use nothing is 0, and is not decoded
modality_info: null # changes and additions to conf/modalities/fourm.yaml
augment: true # false: the evaluation crop
augmenter: auto # pretokenized, random, center, padding, scale_jitter or none
main_modality: null # the image in whose pixels crops are given; null: rgb, else the first image
scale: [0.2, 1.0]
ratio: [0.75, 1.3333]
jitter_scale: [0.1, 2.0]
flip: null # 0.5 for the random augmenter, else 0
aligned_captions: true
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: false # since stored boxes, tokens and crops refer to the stored pixels
