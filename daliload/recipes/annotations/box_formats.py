"""What a box's four numbers mean. That is set, declared or certain, and otherwise it is asked for."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DoubtError, spelt
from daliload.sources.content.annotations import BOX_KEYS, as_record, entries_of, one_of

BOX_FORMATS = (None, "xywh", "xyxy", "yolo")
_SLACK = 2  # pixels, by which a box may well reach beyond its image
_DAMAGED_SHARE = 0.05  # of all boxes. A run would not go on with more bad samples than that.
_Entries = list[dict[str, Any]]


class Evidence(NamedTuple):
    """What some boxes show of themselves."""

    areas_fit_sizes: bool = False  # and not corners
    areas_fit_corners: bool = False  # and not sizes
    are_no_corners: bool = False  # since too many would end before they begin for that to be damage
    boxes: int = 0

    @classmethod
    def of(cls, boxes: Array, areas: Array) -> "Evidence":
        as_sizes = np.isclose(areas, boxes[:, 2:].prod(axis=1), rtol=1e-3)
        as_corners = np.isclose(areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), rtol=1e-3)
        telling = (areas > 0) & (as_sizes != as_corners)
        return cls(
            bool(telling.any() and as_sizes.all()),
            bool(telling.any() and as_corners.all()),
            bool(_are_inverted(boxes).sum() > _DAMAGED_SHARE * len(boxes)),
            len(boxes),
        )

    @classmethod
    def of_records(cls, records: list[Any]) -> "Evidence":
        boxes = [np.empty((0, 4))]
        areas = [np.empty(0)]
        for record in records:
            with suppress(ValueError, TypeError, OverflowError):  # A bad sample shows nothing.
                entries = entries_of(as_record(json.loads(record) if isinstance(record, str) else record))
                of_record = stored_boxes(entries), stored_areas(entries)
                boxes.append(of_record[0])
                areas.append(of_record[1])
        return cls.of(np.concatenate(boxes), np.concatenate(areas))


class BoxFormats:
    """`verdict` gives what a function makes of the data set's first records."""

    def __init__(self, setting: str | None, verdict: Callable[[Callable[[list[Any]], Evidence]], Evidence]) -> None:
        self._setting = setting
        self._verdict = verdict

    def of(self, facts: dict[str, Any], entries: _Entries, boxes: Array, size: list[int]) -> str | None:
        """Of one record's boxes. None if it has none."""
        if declared := facts.get("box_format"):
            if declared not in BOX_FORMATS:
                raise ValueError(f"its box_format {declared!r:.20} is not known")
            if self._setting not in (None, declared):
                raise DoubtError(f"its boxes are declared to be {declared!r}; leave box_format out")
            return str(declared)
        if self._setting or not entries:
            return self._setting
        if any("bbox" not in entry or "bbox_mode" in entry for entry in entries):
            raise _doubt("an object has no `bbox` as COCO's")
        if boxes.max() <= 1 < min(size) and boxes[:, 2:].any() and (boxes % 1).any():
            raise _doubt("its boxes are fractions")
        evidence = Evidence.of(boxes, stored_areas(entries))
        if evidence.areas_fit_corners:
            raise DoubtError(f"going by their areas, its boxes are corners; give {spelt('box_format', 'xyxy')}")
        if facts.get("is_coco") or evidence.areas_fit_sizes or self._are_sizes(entries, boxes, size, evidence):
            return "xywh"
        raise _doubt("nothing says what the numbers of its boxes mean")

    def _are_sizes(self, entries: _Entries, boxes: Array, size: list[int], evidence: Evidence) -> bool:
        limits = np.array(size[::-1]) + _SLACK
        overflow_as_sizes = (boxes[:, :2] + boxes[:, 2:] > limits).any(axis=1)
        may_be_corners = ~_are_inverted(boxes) & (boxes[:, 2:] <= limits).all(axis=1)
        fit_only_as_corners = bool((overflow_as_sizes & may_be_corners).any())
        are_cocos = all(map(_is_cocos, entries))
        if are_cocos and not fit_only_as_corners:
            return True
        first = self._verdict(Evidence.of_records)
        if not first.boxes:
            first = evidence
        if first.areas_fit_sizes:
            return True
        may_differ_from_the_first = fit_only_as_corners and not are_cocos and not evidence.are_no_corners
        return first.are_no_corners and not may_differ_from_the_first


def _are_inverted(boxes: Array) -> Array:
    """Whether each would end before it begins, if it were two corners."""
    return np.any(boxes[:, 2:] < boxes[:, :2], axis=1)


def _is_cocos(entry: dict[str, Any]) -> bool:
    """Whether it has the keys of COCO's own annotations."""
    return "category_id" in entry and ("iscrowd" in entry or "image_id" in entry)


def _doubt(cause: str) -> DoubtError:
    return DoubtError(
        f"{cause}; give {spelt('box_format', 'xywh')} for a corner and a size in pixels, 'xyxy' for two corners in "
        "pixels, or 'yolo' for a centre and a size in fractions"
    )


def stored_boxes(entries: _Entries) -> Array:
    """float64 [objects, 4]"""
    boxes = np.array([one_of(entry, BOX_KEYS) for entry in entries] or np.empty((0, 4)), np.float64)
    if boxes.shape != (len(entries), 4) or not np.isfinite(boxes).all():
        raise ValueError("a box is not four numbers")
    return boxes


def stored_areas(entries: _Entries) -> Array:
    """NaN where an object has none."""
    return np.array([entry.get("area", np.nan) for entry in entries], np.float64).reshape(len(entries))


def corners_of(boxes: Array, box_format: str | None, size: list[int]) -> Array:
    if box_format == "xyxy":
        return boxes
    start = boxes[:, :2]
    extent = boxes[:, 2:]
    if box_format == "yolo":
        return np.concatenate([start - extent / 2, start + extent / 2], axis=1) * (size[::-1] * 2)
    return np.concatenate([start, start + extent], axis=1)
