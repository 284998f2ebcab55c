"""An image's objects, read strictly from the forms in which COCO, YOLO and the Hub store them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_choice, listed, spelt
from daliload.recipes.annotations.runs import Runs
from daliload.recipes.samples import Samples
from daliload.sources.labels import CLASS_KEYS

BOX_FORMATS = (None, "xywh", "xyxy", "yolo")
_BOX_KEYS, _LISTS = ("bbox", "boxes", "bboxes", "box"), ("objects", "annotations")


class Objects(NamedTuple):
    """Those of one image, without any whose box has no area."""

    boxes: Array  # float64 [n, 4]: x0, y0, x1, y1 in pixels, clipped to the image
    classes: Array  # int64 [n]
    crowd: Array  # bool [n]
    areas: Array  # float64 [n]: as stored, or else those of the boxes
    masks: list[Runs] | None  # if they were asked for, and are stored
    image_id: int | None


def read_objects(
    samples: Samples,
    field: str = "objects",
    image: str = "image",
    *,
    box_format: str | None = None,
    masks: bool = False,
) -> list[Objects]:
    """Reads a `Field.objects()`. Call it before `samples.sizes(image)`, since a stated size can settle a photo's turn.

    `box_format` is "xywh" or "xyxy" in pixels, or "yolo" for a centre and a size in fractions.
    """
    check_choice("box_format", box_format, BOX_FORMATS)
    records = samples.json(field)
    sizes = samples.agreed_sizes(image, samples.stated(("height", "width"), records), field)
    read = partial(_checked, samples.class_number, box_format, masks)
    return samples.map(field, read, records, sizes.tolist())


def _checked(number: Callable[[Any], int], format: str | None, masks: bool, record: Any, size: list[int]) -> Objects:
    try:
        return _objects(number, format, masks, record, size)
    except (TypeError, OverflowError) as error:
        raise ValueError(f"an object has a value of the wrong kind ({error})") from None


def _objects(number: Callable[[Any], int], format: str | None, masks: bool, record: Any, size: list[int]) -> Objects:
    (height, width), entries, facts = size, _entries(record), record if isinstance(record, dict) else {}
    if facts.get("box_format") and format not in (None, facts["box_format"]):
        raise ValueError(f"its boxes are in the format {facts['box_format']!r:.20}; leave box_format out")
    format = facts.get("box_format") or format
    if not format and any("bbox" not in own or "bbox_mode" in own for own in entries):
        raise ValueError(
            f"an object has no `bbox` as COCO's; for another kind of box, give {spelt('box_format', 'xyxy')}"
        )
    stored = np.array([_one_of(own, _BOX_KEYS) for own in entries] or np.empty((0, 4)), np.float64)
    if stored.shape != (len(entries), 4) or not np.isfinite(stored).all() or format not in BOX_FORMATS:
        raise ValueError("a box is not four numbers")
    areas = np.array([own.get("area", np.nan) for own in entries], np.float64).reshape(len(entries))
    if not format and entries:
        _check_as_coco(stored, areas, size)
    corners = _corners(stored, format, size)
    extents, boxes = corners[:, 2:] - corners[:, :2], corners.clip(0, [width, height] * 2)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for box in stored[(extents < 0).any(axis=1) | ((extents > 0).all(axis=1) & ~kept)].tolist():
        raise ValueError(f"the box {box} lies outside the image of {width}x{height} pixels, or has a negative side")
    classes = np.array([number(_one_of(own, CLASS_KEYS)) for own in entries], np.int64)
    crowd = [own.get("iscrowd", own.get("is_crowd", 0)) for own in entries]
    if any(flag not in (0, 1) for flag in crowd):
        raise ValueError("an object's iscrowd is neither 0 nor 1")
    areas = np.where(np.isnan(areas), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), areas)
    shapes = [own.get("segmentation") for own, used in zip(entries, np.asarray(kept), strict=True) if used]
    runs = _masks(shapes, size, (width, height) if format == "yolo" else 1) if masks else None
    image_id = facts.get("image_id", next((own["image_id"] for own in entries if "image_id" in own), None))
    image_id = image_id if type(image_id) is int and abs(image_id) < 2**63 else None
    return Objects(boxes[kept], classes[kept], np.array(crowd, bool)[kept], areas[kept], runs, image_id)


def _entries(record: Any) -> list[dict[str, Any]]:
    """From a list of objects, or an object of lists; either may lie within a record."""
    if isinstance(record, dict):
        record = next((record[name] for name in _LISTS if name in record), record)
    if isinstance(record, dict) and any(isinstance(record.get(key), list) for key in _BOX_KEYS):
        known = (*_BOX_KEYS, *CLASS_KEYS, "area", "iscrowd", "is_crowd", "segmentation", "bbox_mode")
        columns = {name: own for name, own in record.items() if name in known and own is not None}
        if len({len(own) for own in columns.values()}) > 1:
            raise ValueError(f"its lists {listed(columns)} differ in length")
        record = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not isinstance(record, list) or not all(isinstance(own, dict) for own in record):
        raise ValueError("it is no list of objects, and has none as `objects` or `annotations`")
    return [{name: value for name, value in own.items() if value is not None} for own in record]


def _one_of(entry: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in (key for key in keys if key in entry):
        return entry[key]
    raise ValueError(f"an object has no {keys[0]!r}")


def _check_as_coco(stored: Array, areas: Array, size: list[int]) -> None:
    """Some data sets have other boxes under COCO's name."""
    if stored.max() <= 1 < min(size) and stored[:, 2:].any() and (stored % 1).any():
        raise ValueError(f"its boxes are fractions; if of a centre and a size, give {spelt('box_format', 'yolo')}")
    as_corners, as_sizes = (stored[:, 2:] - stored[:, :2]).prod(axis=1), stored[:, 2:].prod(axis=1)
    if (areas > 0).all() and np.allclose(areas, as_corners, rtol=1e-5) and not np.allclose(areas, as_sizes, rtol=1e-5):
        raise ValueError(f"going by their areas, its boxes are corners; give {spelt('box_format', 'xyxy')}")


def _corners(stored: Array, format: str | None, size: list[int]) -> Array:
    start, extent = stored[:, :2], stored[:, 2:]
    if format == "yolo":
        return np.concatenate([start - extent / 2, start + extent / 2], axis=1) * (size[::-1] * 2)
    return stored if format == "xyxy" else np.concatenate([start, start + extent], axis=1)


def _masks(shapes: list[Any], size: list[int], scale: Any) -> list[Runs] | None:
    if shapes and not any(shapes):
        return None
    if not all(shapes):
        raise ValueError(f"only some of its objects have a segmentation; for boxes alone, give {spelt('masks', False)}")
    return [Runs.of(shape, size[0], size[1], scale) for shape in shapes]
