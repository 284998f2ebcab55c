_target_: daliload.training.models.sequences.Chatter
width: 32
