"""Runs the user's `__getitem__` with a placeholder for the transform's result, whose pixels DALI makes later."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.drop_in.compose.forms import PILLOW, Form, as_pixels, form_of
from daliload.drop_in.compose.splitting import Split, run

Stored = str | bytes | Array  # an image's path, the content of its file, or its pixels
_MOST_PLACEHOLDERS = 128  # of one item
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "pow", "mod", "matmul", "and", "or")
_OTHER_USES = ("getitem", "setitem", "iter", "len", "bool", "neg", "abs", "lt", "le", "gt", "ge", "setattr")
KEPT_PLACEHOLDER = (
    "The data set has kept the transform's result for some items, and got a placeholder for it. Build it anew with "
    "Lambda(lambda pixels: pixels) as the transform's last step, which keeps all steps in the workers."
)


class RealImageNeeded(BaseException):
    """An item needs its real image. This is no `Exception`, which the user's code might swallow."""

    count = 0  # of those raised in this process, since a bare `except:` swallows it too

    def __init__(self) -> None:
        super().__init__(KEPT_PLACEHOLDER)
        RealImageNeeded.count += 1


def _refuse(*_: Any) -> Any:
    raise RealImageNeeded


class _Placeholder:
    """It can only be handed on. Even `isinstance` is a use, since that asks for `__class__`."""

    __getattribute__ = _refuse


for _name in (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_OTHER_USES):
    setattr(_Placeholder, f"__{_name}__", _refuse)


@dataclass(slots=True)
class Line:
    """Stands in an item for one of the batch's images."""

    number: int = 0  # It is set when the batch is put together.


def replaced(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """With each object of exactly that `kind` changed, within tuples, lists and dicts."""
    value_type = type(value)
    if value_type is kind:
        return change(value)
    if value_type is tuple or value_type is list:
        return value_type([replaced(member, kind, change) for member in value])
    if value_type is dict:
        return {name: replaced(member, kind, change) for name, member in value.items()}
    if issubclass(value_type, tuple) and hasattr(value_type, "_fields"):
        return value_type(*(replaced(member, kind, change) for member in value))
    return value


class Deferral:
    """Fetches items from twins of a `leaf`, whose transform is our `transform`, and whose loader may be `load`."""

    def __init__(self, parted: Split, leaf: Any) -> None:
        assert parted.taken
        self._parted = parted
        self._taken = parted.taken
        self._leaf = leaf
        self._refusals = 0  # before this item
        self._paths: dict[int, str] = {}  # by the id of each placeholder that `load` has given
        self._images: dict[int, Stored] = {}  # the same for the transform's
        self._placeholders: list[_Placeholder] = []  # keeps those ids in use

    def fetch(self, dataset: Any, index: Any) -> tuple[Any, list[tuple[Line, Stored]]] | None:
        """The item with a `Line` for each image. None if it has to be fetched with the real transform."""
        self._paths = {}
        self._images = {}
        self._placeholders = []
        self._refusals = RealImageNeeded.count
        lines: dict[int, Line] = {}

        def line_for(placeholder: _Placeholder) -> Line:
            return lines.setdefault(id(placeholder), Line())

        try:
            item = replaced(dataset[index], _Placeholder, line_for)
        except (RealImageNeeded, Exception):  # If the error is not ours, the real transform will meet it too.
            return None
        if not lines.keys() <= self._images.keys() | self._paths.keys():
            raise DataError(KEPT_PLACEHOLDER)
        if self._is_spoilt or lines.keys() != self._images.keys():
            return None
        return item, [(line, self._images[key]) for key, line in lines.items()]

    def load(self, path: Any) -> Any:
        if self._is_spoilt:
            return self._leaf.loader(path)
        return self._new(self._paths, os.fsdecode(path))

    def transform(self, image: Any, /) -> Any:
        path = self._paths.get(id(image))
        if self._is_spoilt:
            real = image if path is None else self._leaf.loader(path)
            return run([*self._parted.head, *self._parted.tail], real)
        if path is not None:
            return self._new(self._images, path)
        image = run(self._parted.head, image)
        form = form_of(image)
        if form is None or not self._taken.is_like(form):
            RealImageNeeded.count += 1
            return run(self._parted.tail, image)
        return self._new(self._images, _stored(image, form))

    @property
    def _is_spoilt(self) -> bool:
        """The item will then be fetched again. Until it ends it gets real images, or it might try again forever."""
        return RealImageNeeded.count != self._refusals or len(self._placeholders) >= _MOST_PLACEHOLDERS

    def _new(self, known: dict[int, Any], stored: Stored) -> _Placeholder:
        placeholder = _Placeholder()
        self._placeholders.append(placeholder)
        known[id(placeholder)] = stored
        return placeholder


def _stored(image: Any, form: Form) -> Stored:
    """Taken at once, since the data set may close the image or fill its array anew."""
    if form.kind != PILLOW:
        return np.array(as_pixels(image, form), order="C")
    if _is_unread(image):
        image.fp.seek(0)
        return bytes(image.fp.read())
    shape = form.size if form.channels == 1 else (*form.size, 3)
    return np.frombuffer(image.tobytes(), np.uint8).reshape(shape)


def _is_unread(image: Image.Image) -> bool:
    """Whether it has only been opened, and its whole file is to be decoded in the usual way."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("JPEG", "PNG"):
        return False
    is_draft = bool(image.decoderconfig)
    return bool(image.tile and image.fp) and not is_draft and not getattr(image, "is_animated", False)
