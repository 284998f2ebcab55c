_target_: daliload.training.models.images.Locator
width: 32
