"""An episode as the members that `sources/formats/episodes/packed.py` reads."""

import copy
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image, UnidentifiedImageError

from daliload.base.arrays import in_pieces, leaves
from daliload.base.errors import DataError, listed
from daliload.building.examples import Schema, check_form
from daliload.building.shrinking import DEFAULT_QUALITY, Shrinker
from daliload.recipes.fields import CONVENTIONS
from daliload.sources.content.images import has_over_8_bits
from daliload.sources.formats.episodes.base import Copied
from daliload.sources.formats.episodes.description import Feature, Form, runs_of
from daliload.sources.formats.episodes.packed import RECORD, Record
from daliload.sources.videos import frames
from daliload.sources.videos.video import FrameFolder, Video, VideoFile

STEPS = "steps"
_LEAST_SIDE = 8  # of an array that is taken for an image
_IMAGE_FORMS = {"jpg": "JPEG", "png": "PNG"}  # as a schema may name them
Features = dict[str, Feature]


class Encoded(NamedTuple):
    members: dict[str, bytes]
    features: Features


def is_episode(members: Any) -> bool:
    """A list under `steps` that holds no dicts is an ordinary member."""
    steps = members.get(STEPS) if isinstance(members, Mapping) else None
    if isinstance(steps, list | tuple):
        return not steps or isinstance(steps[0], Mapping)
    return isinstance(steps, Copied | Iterator)


def encode_episode(example: Mapping[str, Any], schema: Schema | None, shrinker: Shrinker | None) -> Encoded:
    """Raises ValueError for a bad one."""
    writer = _Writer(shrinker or Shrinker(None, None))
    if isinstance(copied := example[STEPS], Copied):
        for name, value in copied.values.items():
            writer.add_copied(name, value)
        return writer.finished(copied.columns)
    given = example[STEPS]
    if isinstance(given, Iterator):
        given = map(copy.deepcopy, given)  # A generator may use one array for all its steps.
    steps = [_flat(step) for step in given]
    columns = _flat({name: value for name, value in example.items() if name != STEPS})
    forms = _flat(schema.get(STEPS, {})) if schema else {}
    if not steps:
        raise ValueError("it has no steps; give None for an input without an episode")
    for number, step in enumerate(steps):
        _check_names(f"step {number}", step, forms if schema else steps[0])
    if schema:
        column_forms = _flat({name: form for name, form in schema.items() if name != STEPS})
        _check_names("it", columns, column_forms)
        for name, form in column_forms.items():
            check_form(name, columns[name], form)
    for name in steps[0]:
        writer.add(name, [step[name] for step in steps], forms.get(name))
    return writer.finished({name: _as_column(name, value) for name, value in columns.items()})


def agreed(first: Features, second: Features, key: str) -> Features:
    """The features of all episodes so far, with those of another. Only their cameras' sizes may differ."""
    features = dict(first)
    for name in first.keys() | second.keys():
        one = first.get(name)
        other = second.get(name)
        if one != other and one and other and one.form == other.form == Form.CAMERA:
            features[name] = Feature(Form.CAMERA)
        elif one != other:
            raise DataError(
                f"The feature {name!r} is {other or 'absent'} in the example {key!r}, and {one or 'absent'} in earlier "
                "ones. Give all episodes the same features; with a `schema`, one that differs is a failed input."
            )
    return features


def _flat(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {".".join(map(str, address)): _decoded(value) for address, value in leaves(tree)}


def _decoded(value: Any) -> Any:
    """TensorFlow gives texts as bytes."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value


def _as_column(name: str, value: Any) -> Any:
    if not isinstance(value, str | Path | list | tuple) and _is_image(value):
        raise ValueError(f"{name!r} is an image or a file beside the steps; put it into each step, or leave it out")
    return value


def _check_names(subject: str, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if found.keys() != wanted.keys():
        raise ValueError(f"{subject} has {listed(found) or 'nothing else'}, and should have {listed(wanted)}")


class _Writer:
    def __init__(self, shrinker: Shrinker) -> None:
        self._shrinker = shrinker
        self._record = Record(0, {}, {}, {})
        self._members: dict[str, bytes] = {}
        self._features: Features = {}

    def add(self, name: str, values: list[Any], form: Any) -> None:
        """`form` is the schema's."""
        if not isinstance(form, str):
            for value in values:
                check_form(name, value, form)
        if all(isinstance(value, str) for value in values):
            self._add_texts(name, runs_of(values))
        elif form in list(_IMAGE_FORMS) or (form != "npy" and _is_image(values[0])):
            is_map = re.fullmatch(CONVENTIONS.maps, name.rpartition(".")[2], re.IGNORECASE)
            self._add_camera(name, values, form if isinstance(form, str) else "png" if is_map else "jpg")
        else:
            arrays = list(map(np.asarray, values))
            if len({array.shape for array in arrays}) > 1:
                raise ValueError(f"its feature {name!r} has several shapes")
            self._add_numbers(name, np.stack(arrays))

    def add_copied(self, name: str, value: Any) -> None:
        if isinstance(value, Video):
            self._add_camera(name, self._images_of(value), "jpg")
        elif isinstance(value, list):
            self._add_texts(name, value)
        else:
            self._add_numbers(name, value)

    def finished(self, columns: dict[str, Any]) -> Encoded:
        self._record.columns = columns
        return Encoded(self._members | {RECORD: msgspec.json.encode(self._record, enc_hook=_plain)}, self._features)

    def _add_numbers(self, name: str, array: Any) -> None:
        if array.dtype.kind not in "biuf":
            raise ValueError(f"its feature {name!r} is not numbers, texts or images in every step")
        np.save(out := io.BytesIO(), np.ascontiguousarray(array, array.dtype.name))
        self._store(name, Feature(Form.NUMBERS, array.dtype.name, array.shape[1:]), "npy", out.getvalue(), len(array))

    def _add_texts(self, name: str, runs: Any) -> None:
        self._store(name, Feature(Form.TEXT), "json", msgspec.json.encode(runs), sum(count for _, count in runs))

    def _add_camera(self, name: str, images: Iterable[Any], ending: str) -> None:
        try:
            stored = [self._as_file(image, ending) for image in images]
            sizes = {Image.open(io.BytesIO(content)).size[::-1] for content in stored}
        except (UnidentifiedImageError, TypeError):
            raise ValueError(f"its feature {name!r} is not an image in every step") from None
        if any(map(has_over_8_bits, stored[:1])):
            raise ValueError(f"the images of {name!r} have over 8 bits; give them as arrays, to be stored as numbers")
        if len(sizes) > 1:
            raise ValueError(f"the images of {name!r} differ in size")
        self._record.sizes[name] = size = sizes.pop()
        content = frames.packed({str(number): content for number, content in enumerate(stored)})
        self._store(name, Feature(Form.CAMERA, shape=size), "frames", content, len(stored))

    def _store(self, name: str, feature: Feature, ending: str, content: bytes, length: int) -> None:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") or "feature"
        member = f"{stem}.{ending}"
        if member in self._members:
            member = f"{stem}_{len(self._members)}.{ending}"
        self._members[member] = content
        self._features[name] = feature
        self._record.members[name] = member
        self._record.length = length

    def _images_of(self, video: Video) -> Iterator[Any]:
        """A video's frames are decoded at their final size, and encoded once."""
        numbers = np.arange(video.frames)
        if isinstance(video, FrameFolder):
            return (image for piece in in_pieces(numbers, 64) for image in video.members(piece).read().as_bytes())
        assert isinstance(video, VideoFile)
        return video.rgb(numbers, self._fitted(video.size))

    def _fitted(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = min((self._shrinker.max_side or max(size)) / max(size), 1)
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)

    def _as_file(self, given: Any, ending: str) -> bytes:
        if isinstance(given, bytes | Path):
            content = given.read_bytes() if isinstance(given, Path) else given
            is_kept = self._shrinker == Shrinker(None, None)
            return content if is_kept else self._shrinker({ending: content})[ending]
        image = given if isinstance(given, Image.Image) else Image.fromarray(np.asarray(given))
        if (size := self._fitted(image.size[::-1])[::-1]) != image.size:
            image = image.resize(size, Image.Resampling.LANCZOS if ending == "jpg" else Image.Resampling.NEAREST)
        image.save(out := io.BytesIO(), _IMAGE_FORMS[ending], quality=self._shrinker.quality or DEFAULT_QUALITY)
        return out.getvalue()


def _is_image(value: Any) -> bool:
    if isinstance(value, Image.Image):
        return value.mode in ("RGB", "L")
    if isinstance(value, bytes | Path):
        return True
    array = np.asarray(value)
    return array.dtype == np.uint8 and array.shape[2:] == (3,) and min(array.shape[:2]) >= _LEAST_SIDE


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
