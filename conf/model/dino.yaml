_target_: daliload.training.models.self_supervised.Distiller
width: 32
