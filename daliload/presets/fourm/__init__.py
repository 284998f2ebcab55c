"""The recipes of 4M: masked pre-training, transfer, and tokenizer training."""

from daliload.presets.fourm.modalities.base import Modality, Tokens
from daliload.presets.fourm.pretraining import FourM, FourM21
from daliload.presets.fourm.unmasked import FourMTokenizer, FourMTransfer

__all__ = ["FourM", "FourM21", "FourMTokenizer", "FourMTransfer", "Modality", "Tokens"]
