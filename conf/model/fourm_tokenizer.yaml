_target_: daliload.training.models.images.Autoencoder
width: 32
code: 8
