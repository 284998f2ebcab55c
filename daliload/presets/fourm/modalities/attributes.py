"""What is known of an image as a whole: its metadata and its colour palette."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.presets.fourm.modalities.base import Batch, Modality, Tokens

_STEPS = 49
_SIDE_STEP = 32
# In the order of their ids. A number is the largest value, spread over _STEPS; a tuple holds the edges of bins.
_METADATA: dict[str, float | tuple[float, ...] | None] = {
    "original_width": None,
    "original_height": None,
    "caption_n_chars": None,
    "caption_n_words": None,
    "caption_n_sentences": None,
    "n_humans": None,
    "n_sam_instances": None,
    "n_coco_instances": None,
    "coco_instance_diversity": None,
    "colorfulness": 150,
    "brightness": 255,
    "contrast": 127,
    "saturation": 255,
    "entropy": 10,
    "walkability": 1,
    "objectness": 1,
    "semantic_diversity": None,
    "geometric_complexity": 0.75,
    "occlusion_score": 0.25,
    "watermark_score": (0.5,),
    "aesthetic_score": (4.5, 5.5),
}
_COLORS = 7


@dataclass(kw_only=True)
class Metadata(Modality):
    """Keys outside the table above, and null values, are left out."""

    type = "seq"
    needs_values = True

    def read(self, batch: Batch) -> Tokens:
        stored = np.array(batch.samples.map(self.field, _numbers, batch.samples.json(self.field, dict[str, Any])))
        known, values = ~np.isnan(stored), np.nan_to_num(stored)
        values[:, :2] //= _SIDE_STEP
        for column, scale in zip(values.T, _METADATA.values(), strict=True):
            if isinstance(scale, tuple):
                column[:] = np.searchsorted(scale, column, "right")
            elif scale:
                column[:] = column.clip(0, scale) / scale * _STEPS
        order = batch.random.permutation(f"{self.name} order", len(_METADATA))
        values, known = (np.take_along_axis(table, order, axis=1) for table in (np.floor(values), known))
        chunks = np.stack([batch.vocabulary.of_values(1, order), batch.vocabulary.of_values(0, values)], axis=2)
        ids = Ragged(chunks[known].reshape(-1), np.cumsum([0, *2 * known.sum(axis=1)]))
        return Tokens(ids, np.arange(len(ids.values)) % 2 == 0)


def _numbers(member: dict[str, Any]) -> Array:
    try:
        return np.array([math.nan if (value := member.get(name)) is None else value for name in _METADATA], float)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("it has a value that is not a number") from None


@dataclass(kw_only=True)
class Palette(Modality):
    type = "seq"
    needs_values = True

    def read(self, batch: Batch) -> Tokens:
        counts = 1 + batch.random.integers(f"{self.name} size", _COLORS)
        members = batch.samples.json(self.field, list[dict[str, list[tuple[float, float, float]]]])
        levels = Ragged.of(batch.samples.map(self.field, _levels, members, counts.tolist()), float)
        ids = np.insert(
            batch.vocabulary.of_values(0, levels.values), levels.bounds[:-1], batch.vocabulary.of_values(1, counts)
        )
        return Tokens(Ragged(ids, levels.bounds + np.arange(len(levels.bounds))))


def _levels(member: list[dict[str, list[Any]]], count: int) -> list[Any]:
    if not member or str(count) not in member[0]:
        raise ValueError(f"it has no palette of {count} colours")
    return [level for color in member[0][str(count)] for level in color]
