_target_: daliload.training.models.images.Classifier
classes: 1000 # unless the recipe has num_classes
width: 64
