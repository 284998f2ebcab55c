_target_: daliload.training.models.text.Bert
width: 64
depth: 2
heads: 4
