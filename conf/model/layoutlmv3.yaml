_target_: daliload.training.models.text.Layout
width: 48
depth: 2
heads: 2
