"""An image's objects, read strictly from the forms in which COCO, YOLO and the Hub store them."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_choice, spelt
from daliload.recipes.annotations.box_formats import BOX_FORMATS, BoxFormats, corners_of, stored_areas, stored_boxes
from daliload.recipes.annotations.runs import Runs, runs_of
from daliload.recipes.samples import Samples
from daliload.sources.content.annotations import CLASS_KEYS, LISTS, MOST_OBJECTS, as_record, entries_of, one_of
from daliload.sources.content.values import as_whole

__all__ = ["BOX_FORMATS", "Objects", "read_objects"]


class Objects(NamedTuple):
    """Those of one image, without any whose box has no area."""

    boxes: Array  # float64 [n, 4]: x0, y0, x1, y1 in pixels, clipped to the image
    classes: Array  # int64 [n]
    crowd: Array  # bool [n]
    areas: Array  # float64 [n]: as stored, or else those of the boxes
    masks: list[Runs] | None  # if they were asked for, and are stored
    image_id: int | None
    box_format: str | None = None  # as they were stored
    original_size: tuple[int, int] | None = None  # the height and width, if the record says that it has been shrunk


def read_objects(
    samples: Samples,
    field: str = "objects",
    image: str = "image",
    *,
    box_format: str | None = None,
    masks: bool = False,
    most_masks: int = MOST_OBJECTS,
) -> list[Objects]:
    """Reads a `Field.objects()`. Call it before `samples.sizes(image)`, since a stated size can settle a photo's turn.

    `box_format` is "xywh" or "xyxy" in pixels, or "yolo" for a centre and a size in fractions. It is needed where
    the data neither declares that nor leaves only one reading. An image with more than `most_masks` is bad.
    """
    check_choice("box_format", box_format, BOX_FORMATS)
    records = samples.map(field, as_record, samples.json(field))
    sizes = samples.agreed_sizes(image, samples.stated(("height", "width"), records), field)
    formats = BoxFormats(box_format, partial(samples.verdict, field))

    def read(row: int, record: Any, size: list[int]) -> Objects:
        try:
            return _objects(record, size, formats, partial(samples.class_number, row=row), most_masks if masks else 0)
        except (TypeError, OverflowError) as error:
            raise ValueError(f"an object has a value of the wrong kind ({error})") from None

    of_rows = samples.map(field, read, range(len(samples)), records, sizes.tolist())
    originals = samples.stated(("original_height", "original_width"), records).tolist()
    return [
        objects._replace(original_size=tuple(size)) if all(size) else objects
        for objects, size in zip(of_rows, originals, strict=True)
    ]


def _objects(
    record: Any, size: list[int], formats: BoxFormats, number: Callable[[Any], int], most_masks: int
) -> Objects:
    entries = entries_of(record)
    facts = record if isinstance(record, dict) else {}
    stored = stored_boxes(entries)
    box_format = formats.of(facts, entries, stored, size)
    boxes, kept = _clipped(stored, box_format, size)
    classes = np.array([number(one_of(entry, CLASS_KEYS)) for entry in entries], np.int64)
    crowd = np.array(list(map(_is_no_target, entries)), bool)
    areas = stored_areas(entries)
    areas = np.where(np.isnan(areas), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), areas)
    runs = None
    if most_masks:
        shapes = [entry.get("segmentation") for entry in compress(entries, kept)]
        if len(shapes) > most_masks and any(shapes):
            raise ValueError(f"it has {len(shapes):,} masks, and at this size {most_masks:,} are the limit")
        runs = _masks(shapes, size, size[::-1] if box_format == "yolo" else 1)
    return Objects(boxes[kept], classes[kept], crowd[kept], areas[kept], runs, _image_id(facts, entries), box_format)


def _clipped(stored: Array, box_format: str | None, size: list[int]) -> tuple[Array, Array]:
    """The boxes as corners within the image, and which of them have an area."""
    height, width = size
    corners = corners_of(stored, box_format, size)
    extents = corners[:, 2:] - corners[:, :2]
    boxes = corners.clip(0, [width, height] * 2)
    kept = np.all(boxes[:, 2:] > boxes[:, :2], axis=1)
    wrong = (extents < 0).any(axis=1) | ((extents > 0).all(axis=1) & ~kept)
    if wrong.any():
        box = stored[wrong][0].tolist()
        raise ValueError(f"the box {box} lies outside the image of {width}x{height} pixels, or has a negative side")
    return boxes, kept


def _is_no_target(entry: dict[str, Any]) -> bool:
    """COCO's evaluation treats an object that is marked `ignore` as it does a crowd."""
    flags = [as_whole(entry.get(name, 0)) for name in ("iscrowd", "is_crowd", "ignore")]
    if any(flag not in (0, 1) for flag in flags):
        raise ValueError("an object's iscrowd or ignore is neither 0 nor 1")
    return any(flags)


def _image_id(facts: dict[str, Any], entries: list[dict[str, Any]]) -> int | None:
    """The record's; else its objects'; else its `id`, if it is COCO's record of the image with the objects added."""
    stated = [facts.get("image_id"), *(entry.get("image_id") for entry in entries[:1])]
    if any(name in facts for name in LISTS):
        stated.append(facts.get("id"))
    image_id = next((value for value in stated if value is not None), None)
    if isinstance(image_id, str) and image_id.isdecimal() and len(image_id) < 19:
        return int(image_id)
    return image_id if type(image_id) is int and abs(image_id) < 2**63 else None


def _masks(shapes: list[Any], size: list[int], scale: Any) -> list[Runs] | None:
    if shapes and not any(shapes):
        return None
    if not all(shapes):
        raise ValueError(f"only some of its objects have a segmentation; for boxes alone, give {spelt('masks', False)}")
    return runs_of(shapes, size[0], size[1], scale)
