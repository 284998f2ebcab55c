"""What a recipe reads of a batch of stored samples, apart from their pictures."""

import builtins
import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, DataError, DoubtError, RejectedError, suggestion
from daliload.base.parallel.properties import cached_property
from daliload.pixels.table import BLANK_IMAGE
from daliload.recipes.videos import Videos
from daliload.sources import kinds
from daliload.sources.content import values as stored
from daliload.sources.content.images import Images, load
from daliload.sources.content.members import GZIPPED, Encoding, Members
from daliload.sources.content.npy import read_alike, read_archive
from daliload.sources.indexing.rows import Rows
from daliload.sources.labels import Labels, label_text
from daliload.sources.videos.video import Video
from daliload.sources.wanted import Wanted, WholeRow

__all__ = ["Values"]  # for the API reference

_Result = TypeVar("_Result")
Parts = Sequence[str] | None
_OVERFLOW = (
    "it does not fit its row: a sample there has grown since it was measured; "
    "to pack anew, empty the source's cache_dir and start a new run or Part"
)
_FIRST_SAMPLES = 256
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
    shortened: Array | None = None  # bool [samples]: which have been cut to fit
    declared: dict[str, str] = dataclasses.field(default_factory=dict)  # what all parts of a mixture must agree on
    buckets: Array | None = None
    spans: Array | None = None
    measuring: bool = False  # whether nothing will be decoded
    seconds: float = 0.0


class Values:
    """The part of `Samples` that reads texts, numbers, arrays and records."""

    def __init__(self, rows: Rows, reading: Reading, seats: Array) -> None:
        self._rows, self._source, self._reading, self._seats = rows, rows.dataset.source, reading, seats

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

    @property
    def buckets(self) -> Array:
        """int64 [batch]: for a recipe with `buckets`, the one that each row has to fill."""
        if self._reading.buckets is None:
            raise ValueError("Only the `plan` of a recipe with `buckets` can ask for samples.buckets.")
        return self._reading.buckets

    @property
    def spans(self) -> Array:
        """int64 [batch]: for a `Spanning` recipe, each row's number among those of its sample."""
        if self._reading.spans is None:
            raise ValueError("Only the `plan` of a Spanning recipe can ask for samples.spans.")
        return self._reading.spans

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each stored label. Empty if the data has none."""
        return self._rows.dataset.labels.classes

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

    def bytes(self, field: str, parts: Parts = None) -> list[builtins.bytes]:
        """The members as they are stored, gunzipped if they are named `.gz`."""
        return self._read(field, parts)[1].as_bytes()

    def texts(self, field: str, parts: Parts = None) -> list[str]:
        """UTF-8 text, without a byte order mark, carriage returns or a final newline."""
        members, contents = self._read(field, parts)
        if (members.encoding == Encoding.RAW).all():
            return self.map(field, stored.as_text, contents.as_bytes())
        return list(map(str, self.map(field, stored.as_scalar, contents.rows(), members.encoding.tolist())))

    def json(self, field: str, type: Any = Any, parts: Parts = None) -> list[Any]:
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

    def optional(self, field: str) -> list[Any]:
        """As `values`, with None where a sample lacks the field, or it is no JSON, number or text."""
        members, found = self._members(field, None), list[Any]([None] * len(self))
        rows = ((members.encoding % GZIPPED > 0) & (members.size <= self._source.max_member_bytes)).nonzero()[0]
        contents, encodings = members.take(rows).read().rows(), members.encoding[rows].tolist()
        for row, content, encoding in zip(rows.tolist(), contents, encodings, strict=True):
            with suppress(ValueError):
                if encoding >= GZIPPED:
                    content = np.frombuffer(stored.gunzip(content.tobytes(), self._source.max_member_bytes), np.uint8)
                plain = encoding % GZIPPED
                found[row] = (
                    stored.as_json(content.tobytes()) if plain == Encoding.JSON else stored.as_scalar(content, plain)
                )
        return found

    def stated(self, names: Sequence[str], records: Sequence[Any] = ()) -> Array:
        """int64 [batch, names]: from the optional fields of these names, or else these keys of `records`; or 0."""
        found = np.zeros((len(self), len(names)), np.int64)
        for place, name in enumerate(names):
            is_column = name in self._rows.dataset.fields and self.is_stored(name)
            if is_column and (numbers := self._whole_numbers(name)) is not None:
                found[:, place] = numbers.clip(0)
                continue
            values = self.optional(name) if is_column else [isinstance(own, dict) and own.get(name) for own in records]
            for row, value in enumerate(values):
                with suppress(ValueError, TypeError, OverflowError):
                    found[row, place] = max(int(float(value or 0)), 0)
        return found

    def are_one(self, field: str, other: str) -> Array:
        """bool [batch]: where two fields have found the same member."""
        first, second = self._members(field, None), self._members(other, None)
        alike = (first.file >= 0) & (second.file >= 0) & (first.offset == second.offset) & (first.size == second.size)
        for row in alike.nonzero()[0]:
            alike[row] = first.files.paths[first.file[row]] == second.files.paths[second.file[row]]
        return alike

    def verdict(self, field: str, judge: Callable[[list[Any]], _Result]) -> _Result:
        """What `judge` makes of a field's `optional` values in the data set's first samples. It is asked once.

        So the answer is the same in every batch, as one from this batch's samples would not be.
        """
        dataset = self._rows.dataset
        name = f"{field} {judge.__qualname__}"
        if name not in dataset.verdicts:
            shard = int(dataset.counts.astype(bool).argmax())
            numbers = np.arange(min(dataset.counts[shard], _FIRST_SAMPLES))
            first = type(self._rows)(dataset, np.full(len(numbers), shard), numbers)
            dataset.verdicts[name] = judge(Values(first, Reading(), numbers).optional(field))
        return cast(_Result, dataset.verdicts[name])

    def class_number(self, stored_class: Any, row: int | None = None) -> int:
        """Of an object, whose class is stored as its number or its name. Raises ValueError for an unknown one.

        Give its sample's `row`, since the files of a source may number their classes differently.
        """
        numberings = self._numberings if row is None else [self._numberings[row]]
        numbers = {labels.of_object(stored_class) for labels in numberings}
        if len(numbers) > 1:
            raise DataError("The source's files number their classes differently. Give class_number the sample's row.")
        return numbers.pop()

    def integers(self, field: str) -> Array:
        """int64 [batch], from one whole number a sample, in any format. A label may also be its class's name."""
        if self._declared(field).kind != kinds.LABEL:
            return np.array(self.map(field, stored.as_whole, self.values(field)), np.int64)
        return np.array(self.map(field, Labels.number, self._numberings, self._labels(field)), np.int64)

    def multi_hot(self, field: str, count: int | None = None) -> Array:
        """float32 [batch, classes]: 1 for each of a sample's labels, which are a list or stand in one cell."""
        labels = self._rows.dataset.labels
        found = Ragged.of(self.map(field, Labels.numbers, self._numberings, self._labels(field)))
        hot = np.zeros((len(self), count or len(labels.classes)), np.float32)
        outside = found.rows_with((found.values < 0) | (found.values >= hot.shape[1]))
        self.reject(field, outside, f"it has a label that is not from 0 to {hot.shape[1] - 1}")
        hot[found.owners, found.values] = 1
        return hot

    def arrays(self, field: str, parts: Parts = None) -> Sequence[Array] | Array:
        """An array a sample, from `.npy`, JSON or a list column. If all are alike, they come as one [batch, ...]."""
        return self._arrays(field, *self._read(field, parts))

    def array_lengths(self, field: str) -> Array:
        """int64 [batch]: the first side of each array. Of a `.npy` member, only the header is read."""
        alike = self._rows.arrays(field, self._located(field, None))
        return alike.lengths if alike else _lengths_of(self.arrays(field))

    def entries(self, field: str, numbers: Array) -> Array:
        """`array[numbers[i]]` of each sample i, as one array. Of a `.npy` member, only that stretch is read."""
        flat = np.asarray(numbers, np.int64).reshape(len(self), -1)
        alike = self._rows.arrays(field, self._located(field, None))
        arrays = [] if alike else self.arrays(field)
        lengths = alike.lengths if alike else _lengths_of(arrays)
        self.reject(field, ((flat < 0) | (flat >= lengths[:, None])).max(axis=1), "it lacks an entry that is asked for")
        if alike:
            started = time.perf_counter()
            picked = alike.read(flat)
            self._reading.seconds += time.perf_counter() - started
        else:
            are_unlike = np.array([array.shape[1:] != arrays[0].shape[1:] for array in arrays])
            self.refuse(field, are_unlike, "its entries have another shape than those of other samples")
            picked = np.stack([array[of_row] for array, of_row in zip(arrays, flat, strict=True)])
        return picked.reshape(*np.shape(numbers), *picked.shape[2:])

    def archives(self, field: str, *names: str) -> list[list[Array]]:
        """The named arrays of `.npz` members."""
        limit = self._source.max_member_bytes
        return self.map(field, lambda data: list(read_archive(data, names, limit)), self._read(field, None)[1].rows())

    def parts(self, field: str) -> list[list[str]]:
        """The names of each sample's parts. With `parts="all"` they are in order, and a lone `KEY.ext` is ""."""
        return self._rows.pages(self._with_parts(field))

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
        for row, arguments in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*arguments))
            except ValueError as error:
                causes[row] = str(error)
            except DoubtError as doubt:
                raise DataError(f"{self._rows.bad(row, field, str(doubt))}.") from None
        self._reject(field, causes)
        return results

    def reject(self, field: str, bad: Array, cause: str) -> None:
        """Make the samples bad for which `bad`, a bool [batch], is True. Returns only if there are none."""
        if bad.any():
            self._reject(field, dict.fromkeys(bad.nonzero()[0].tolist(), cause))

    def refuse(self, field: str, doubtful: Array, cause: str) -> None:
        """End the run if any of `doubtful`, a bool [batch], is True. The `cause` should name the setting to give.

        This is for a sample that could be read in two ways. To `reject` those would remove exactly one kind of sample.
        """
        if doubtful.any():
            raise DataError(f"{self._rows.bad(int(doubtful.argmax()), field, cause)}.")

    def warn(self, field: str, doubtful: Array, cause: str) -> None:
        """Keep the samples for which `doubtful`, a bool [batch], is True, and have the loader warn of them once."""
        if doubtful.any():
            self._reading.doubts[cause] += int(doubtful.sum())
            self._reading.remarks.append(self._rows.bad(int(doubtful.argmax()), field, cause))

    def note_cut(self, field: str, are_cut: Array, cause: str) -> None:
        """As `warn`, for samples that have lost their ends. `stats()["cut"]` counts them.

        In `lengths` they count against `max_error_rate`, since every pass then lacks the same ends.
        """
        if are_cut.any():
            self.warn(field, are_cut, cause)
            earlier = self._reading.shortened
            self._reading.shortened = are_cut if earlier is None else earlier | are_cut

    def declare(self, subject: str, value: str) -> None:
        """Say what these samples are of, such as their VAE. A mixture whose parts declare other values is refused."""
        self._reading.declared[subject] = value

    @cached_property
    def _numberings(self) -> list[Labels]:
        return self._rows.labels()

    def _whole_numbers(self, field: str) -> Array | None:
        """If every sample has one, as a typed column stores it."""
        members = self._members(field, None)
        typed = (members.encoding == Encoding.INT64).all() and (members.size == 8).all()
        return members.read().values.view(np.int64) if typed else None

    def _labels(self, field: str) -> list[str]:
        (members, contents), dataset = self._read(field, None), self._rows.dataset
        if (members.encoding == Encoding.RAW).all():
            return [text.strip() for text in self.map(field, stored.as_text, contents.as_bytes())]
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
        if np.isin(members.encoding, (Encoding.VARINTS, Encoding.TAGGED_VARINTS)).all():
            return stored.read_varints(contents, members.encoding == Encoding.TAGGED_VARINTS)
        return Ragged.of_arrays(self.map(field, _flat_integers, self._arrays(field, members, contents)))

    def _with_parts(self, field: str) -> str:
        if not self._declared(field).parts:
            raise ValueError(f"The field {field!r} has no parts. Declare it with parts=True, or as Field.images().")
        return field

    def _declared(self, field: str) -> Wanted:
        declared = self._rows.dataset.fields
        if field not in declared:
            raise ValueError(f"The recipe reads {field!r}, which is not in its `fields`. {suggestion(field, declared)}")
        return declared[field]

    def _members(self, field: str, parts: Parts) -> Members:
        self._declared(field)
        return self._rows.members(field, parts)

    def _read(self, field: str, parts: Parts) -> tuple[Members, Ragged]:
        members = self._located(field, parts)
        if members.decoded:
            self.map(field, load, members.contents())
        started, contents = time.perf_counter(), members.read()
        self._reading.seconds += time.perf_counter() - started
        return members, contents

    def _located(self, field: str, parts: Parts, *, blank_if_optional: bool = False) -> Members:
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


def _lengths_of(arrays: Iterable[Array]) -> Array:
    return np.array([len(array) if array.ndim else 0 for array in arrays], np.int64)


def _flat_integers(array: Array) -> Array:
    if array.dtype.kind not in "iu" and array.size:
        raise ValueError(f"it holds {array.dtype} values, and token ids are integers")
    return array.reshape(-1)
