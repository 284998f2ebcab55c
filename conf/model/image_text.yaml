_target_: daliload.training.models.images.Contrastive
width: 64
