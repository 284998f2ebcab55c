"""A batch as a picture, in which a misaligned data set shows at a glance."""

from daliload.tools.preview.cards import draw_batch
from daliload.tools.preview.fourm import unmasked

__all__ = ["draw_batch", "unmasked"]
