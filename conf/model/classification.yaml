_target_: daliload.training.models.images.Classifier
classes: 1000
width: 64
