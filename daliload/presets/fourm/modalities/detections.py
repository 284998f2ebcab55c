"""Bounding boxes with their class names."""

from dataclasses import dataclass

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import fold_pairs
from daliload.base.errors import check_choice, check_count, check_fraction
from daliload.presets.fourm.modalities.base import Batch, Modality, Tokens


class _Instance(msgspec.Struct, gc=False):
    boxes: tuple[float, float, float, float]
    class_name: str
    score: float = 1.0


class _Member(msgspec.Struct, gc=False):
    instances: list[_Instance]


def mirrored(boxes: Array, flips: Array) -> Array:
    return np.where(flips[:, None], boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0), boxes)


def _areas(boxes: Array) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


def _ranks(owners: Array) -> Array:
    """Each entry's place among those of its owner. `owners` is sorted."""
    return np.arange(len(owners)) - owners.searchsorted(owners)


@dataclass(kw_only=True)
class Detections(Modality):
    type = "seq"
    needs_crop = needs_image_size = needs_values = True
    threshold: float = 0.0
    max_instances: int | None = None
    min_visibility: float = 0.0
    order: str = "dist_to_orig"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(f"order of {self.name}", self.order, ("dist_to_orig", "area", "score", "random"))
        check_fraction(f"threshold of {self.name}", self.threshold)
        check_fraction(f"min_visibility of {self.name}", self.min_visibility)
        if self.max_instances is not None:
            check_count(f"max_instances of {self.name}", self.max_instances)

    def read(self, batch: Batch) -> Tokens:
        geometry, vocabulary = batch.geometry, batch.vocabulary
        members = batch.samples.json(self.field, _Member)
        kept = [[one for one in member.instances if one.score >= self.threshold] for member in members]
        instances = [one for found in kept for one in found]
        owners = np.arange(len(kept)).repeat([len(found) for found in kept])
        stored = np.array([one.boxes for one in instances]).reshape(-1, 4)
        in_pixels = np.bincount(owners, stored.max(axis=1, initial=0) > 2, len(kept)) > 0
        batch.samples.reject(self.field, in_pixels, "its boxes are in pixels; divide them by the image's sides")
        scores = np.array([one.score for one in instances])
        moved = geometry.into_crop(stored * geometry.sizes[owners][:, [1, 0, 1, 0]], owners)
        boxes = mirrored(moved.clip(0, 1), geometry.flips[owners])
        areas = _areas(moved.clip(0, 1))
        chosen = ((areas > 0) & (areas >= self.min_visibility * _areas(moved))).nonzero()[0]
        if self.max_instances:
            chosen = chosen[np.lexsort((-scores[chosen], owners[chosen]))]
            chosen = chosen[_ranks(owners[chosen]) < self.max_instances]
        if self.order == "random":
            sort_by = fold_pairs(batch.random.keys(f"{self.name} order")[owners], _ranks(owners))
        else:
            sort_by = {"dist_to_orig": (boxes[:, :2] ** 2).sum(axis=1), "area": -areas, "score": -scores}[self.order]
        chosen = chosen[np.lexsort((sort_by[chosen], owners[chosen]))]
        names = vocabulary.words.each([instances[number].class_name for number in chosen.tolist()])
        ids = np.insert(names.values, names.bounds[:-1].repeat(4), vocabulary.of_boxes(boxes[chosen]).reshape(-1))
        firsts = owners[chosen].searchsorted(np.arange(len(kept) + 1))
        return Tokens(Ragged(ids, names.bounds[firsts] + 4 * firsts))
