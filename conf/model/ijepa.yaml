_target_: daliload.training.models.self_supervised.Predictor
width: 32
