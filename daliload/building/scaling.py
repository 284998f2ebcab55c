"""The places in a sample's JSON, when its image is shrunk. Objects are scaled, and any other place is refused."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from daliload.recipes.annotations.runs import Runs
from daliload.sources.content.annotations import BOX_KEYS, CLASS_KEYS, VOC_SIDES
from daliload.sources.content.values import BOM, as_number, is_numeric

# Members and JSON keys with one of these words in their name hold places in the image.
_PLACE = re.compile(r"box|(?<![a-z])(crop|keypoint|landmark|point|polygon|segmentation|pose|coord|sam_)")
_CORNERS = {"x", "y", "x0", "y0", "x1", "y1", "x2", "y2", "xmin", "ymin", "xmax", "ymax", "left", "top"}
_XML_PLACES = (b"<bndbox", b"<box", b"<polygon", b"<pt>")
_SCALED = (*BOX_KEYS, "segmentation", "keypoints", "area", "bndbox")
_LARGEST_FRACTION = 2  # Boxes from 0 to 1, as 4M's `det` has them, fit an image of any size.
Size = tuple[int, int]  # width and height


class InPixelsError(Exception):
    """An example has places that would no longer fit its image. That is no reason to skip it."""


class Resizing(NamedTuple):
    """Of the pixels as they are stored."""

    old: Size
    new: Size
    is_sideways: bool

    def frame(self, stated: Any = None) -> "Resizing":
        """As the annotations see the image: upright, unless a stated size shows that they are of the stored pixels."""
        if self.is_sideways and stated != self.old:
            return Resizing(self.old[::-1], self.new[::-1], False)
        return self._replace(is_sideways=False)

    @property
    def factors(self) -> tuple[float, float]:
        return self.new[0] / self.old[0], self.new[1] / self.old[1]


def scaled(member: str, content: bytes, resizing: Resizing | None) -> bytes:
    """A member that is no image. Without `resizing`, the sample has no image to go by."""
    is_named_as_places = bool(_PLACE.search(member))
    document = _as_json(content)
    if member.removesuffix(".gz").endswith("xml") and any(tag in content.lower() for tag in _XML_PLACES):
        raise InPixelsError(member)
    if document is None:
        if is_named_as_places:
            raise InPixelsError(member)
        return content
    places = _places(document, is_named_as_places, beside_objects=resizing is not None)
    if any(abs(number) > _LARGEST_FRACTION for number in places):
        raise InPixelsError(member)
    smaller = _scaled(document, resizing) if resizing else document
    return content if smaller == document else json.dumps(smaller).encode()


def _as_json(content: bytes) -> Any:
    if content.removeprefix(BOM).lstrip()[:1] in (b"{", b"["):
        with suppress(ValueError, RecursionError):
            return json.loads(content)
    return None


def _is_object(value: dict[str, Any]) -> bool:
    """One of COCO's or VOC's, or a list for each key of several. Other boxes may be in any unit."""
    has_a_class = any(key in value for key in CLASS_KEYS)
    return (has_a_class and any(key in value for key in BOX_KEYS)) or {"name", "bndbox"} <= value.keys()


def _places(value: Any, inside: bool, *, beside_objects: bool) -> Iterator[float]:
    """The numbers of a JSON value that are coordinates. `inside` says that its own key names a place."""
    if isinstance(value, str):  # A text table holds its numbers and records as text.
        value = float(value) if is_numeric(value) else _as_json(value.encode(errors="replace"))
    if isinstance(value, dict):
        known = _SCALED if beside_objects and _is_object(value) else ()
        for key, item in value.items():
            is_listed = _has_several(item) and _PLACE.search(key.lower())
            # Beside a box stand its class and score. A table's rows are numbered, and a run-length mask has a size.
            is_continued = inside and (key.isdigit() or key == "size")
            if key not in known:
                is_a_place = bool(key.lower() in _CORNERS or is_listed or is_continued)
                yield from _places(item, is_a_place, beside_objects=beside_objects)
    elif isinstance(value, list):
        for item in value:
            yield from _places(item, inside, beside_objects=beside_objects)
    elif inside and isinstance(value, int | float):
        yield value


def _has_several(value: Any) -> bool:
    return isinstance(value, list | dict) or (isinstance(value, str) and value.lstrip().startswith(("[", "{")))


def _scaled(value: Any, resizing: Resizing) -> Any:
    if isinstance(value, str) and (record := _as_json(value.encode(errors="replace"))):
        smaller = _scaled(record, resizing)
        return value if smaller == record else json.dumps(smaller)
    if isinstance(value, list):
        return [_scaled(item, resizing) for item in value]
    if not isinstance(value, dict):
        return value
    if _is_object(value):
        return _scaled_object(value, resizing.frame())
    sides = {}
    if stated := _stated_size(value.get("size")) or _stated_size(value):
        resizing = resizing.frame(stated)
        if stated == resizing.old == _stated_size(value):
            sides = dict(zip(("width", "height"), resizing.new, strict=True))
            if resizing.new != resizing.old and "original_width" not in value:  # as img2dataset names them
                sides |= dict(zip(("original_width", "original_height"), resizing.old, strict=True))
    if value.get("box_format") == "yolo":
        return value | sides
    return {key: _scaled(item, resizing) for key, item in value.items()} | sides


def _stated_size(record: Any) -> Size | None:
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        return int(float(record["width"])), int(float(record["height"]))
    return None


def _scaled_object(stored: dict[str, Any], resizing: Resizing) -> dict[str, Any]:
    across, down = resizing.factors
    boxes = np.concatenate([np.array(stored[key], float).ravel() for key in BOX_KEYS if key in stored] or [np.empty(0)])
    are_fractions = len(boxes) > 0 and boxes.max() <= 1 and (boxes % 1).any()
    if are_fractions:
        return stored
    smaller = {}
    for key, value in stored.items():
        if value is None or key not in _SCALED:
            smaller[key] = value
        elif key == "bndbox":
            smaller[key] = _voc_box(value, across, down)
        elif key == "area":
            smaller[key] = _times(value, [across * down])
        elif key == "keypoints":
            smaller[key] = _times(value, [across, down, 1])  # The third number says whether it is visible.
        else:
            smaller[key] = _shape(value, resizing)
    return smaller


def _shape(value: Any, resizing: Resizing) -> Any:
    """Boxes and polygons, in lists of any depth; or a run-length code."""
    if isinstance(value, dict):
        return _mask(value, resizing)
    if isinstance(value, list) and not all(isinstance(item, int | float | str) for item in value):
        return [_shape(item, resizing) for item in value]
    return _times(value, list(resizing.factors))


def _times(value: Any, factors: list[float]) -> Any:
    """The factors take turns within the innermost lists."""
    if not isinstance(value, list):
        return None if value is None else float(value) * factors[0]
    return [
        _times(item, factors if isinstance(item, list) else [factors[place % len(factors)]])
        for place, item in enumerate(value)
    ]


def _voc_box(box: dict[str, Any], across: float, down: float) -> dict[str, Any]:
    """Its first pixel is 1."""
    left, top, right, bottom = (as_number(str(box[side])) for side in VOC_SIDES)
    sides = (left - 1) * across + 1, (top - 1) * down + 1, right * across, bottom * down
    return dict(zip(VOC_SIDES, sides, strict=True))


def _mask(code: dict[str, Any], resizing: Resizing) -> dict[str, Any]:
    width, height = resizing.old
    pixels = Runs.of(code, height, width).decoded()[0]
    smaller = np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).resize(resizing.new, Image.Resampling.NEAREST))
    down_the_columns = smaller.T.ravel()
    changes = np.diff(down_the_columns, prepend=0).nonzero()[0]
    return {"size": list(smaller.shape), "counts": np.diff([0, *changes, smaller.size]).tolist()}
