_target_: daliload.training.models.sequences.PatchClassifier
classes: 1000
width: 64
