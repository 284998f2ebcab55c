_target_: daliload.presets.text.bert.BertPretraining
tokenizer: google-bert/bert-base-uncased
max_length: null # to which samples are cut and padded; null is 128, and refuses a longer one
max_predictions: 20
mask_rate: 0.15
transformers_format: false # true: `labels` and `attention_mask`, as BertForPreTraining takes them
