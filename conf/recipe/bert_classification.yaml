_target_: daliload.presets.text.bert.BertClassification
tokenizer: google-bert/bert-base-uncased
max_length: null # to which samples are cut and padded; null is 128, and refuses a longer one
# What is null is found from the data.
text_fields: null
label_field: null
label_names: null # in the order of their ids; null: sorted
regression: null
multi_label: false # true for a list of labels a sample, or their separator in a cell
transformers_format: false # `labels` in place of `label` and `idx`, so that model(**batch) gives a loss
