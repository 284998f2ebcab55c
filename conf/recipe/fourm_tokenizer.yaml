_target_: daliload.presets.fourm.FourMTokenizer
modalities: [rgb]
size: 224
color_jitter: false
hsv_jitter: false # torchvision's jitter: in random order, with the hue in HSV
add_sizes: false
tokenizer: null # taken so that all 4M presets share their arguments; captions stay strings here
modality_info: null # changes and additions to conf/modalities/fourm_tokenizer.yaml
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
