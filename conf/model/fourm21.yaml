_target_: daliload.training.models.fourm.EncoderDecoder
width: 64
depth: 2
heads: 4
