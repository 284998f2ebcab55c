_target_: daliload.presets.text.layoutlmv3.LayoutLMv3
tokenizer: FacebookAI/roberta-base # the vocabulary of microsoft/layoutlmv3-base
max_length: 512
size: 224
grid: 16 # 14 for microsoft/layoutlmv3-base
image_vocab_size: 8192
boxes_in_pixels: false # false: on a scale of 0 to 1000
span_probability: 0.115
span_length: 3.0
image_mask_rate: 0.4
min_block: 4
min_aspect: 0.3
wpa_threshold: 0.98
dtype: float32 # float16, bfloat16, or uint8, which is not normalised
channels_last: false
exif_transpose: false # since stored boxes, tokens and crops refer to the stored pixels
