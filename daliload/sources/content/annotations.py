"""The forms in which an image's objects are stored, brought into one: a list with a dict for each object."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from daliload.base.errors import listed
from daliload.sources.content.values import as_number, is_numeric

CLASS_KEYS = ("category_id", "category", "categories", "category_ids", "label", "labels", "class")
BOX_KEYS = ("bbox", "boxes", "bboxes", "box")
LISTS = ("objects", "annotations")
VOC_SIDES = ("xmin", "ymin", "xmax", "ymax")
MOST_OBJECTS = 100_000  # of one image
_FIRST_RECORDS = 256
_KNOWN = (*BOX_KEYS, *CLASS_KEYS, "area", "iscrowd", "is_crowd", "ignore", "segmentation", "bbox_mode")


def entries_of(record: Any) -> list[dict[str, Any]]:
    """From a list of objects, or an object of lists; either may lie within a record. Raises ValueError for another."""
    if isinstance(record, dict):
        record = next((record[name] for name in LISTS if name in record), record)
    if isinstance(record, dict) and any(isinstance(record.get(key), list) for key in BOX_KEYS):
        columns = {name: column for name, column in record.items() if name in _KNOWN and column is not None}
        if len({len(column) for column in columns.values()}) > 1:
            raise ValueError(f"its lists {listed(columns)} differ in length")
        _check_count(max(map(len, columns.values())))
        record = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not isinstance(record, list) or not all(isinstance(entry, dict) for entry in record):
        raise ValueError("it is no list of objects, and has none as `objects` or `annotations`")
    _check_count(len(record))
    return [{name: value for name, value in entry.items() if value is not None} for entry in record]


def _check_count(count: int) -> None:
    if count > MOST_OBJECTS:
        raise ValueError(f"it has {count:,} objects, and {MOST_OBJECTS:,} are the limit")


def one_of(entry: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in entry:
            return entry[key]
    raise ValueError(f"an object has no {keys[0]!r}")


def as_record(stored: Any) -> Any:
    """VOC's annotation, as torchvision parses it, becomes a record like the others. Those stay as they are."""
    if isinstance(stored, dict) and isinstance(stored.get("annotation"), dict):
        return _of_voc(stored["annotation"])
    return stored


def read_voc(content: bytes) -> dict[str, Any]:
    """The record of one of VOC's XML files. Raises ValueError for a bad one."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"it is not valid XML ({error})") from None
    if root.tag != "annotation":
        raise ValueError(f"it holds <{root.tag:.40}>, and not <annotation>")
    objects = [_children(element) for element in root.findall("object")]
    return _of_voc(_children(root) | {"object": objects})


def _children(element: ElementTree.Element) -> dict[str, Any]:
    """Two levels deep, which is where a box's sides are."""
    return {
        child.tag: {inner.tag: _text(inner) for inner in child} if len(child) else _text(child) for child in element
    }


def _text(element: ElementTree.Element) -> str:
    return (element.text or "").strip()


def _of_voc(annotation: dict[str, Any]) -> dict[str, Any]:
    try:
        record = {"box_format": "xyxy", "objects": list(map(_voc_object, annotation.get("object") or ()))}
    except (LookupError, TypeError):
        raise ValueError("an object has no name, or no bndbox with four sides") from None
    size = annotation.get("size") or {}
    return record | {side: size.get(side) for side in ("height", "width")}


def _voc_object(stored: dict[str, Any]) -> dict[str, Any]:
    """VOC counts pixels from 1, and a box includes its last one."""
    left, top, right, bottom = (as_number(str(stored["bndbox"][side])) for side in VOC_SIDES)
    others = {name: stored[name] for name in ("difficult", "truncated", "occluded", "pose") if name in stored}
    return {"category": stored["name"], "bbox": [left - 1, top - 1, right, bottom]} | others


def class_names_in(stored: Any) -> set[str]:
    """The classes of a record's objects, where those are stored as text. Empty for a bad record."""
    return {name for name in _classes_in(stored) if isinstance(name, str)}


def have_named_classes(records: Iterable[Any]) -> bool:
    """Going by the first records. A name among numbers is a bad sample, and no class."""
    names_are_seen = False
    for record in islice(records, _FIRST_RECORDS):
        for stored in _classes_in(record):
            if not isinstance(stored, str) or is_numeric(stored):
                return False
            names_are_seen = True
    return names_are_seen


def _classes_in(stored: Any) -> list[Any]:
    try:
        return [one_of(entry, CLASS_KEYS) for entry in entries_of(as_record(stored))]
    except (ValueError, TypeError):
        return []
