"""A source's sample as an example for `pack`. formats/packed_rows.py says how a table's row is stored."""

import io
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image, ImageFile

from daliload.base.errors import spelt
from daliload.building.episodes import STEPS
from daliload.recipes.fields import CAPTION, CONVENTIONS, LABEL, Field
from daliload.sources import kinds
from daliload.sources.content.decoded import as_png
from daliload.sources.content.extensions import FRAMES, extension_of, is_hidden, is_video
from daliload.sources.content.python_values import as_decoded, plain
from daliload.sources.content.values import is_numeric
from daliload.sources.formats.packed_rows import FILES, MEMBER, NAME
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.whole import SECOND, Content, Whole
from daliload.sources.labels import label_text
from daliload.sources.names import Names
from daliload.sources.videos import frames
from daliload.sources.videos.containers import START, format_of

_SIGNATURES = {
    "jpg": re.compile(rb"\xff\xd8\xff"),
    "png": re.compile(rb"\x89PNG"),
    "webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "gif": re.compile(rb"GIF8"),
    "tif": re.compile(rb"II\*\0|MM\0\*"),
    "bmp": re.compile(rb"BM.{4}\0{4}", re.DOTALL),
}
_VIDEO_EXTENSIONS = {"mp4": "mp4", "matroska": "mkv", "avi": "avi"}
_CAPTIONS = ("caption", "text", SECOND)
_USUAL = Names({"image": Field.image(), "label": LABEL, "caption": CAPTION}, None, CONVENTIONS)


class Copy(NamedTuple):
    """An input of `pack`."""

    key: str  # under which it is stored
    whole: Whole

    def __repr__(self) -> str:
        return repr(self.whole)


def stored_key(key: str) -> str:
    """One that reads back. Readers of WebDataset end a key at the first dot of its last name."""
    printable = key if key.isprintable() else "".join(letter if letter.isprintable() else "_" for letter in key)
    *folders, name = [name for name in printable.split("/") if name not in ("", ".")] or ["_"]
    names = [*folders, name.replace(".", "_")]
    return "/".join(f"-{name}" if is_hidden(name) or re.fullmatch("__.*__", name) else name for name in names)


@dataclass(frozen=True)
class Copier:
    """Turns a `Copy` into its key and members. Raises ValueError for a bad sample."""

    dataset: Dataset
    layout: str
    stores_mp4: bool  # whether videos will be encoded anew

    def __call__(self, copy: Copy) -> tuple[str, dict[str, Any]]:
        whole = self.dataset.completed(copy.whole)
        if whole.fault:
            raise ValueError(whole.fault)
        if whole.episode:
            return copy.key, {STEPS: whole.episode}
        members = self._of_files(whole) if whole.row is None else self._of_row(copy.key, whole, whole.row)
        return copy.key, members

    def _of_files(self, whole: Whole) -> dict[str, Any]:
        members: dict[str, Any] = {name: _read(content) for name, content in whole.members.items()}
        in_folders = self.dataset.labels.depth is not None
        number = self._number(whole)
        if number is None and self.layout == "classes":
            raise ValueError(f"it lies in no class folder; move it into one, or give {spelt('layout', 'files')}")
        if number is not None and (self._is_renumbered(whole, number) or (in_folders and self.layout != "files")):
            name = whole.label_member or "cls"
            members[name] = np.array(number) if "npy" in name.split(".") else str(number)
        return members

    def _of_row(self, key: str, whole: Whole, row: dict[str, Any]) -> dict[str, Any]:
        number = self._number(whole)
        if whole.label_column in row and getattr(whole.label, "ndim", 0) == 1:
            row = row | {whole.label_column: whole.label.tolist()}  # Labels are listed from the row, as text.
        if number is not None and whole.label_column and self._is_renumbered(whole, number):
            row = row | {whole.label_column: number}
        if _has_objects(row) and "image_id" not in map(str.lower, row):
            row = row | {"image_id": whole.number}  # which a recipe would take as its id
        encoder = _RowEncoder(whole, stores_mp4=self.stores_mp4)
        names = columns_in_copy(self.dataset, tuple(row))
        stored = {names.get(name, name): value for name, value in encoder.row(row).items()}
        if whole.key != key:
            stored[NAME] = whole.key
        # For other readers. Ours reads the row.
        caption = next((stored[name] for name in _CAPTIONS if isinstance(stored.get(name), str)), None)
        members = {name: value for name, value in (("cls", number), ("txt", caption)) if value is not None}
        return members | encoder.members | {"json": json.dumps(stored, default=_in_json).encode()}

    def _number(self, whole: Whole) -> int | None:
        """None if the sample has no single class. Whatever it has is copied, and the loader judges that."""
        label = _single(whole.label)
        if isinstance(label, str | int | float):
            with suppress(ValueError):
                return self.dataset.labels_of(whole.shard).number(label_text(label))
        return None

    def _is_renumbered(self, whole: Whole, number: int) -> bool:
        """Whether the settings, or another split's classes, give a label another number than it is stored with."""
        text = label_text(_single(whole.label))
        if not is_numeric(text):
            return bool(self.dataset.labels.offset)
        return number >= 0 and float(text) != number


def columns_in_copy(dataset: Dataset, columns: tuple[str, ...]) -> dict[str, str]:
    """The columns that get another name, so that the copy needs none of the source's settings."""
    names = {name: new for name in columns if (new := dataset.names.renames.get(name.strip().lower()))}
    if dataset.source.label_offset is not None:
        names = dict.fromkeys(set(columns).intersection(CONVENTIONS.counted_from_one), "label") | names
    if not names:
        return {}
    # A column that is renamed wins over any other that its field could read.
    served = {match.field for new in names.values() for match in _USUAL.matches(new)}
    for name in columns:
        is_a_rival = any(match.field in served for match in _USUAL.matches(name))
        if name not in names and (is_a_rival or name.lower() in names.values()):
            names[name] = f"original_{name}"
    return {
        name: f"unused_{name}" if new == "unused" and _count(names, new) > 1 else new for name, new in names.items()
    }


def _count(names: dict[str, str], new: str) -> int:
    return list(names.values()).count(new)


def _single(label: Any) -> Any:
    """An array of one number is that number."""
    return label.item() if getattr(label, "shape", None) == (1,) else plain(label)


def _has_objects(row: dict[str, Any]) -> bool:
    return any(name in row for name in kinds.OBJECTS.names) or isinstance(row.get(SECOND), Mapping)


def _in_json(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else msgspec.to_builtins(value)


class _RowEncoder:
    """Moves the files, bytes, images and arrays of a row into members."""

    def __init__(self, whole: Whole, *, stores_mp4: bool) -> None:
        self._whole = whole
        self._stores_mp4 = stores_mp4
        self._files: dict[str, str] = {}
        self.members: dict[str, bytes] = {}

    def row(self, row: dict[str, Any]) -> dict[str, Any]:
        lead = self._whole.lead or ""
        # The leading column goes first, and so has the plain names.
        stored = {name: self._value(row[name], name) for name in sorted(row, key=lambda name: name != lead)}
        in_order = {name: stored[name] for name in row}
        return in_order | {FILES: self._files} if self._files else in_order

    def _value(self, value: Any, column: str, page: str = "") -> Any:
        value = plain(value)
        is_lead = column == self._whole.lead
        if value is None or isinstance(value, float | bool):
            return value
        if isinstance(value, str) or (isinstance(value, int | os.PathLike) and is_lead):
            return self._path(value, column, page)
        if isinstance(value, Mapping):
            return self._record(value, column, page)
        if isinstance(value, list | tuple) and not isinstance(value, Content):
            if all(type(item) in (int, float) for item in value) and not is_lead:
                return list(value)
            return [self._value(item, column, str(number) if is_lead else "") for number, item in enumerate(value)]
        if content := _as_content(value, is_image=is_lead):
            return {MEMBER: self._add(content, column, page)}
        return value

    def _record(self, record: Mapping[Any, Any], column: str, page: str) -> Any:
        if isinstance(content := record.get("bytes"), bytes) and record.keys() <= {"bytes", "path"}:
            # As Hugging Face stores a file
            ending = _ending_of(content, extension_of(str(record.get("path") or "")) or "bin")
            return {MEMBER: self._add(Content(content, ending), column, page)}
        if MEMBER in record:
            raise ValueError(f"it has the key {MEMBER!r}, which pack needs for itself")
        return {str(name): self._value(_listed(item), column, page) for name, item in record.items()}

    def _path(self, value: Any, column: str, page: str) -> Any:
        """A text stays as it is, and brings the file that it names."""
        text = str(value)
        if text in self._whole.files and text not in self._files:
            self._files[text] = self._add(_of_file(self._whole.files[text]), column, page)
        return text if isinstance(value, os.PathLike) else value

    def _add(self, content: Content, column: str, page: str) -> str:
        ending = "mp4" if self._stores_mp4 and is_video(f".{content.ending}") else content.ending
        ending = re.sub(r"[^\w.]", "_", ending).strip("_.") or "bin"
        names = [re.sub(r"[^\w@+=-]", "_", column.lower()).strip("_@+=-") or "column"]
        if column == self._whole.lead and ending not in ("json", "txt", "cls"):
            names = [page] if page else []  # KEY.jpg, or KEY.0.jpg and so on
        name = ".".join([*names, ending])
        count = 1
        while name in self.members:
            count += 1
            name = ".".join([*names, str(count), ending])
        self.members[name] = content.data
        return name


def _listed(value: Any) -> Any:
    """An array within a record is a list, as it is for a loader; unless it is a picture."""
    is_numbers = hasattr(value, "tolist") and getattr(value, "ndim", 0) < 3
    return value.tolist() if is_numbers else value


def _read(content: Path | bytes) -> bytes:
    if isinstance(content, bytes):
        return content
    try:
        with open(content, "rb", buffering=0) as file:
            return file.readall()
    except IsADirectoryError:
        return frames.packed(frames.read_folder(content))


def _of_file(file: Path | Content) -> Content:
    if isinstance(file, Content):
        return file
    data = _read(file)
    if data.startswith(frames.MAGIC):
        return Content(data, FRAMES)
    return Content(data, extension_of(str(file)) or _ending_of(data, "bin"))


def _as_content(value: Any, *, is_image: bool) -> Content | None:
    """None for what is no file, bytes, image or array."""
    if isinstance(value, Content | os.PathLike):
        return _of_file(value if isinstance(value, Content) else Path(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return Content(bytes(value), _ending_of(bytes(value), "bin"))
    if isinstance(value, ImageFile.ImageFile) and value.tile and value.filename and not value.tell():
        return _of_file(Path(os.fsdecode(value.filename)))  # Nothing has decoded it, and so nothing has changed it.
    if isinstance(value, Image.Image):
        return Content(as_png(value, compress_level=1), "png")
    if not hasattr(value, "__array__"):
        return None
    if not is_image or (np.ndim(value) < 2 and np.asarray(value).dtype != np.uint8):
        np.save(out := io.BytesIO(), np.asarray(value), allow_pickle=False)
        return Content(out.getvalue(), "npy")
    pixels = as_decoded(value)
    if pixels is None:
        return _as_content(np.asarray(value).tobytes(), is_image=True)
    return Content(as_png(pixels, compress_level=1), "png")


def _ending_of(content: bytes, otherwise: str) -> str:
    if video := format_of(content[:START]):
        return _VIDEO_EXTENSIONS[video]
    return next((ending for ending, signature in _SIGNATURES.items() if signature.match(content)), otherwise)
