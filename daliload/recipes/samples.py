"""A batch of stored samples, as a recipe reads it."""

import builtins
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, RejectedError, suggestion
from daliload.pixels.table import BLANK_IMAGE
from daliload.pixels.views import Crops, Input, View
from daliload.recipes.decoding import as_image, as_pixels
from daliload.recipes.videos import Videos, inspect_videos
from daliload.sources.content import values as stored
from daliload.sources.content.images import Images, inspect_images, stored_sizes
from daliload.sources.content.members import GZIPPED, Encoding, Members
from daliload.sources.content.npy import read_alike, read_archive
from daliload.sources.formats.rows import Rows
from daliload.sources.labels import label_text
from daliload.sources.videos.video import Video
from daliload.sources.wanted import Wanted, WholeRow

_Result = TypeVar("_Result")
_Parts = Sequence[str] | None
_OVERFLOW = (
    "it does not fit its row: a sample there has grown since it was measured; "
    "to pack anew, empty the source's cache_dir and start a new run or Part"
)
_decoder = cache(msgspec.json.Decoder)


@dataclass
class Reading:
    """What planning learns from a recipe's use of its `Samples`."""

    images: dict[str, Images] = dataclasses.field(default_factory=dict)  # by field, those whose sizes were asked for
    pages: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)  # which those are
    absent: dict[str, Array] = dataclasses.field(default_factory=dict)  # for an optional image: the rows without
    owners: dict[str, Array] = dataclasses.field(default_factory=dict)  # with any number a sample: whose each image is
    shown: set[str] = dataclasses.field(default_factory=set)  # the fields whose images the recipe has made
    videos: dict[str, dict[int, Video]] = dataclasses.field(default_factory=dict)  # those of a field's images that move
    described: dict[str, Videos] = dataclasses.field(default_factory=dict)
    remarks: list[BadSample] = dataclasses.field(default_factory=list)
    doubts: Counter[str] = dataclasses.field(default_factory=Counter)  # the samples that were warned of, by cause
    measuring: bool = False  # whether nothing will be decoded
    seconds: float = 0.0


class Samples:
    """Reads a field for all samples of a batch at once. Each method returns one entry for each sample.

    If a field is missing or unreadable, the method does not return: the loader replaces the bad samples and calls
    the recipe again. `parts` names, for each sample, the part to read of a `Field(parts=True)`.
    """

    def __init__(
        self, rows: Rows, views: Collection[View], _reading: Reading | None = None, _seats: Array | None = None
    ) -> None:
        self._seats = np.arange(len(rows)) if _seats is None else _seats
        self._rows, self._source = rows, rows.dataset.source
        self._inputs = {view.field: Input.of(view) for view in views}
        self._channels = {view.field: view.channel for view in views}
        self._reading = _reading or Reading()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> list[str]:
        """Each sample's key."""
        return self._rows.keys

    @property
    def numbers(self) -> Array:
        """int64 [batch]: each sample's place in the unshuffled data."""
        return self._rows.row_numbers()

    @property
    def rows(self) -> Array:
        """int64 [samples], ascending: each one's row of the batch. Only under packing does a row have several."""
        return self._seats

    def joined(self, field: str, sequences: Sequence[Array], length: int, fill: float) -> Array:
        """[rows, length, ...]: each sample's sequence [n, ...] after those before it in its row, and then `fill`.

        Whole numbers give int64. Floats keep their type, and a `fill` such as 0.0 gives floats in any case.
        """
        sequences = list(map(np.asarray, sequences))
        floats = {own.dtype for own in sequences if own.dtype.kind == "f" and own.size}
        dtype = np.result_type(*floats) if floats else np.float32 if isinstance(fill, float) else np.int64
        out = np.full((self._seats[-1] + 1, length, *sequences[0].shape[1:]), fill, dtype)
        ends, beyond = [0] * len(out), np.zeros(len(self), bool)
        for number, (row, sequence) in enumerate(zip(self._seats.tolist(), sequences, strict=True)):
            if ends[row] + len(sequence) > length:
                beyond[number] = True
            else:
                out[row, ends[row] : ends[row] + len(sequence)] = sequence
                ends[row] += len(sequence)
        self.reject(field, beyond, _OVERFLOW)
        return out

    def has(self, field: str) -> Array:
        """bool [batch]: which samples have the field."""
        return self._members(field, None).encoding != Encoding.MISSING

    def is_stored(self, field: str) -> bool:
        """Whether the data set has the field at all. Unlike `has`, that is the same in every batch."""
        self._declared(field)
        return self._rows.dataset.settled.fields.get(field) is not None

    def bytes(self, field: str, parts: _Parts = None) -> list[builtins.bytes]:
        """The members as they are stored, gunzipped if they are named `.gz`."""
        return self._read(field, parts)[1].as_bytes()

    def texts(self, field: str, parts: _Parts = None) -> list[str]:
        """UTF-8 text, without a byte order mark, carriage returns or a final newline."""
        members, contents = self._read(field, parts)
        if (members.encoding == Encoding.RAW).all():
            return self.map(field, stored.as_text, contents.as_bytes())
        return list(map(str, self.map(field, stored.as_scalar, contents.rows(), members.encoding.tolist())))

    def json(self, field: str, type: Any = Any, parts: _Parts = None) -> list[Any]:
        """Parsed JSON. `type` is what `msgspec` takes, such as `list[int]`; a sample of another form is bad."""
        return self.map(field, stored.as_json, self.bytes(field, parts), [_decoder(type)] * len(self))

    def values(self, field: str) -> list[Any]:
        """Parsed JSON for a `.json` member, an array for a `.npy` member, and otherwise a str or a number."""

        def value(content: Array, encoding: int) -> Any:
            if encoding == Encoding.JSON:
                return stored.as_json(content.tobytes())
            if encoding == Encoding.NPY:
                return stored.as_array(content, encoding, allow_pickle=self._source.allow_pickle)
            return stored.as_scalar(content, encoding)

        members, contents = self._read(field, None)
        if (members.encoding == Encoding.RAW).all():
            return self.map(field, stored.as_text, contents.as_bytes())
        return self.map(field, value, contents.rows(), members.encoding.tolist())

    def integers(self, field: str) -> Array:
        """int64 [batch], from one whole number a sample, in any format. A label may also be its class's name."""
        if self._declared(field).role != "label":
            return np.array(self.map(field, stored.as_whole, self.values(field)), np.int64)
        return np.array(self.map(field, self._rows.dataset.labels.number, self._labels(field)), np.int64)

    def multi_hot(self, field: str, count: int | None = None) -> Array:
        """float32 [batch, classes]: 1 for each of a sample's labels, which are a list or stand in one cell."""
        labels = self._rows.dataset.labels
        found = Ragged.of(self.map(field, labels.numbers, self._labels(field)))
        hot = np.zeros((len(self), count or len(labels.classes)), np.float32)
        outside = found.rows_with((found.values < 0) | (found.values >= hot.shape[1]))
        self.reject(field, outside, f"it has a label that is not from 0 to {hot.shape[1] - 1}")
        hot[found.owners, found.values] = 1
        return hot

    def arrays(self, field: str, parts: _Parts = None) -> Sequence[Array] | Array:
        """An array a sample, from `.npy`, JSON or a list column. If all are alike, they come as one [batch, ...]."""
        return self._arrays(field, *self._read(field, parts))

    def archives(self, field: str, *names: str) -> list[list[Array]]:
        """The named arrays of `.npz` members."""
        limit = self._source.max_member_bytes
        return self.map(field, lambda data: list(read_archive(data, names, limit)), self._read(field, None)[1].rows())

    def sizes(self, field: str, parts: _Parts = None, *, exif_transpose: bool = False) -> Array:
        """int64 [batch, 2]: the height and width of images. If the field has views, their `exif_transpose` holds.

        An absent optional image has the size 1 x 1. Of a field with parts, the views show those last asked for.
        """
        self._inputs.setdefault(field, Input(field, "rgb", exif_transpose))
        return self._inspect(field, parts).sizes

    def videos(self, field: str) -> Videos:
        """The `frames`, `rates` and `sizes` of a `Field.video()`, for which nothing is decoded.

        Of `Field.images(videos=True)` they are those of `all_sizes`, and an image has 0 frames.
        """
        if field not in self._rows.dataset.request.videos:
            raise ValueError(f"The field {field!r} holds no videos. Declare it as Field.video().")
        if field not in self._reading.described:
            (self.all_sizes if self._declared(field).parts == "all" else self.sizes)(field)
        return self._reading.described[field]

    def parts(self, field: str) -> list[list[str]]:
        """The names of each sample's parts. With `parts="all"` they are in order, and a lone `KEY.ext` is ""."""
        return self._rows.pages(self._with_parts(field))

    def all_sizes(self, field: str, *, exif_transpose: bool = False) -> Ragged:
        """The height and width of all images of a field with parts, from their headers alone.

        `(values, bounds)`: sample i has the int64 [images, 2] `values[bounds[i]:bounds[i + 1]]`, which may be none.
        A view with pieces can show them all. If the field has one, its `exif_transpose` holds.
        """
        wanted, limit = self._inputs.get(field), self._source.max_pixels
        if wanted is None or self._reading.measuring:
            upright = wanted.exif_transpose if wanted else exif_transpose
            images, bounds = self._all(field, partial(stored_sizes, upright=upright, max_pixels=limit), for_sizes=True)
            return Ragged(images.sizes, bounds)
        images, bounds = self._all(field, partial(self._inspected, wanted), for_sizes=False)
        self._reading.images[field], sizes = images, Ragged(images.sizes, bounds)
        self._reading.owners[field] = sizes.owners
        return sizes

    def decoded(self, field: str, parts: _Parts = None) -> list[Array]:
        """Whole images, decoded here by Pillow, for work that no step does. Their views then show what `show` is given.

        They are uint8 [height, width, 3]; or, as the field's views say, [height, width] of grey, depth or labels.
        """
        wanted = self._inputs.setdefault(field, Input(field, "rgb", False))
        images, decode = self._inspect(field, parts), partial(as_pixels, channels=wanted.channels)
        pixels = self.map(field, decode, images.members.read().as_bytes(), images.orientations.tolist())
        return (
            [own[..., self._channels.get(field, 0)].copy() for own in pixels] if wanted.channels == "index" else pixels
        )

    def show(self, field: str, pixels: Sequence[Any]) -> Crops:
        """Have a field's views show these arrays, of any size, in place of the stored images. Returns whole crops."""
        if field not in self._inputs or len(pixels) != len(self):
            raise ValueError(f"`show` takes a field that has a view, and an image for each sample; not {field!r}.")
        contents = [as_image(np.asarray(own), self._inputs[field].channels) for own in pixels]
        sizes = np.array([np.shape(own)[:2] for own in pixels], np.int64)
        self._reading.images[field] = Images(
            Members.in_memory(Ragged.of_bytes(contents)), sizes, np.ones(len(self), np.int64), {}
        )
        self._reading.shown.add(field)
        for stored_only in (self._reading.absent, self._reading.owners):
            stored_only.pop(field, None)
        return Crops(np.column_stack([np.zeros_like(sizes), sizes]))

    def records(self, field: str) -> list[Any]:
        """Parsed JSON, from a column or a member. Of an object such as KEY.json, the value under the field's name."""

        def inner(document: Any) -> Any:
            if not isinstance(document, dict):
                return document
            own = {self._rows.dataset.names.resolve(name): value for name, value in document.items()}
            if whole:
                return own
            return next((own[name] for name in wanted if own.get(name) is not None), document)

        wanted, whole = self._declared(field).names, isinstance(self._declared(field), WholeRow)
        return list(map(inner, self.json(field)))

    def map(self, field: str, function: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
        """`function` on each sample's entries of `columns`. A ValueError from it makes that sample bad."""
        results, causes = [], {}
        for row, entries in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*entries))
            except ValueError as error:
                causes[row] = str(error)
        self._reject(field, causes)
        return results

    def reject(self, field: str, bad: Array, cause: str) -> None:
        """Make the samples bad for which `bad`, a bool [batch], is True. Returns only if there are none."""
        if bad.any():
            self._reject(field, dict.fromkeys(bad.nonzero()[0].tolist(), cause))

    def warn(self, field: str, doubtful: Array, cause: str) -> None:
        """Keep the samples for which `doubtful`, a bool [batch], is True, and have the loader warn of them once."""
        if doubtful.any():
            self._reading.doubts[cause] += int(doubtful.sum())
            self._reading.remarks.append(self._rows.bad(int(doubtful.argmax()), field, cause))

    def _labels(self, field: str) -> list[str]:
        (members, contents), dataset = self._read(field, None), self._rows.dataset
        values = self.map(field, stored.as_plain, contents.rows(), members.encoding.tolist())
        number = list(dataset.fields).index(field)
        return [label_text(dataset.names.picked(value, number)) for value in values]

    def _reject(self, field: str, causes: Mapping[int, str]) -> None:
        if causes:
            raise RejectedError({row: self._rows.bad(row, field, cause) for row, cause in causes.items()})

    def _arrays(self, field: str, members: Members, contents: Ragged) -> Sequence[Array] | Array:
        if (alike := read_alike(contents)) is not None:
            return alike
        return self.map(
            field,
            lambda content, encoding: stored.as_array(content, encoding, allow_pickle=self._source.allow_pickle),
            contents.rows(),
            members.encoding.tolist(),
        )

    def sequences(self, field: str) -> Ragged:
        """Token ids of any length, as `(values, bounds)`: sample i has the int64 `values[bounds[i]:bounds[i + 1]]`."""
        members, contents = self._read(field, None)
        if (members.encoding >= Encoding.VARINTS).all():
            return stored.read_varints(contents, members.encoding == Encoding.TAGGED_VARINTS)
        return Ragged.of_arrays(self.map(field, _flat_integers, self._arrays(field, members, contents)))

    def _inspect(self, field: str, parts: _Parts = None) -> Images:
        pages = None if parts is None else list(parts)
        known = field in self._reading.images and self._reading.pages.get(field) == pages
        if not known and field not in self._reading.shown:
            wanted, members = self._inputs[field], self._located(field, parts, blank_if_optional=True)
            started = time.perf_counter()
            images = self._with_videos(field, members, partial(self._inspected, wanted))
            self._reading.seconds += time.perf_counter() - started
            self._reject(field, images.faults)
            self._reading.images[field], self._reading.pages[field] = images, pages
        return self._reading.images[field]

    def _inspected(self, wanted: Input, members: Members) -> Images:
        indices, limit = wanted.channels == "index", self._source.max_pixels
        bits = self._source.image_bits if wanted.channels in ("rgb", "gray") else 16
        shown = {"indices": indices, "upright": wanted.exif_transpose, "on_white": wanted.on_white}
        return inspect_images(members, max_pixels=limit, bits=bits, **shown)

    def _with_videos(self, field: str, members: Members, inspect: Callable[[Members], Images]) -> Images:
        request, declared = self._rows.dataset.request, self._declared(field)
        if field not in request.videos:
            return inspect(members)
        may_be_still = "jpg" in declared.extensions or not declared.required
        images, self._reading.videos[field] = inspect_videos(members, request, inspect if may_be_still else None)
        self._reading.described[field] = Videos.of(self._reading.videos[field], images.sizes)
        return images

    def _all(self, field: str, inspect: Callable[[Members], Images], *, for_sizes: bool) -> tuple[Images, Array]:
        started, limit = time.perf_counter(), self._source.max_member_bytes
        members, bounds = self._rows.all_pages(self._with_parts(field), for_sizes=for_sizes)
        owners = np.arange(len(self)).repeat(np.diff(bounds))
        if missing := owners[members.encoding == Encoding.MISSING].tolist():
            raise RejectedError({row: self._rows.missing(row, field) for row in missing})
        too_large = owners[members.size > limit].tolist()
        self._reject(field, dict.fromkeys(too_large, f"it is larger than max_member_bytes={limit:,}"))
        unpacked, faults = {}, {}
        for at in (members.encoding >= GZIPPED).nonzero()[0].tolist():
            try:
                unpacked[at] = stored.gunzip(members.take([at]).read().values.tobytes(), limit)
            except ValueError as error:
                faults[at] = str(error)
        images = self._with_videos(field, members.replaced(unpacked) if unpacked else members, inspect)
        self._reading.seconds += time.perf_counter() - started
        causes = {}
        for at, cause in (images.faults | faults).items():
            first, end = bounds[owners[at] : owners[at] + 2]
            causes[int(owners[at])] = f"image {at - first + 1} of {end - first}: {cause}" if end - first > 1 else cause
        self._reject(field, causes)
        return images, bounds

    def _with_parts(self, field: str) -> str:
        if not self._declared(field).parts:
            raise ValueError(f"The field {field!r} has no parts. Declare it with parts=True, or as Field.images().")
        return field

    def _declared(self, field: str) -> Wanted:
        declared = self._rows.dataset.fields
        if field not in declared:
            raise ValueError(f"The recipe reads {field!r}, which is not in its `fields`. {suggestion(field, declared)}")
        return declared[field]

    def _members(self, field: str, parts: _Parts) -> Members:
        self._declared(field)
        return self._rows.members(field, parts)

    def _read(self, field: str, parts: _Parts) -> tuple[Members, Ragged]:
        members = self._located(field, parts)
        started, contents = time.perf_counter(), members.read()
        self._reading.seconds += time.perf_counter() - started
        return members, contents

    def _located(self, field: str, parts: _Parts, *, blank_if_optional: bool = False) -> Members:
        """Every sample's member, within the size limit and gunzipped."""
        if parts is None and getattr(self._rows.dataset.fields.get(field), "parts", False):
            raise ValueError(f"The field {field!r} has parts: pass `parts` to name each sample's.")
        started, members, limit = time.perf_counter(), self._members(field, parts), self._source.max_member_bytes
        if blank_if_optional and not self._rows.dataset.fields[field].required:
            self._reading.absent[field] = absent = members.encoding == Encoding.MISSING
            members = members.replaced(dict.fromkeys(absent.nonzero()[0].tolist(), BLANK_IMAGE))
            members = replace(members, encoding=np.where(absent, Encoding.RAW, members.encoding))
        if not members.encoding.all():
            missing = (members.encoding == Encoding.MISSING).nonzero()[0].tolist()
            if parts:
                known = self._rows.pages(field)
                self._reject(
                    field, {row: f"it has no part {parts[row]!r}" for row in missing if parts[row] not in known[row]}
                )
            raise RejectedError({row: self._rows.missing(row, field) for row in missing})
        self.reject(field, members.size > limit, f"it is larger than max_member_bytes={limit:,}")
        gzipped = members.encoding >= GZIPPED
        if gzipped.any():
            contents = members.read().as_bytes()
            unpacked = self.map(
                field, lambda data, zipped: stored.gunzip(data, limit) if zipped else data, contents, gzipped
            )
            members = replace(Members.in_memory(Ragged.of_bytes(unpacked)), encoding=members.encoding & ~GZIPPED)
        self._reading.seconds += time.perf_counter() - started
        return members


def _flat_integers(array: Array) -> Array:
    if array.dtype.kind not in "iu" and array.size:
        raise ValueError(f"it holds {array.dtype} values, and token ids are integers")
    return array.reshape(-1)
