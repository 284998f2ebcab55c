_target_: daliload.training.models.self_supervised.MaskedAutoencoder
width: 32
