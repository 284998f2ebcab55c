_target_: daliload.training.models.text.BertClassifier
width: 64
depth: 2
heads: 4
classes: 3 # where the labels are numbers, not names
