"""The `tf.train.Example` message inside a TFRecord."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel
from daliload.sources.content.members import Encoding
from daliload.sources.content.values import as_array

_RAW, _FLOAT32, _VARINTS = int(Encoding.RAW), int(Encoding.FLOAT32), int(Encoding.VARINTS)
_NO_EXAMPLE = "the record is no tf.train.Example"
_STRINGS = int(Encoding.STRINGS)
TAGGED_VARINTS = int(Encoding.TAGGED_VARINTS)


@kernel
def _delimited(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """The number of the length-delimited protobuf field at `at`, or -1; and the start and end of its bytes."""
    if at >= end or data[at] & 0x87 != 2:
        return -1, at, end
    number = data[at] >> 3
    size = np.int64(0)
    for shift in range(0, 42, 7):
        at += 1
        if at >= end:
            break
        size |= np.int64(data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return (number, at + 1, at + 1 + int(size)) if at + 1 + size <= end else (-1, at, end)
    return -1, at, end


@kernel
def list_features(data: Array, at: int, end: int, found: Array) -> int:
    """Fill `found` [n, 5] with each feature's name start, name end, value start, value end and encoding.

    Returns their count, or -1 if this is no Example. A lone byte string is given without its tag.
    """
    if at == end:
        return 0
    number, at, end = _delimited(data, at, end)
    count = 0
    while number == 1 and at < end and count < len(found):
        number, inner, at = _delimited(data, at, end)
        found[count] = 0
        while number == 1 and inner < at:
            half, start, inner = _delimited(data, inner, at)
            if half == 1:
                found[count, 0] = start
                found[count, 1] = inner
            elif half != 2:
                return -1
            elif start < inner:
                kind, start, stop = _delimited(data, start, inner)
                encoding = _RAW if kind == 1 else _FLOAT32 if kind == 2 else _VARINTS
                if start < stop and data[start] == 0x08:
                    encoding = TAGGED_VARINTS
                elif start < stop and data[start] == 0x0D:
                    start, stop = start + 1, min(stop, start + 5)
                elif start < stop:
                    kind, first, first_end = _delimited(data, start, stop)
                    if encoding == _RAW and first_end < stop:
                        encoding = _STRINGS
                    else:
                        start = first
                        stop = first_end
                if kind < 1:
                    return -1
                found[count, 2] = start
                found[count, 3] = stop
                found[count, 4] = encoding
        count += 1
    return count if number == 1 else -1


@kernel
def locate_features(records: Ragged, names: Ragged) -> tuple[Array, Array]:
    """For each record and lower-case name, (start, size, encoding) within the record; and which are no Example."""
    data = records.values
    count = len(records.bounds) - 1
    wanted = len(names.bounds) - 1
    places = np.zeros((count, wanted, 3), np.int64)
    faults = np.zeros(count, np.bool_)
    found = np.empty((4096, 5), np.int64)
    for row in range(count):
        start = records.bounds[row]
        end = records.bounds[row + 1] - 4
        features = list_features(data, start, end, found) if start <= end else -1
        faults[row] = features < 0
        for feature in range(features):
            for name in range(wanted):
                at = names.bounds[name]
                length = names.bounds[name + 1] - names.bounds[name]
                same = found[feature, 1] - found[feature, 0] == length
                for k in range(length):
                    if not same:
                        break
                    letter = np.int64(data[found[feature, 0] + k])
                    same = (letter + 32 if 65 <= letter <= 90 else letter) == names.values[at + k]
                if same:
                    places[row, name, 0] = found[feature, 2] - start
                    places[row, name, 1] = found[feature, 3] - found[feature, 2]
                    places[row, name, 2] = found[feature, 4]
    return places, faults


@kernel
def string_places(data: Array, at: int, end: int) -> Array:
    """int64 [n, 2]: the start and the size of each byte string in a list. A damaged one has the size -1."""
    count = 0
    places = np.empty((16, 2), np.int64)
    while at < end:
        if count == len(places):
            larger = np.empty((2 * count, 2), np.int64)
            for row in range(count):
                larger[row, 0] = places[row, 0]
                larger[row, 1] = places[row, 1]
            places = larger
        number, start, at = _delimited(data, at, end)
        places[count, 0] = start
        places[count, 1] = at - start if number == 1 else -1
        count += 1
        if number != 1:
            break
    return places[:count]


class StoredList:
    """The values of one feature. Its methods raise ValueError if they are damaged."""

    def __init__(self, record: Array, kind: int, start: int, end: int) -> None:
        self.record = record
        self.content = record[start:end]
        self.is_given = kind > 0
        self.has_strings = kind == 1
        self._has_floats = kind == 2
        self._span = start, end

    def places(self) -> Array:
        """int64 [n, 2]: each string's offset in the record, and its size."""
        places = string_places(self.record, *self._span)
        if (places[:, 1] < 0).any():
            raise ValueError(_NO_EXAMPLE)
        return places

    def strings(self) -> list[bytes]:
        return [self.record[start : start + size].tobytes() for start, size in self.places().tolist()]

    def numbers(self) -> Array:
        """They may be packed, or each have a tag."""
        stored = self.content
        if not len(stored):
            return np.empty(0, np.int64)
        if stored[0] == 0x08:
            return as_array(stored, TAGGED_VARINTS)
        if stored[0] == 0x0D:
            return stored.reshape(-1, 5)[:, 1:].copy().view(np.float32).ravel()
        packed = np.concatenate([self.record[start:end] for _, start, end in _fields(self.record, *self._span)])
        return packed.view(np.float32) if self._has_floats else as_array(packed, _VARINTS)


def stored_lists(record: bytes) -> dict[str, StoredList]:
    """By feature. Raises ValueError if the record is no Example."""
    data = np.frombuffer(bytearray(record), np.uint8)
    lists = {}
    for _, *features in _fields(data, 0, len(data)):
        for _, *entry in _fields(data, *features):
            halves = {number: (start, end) for number, start, end in _fields(data, *entry)}
            name = record[slice(*halves.get(1, (0, 0)))].decode()
            lists[name] = StoredList(data, *next(_fields(data, *halves.get(2, (0, 0))), (0, 0, 0)))
    return lists


def parse_example(record: bytes) -> dict[str, Any]:
    """Every value of every feature, for a copy. A list of one is that one."""
    row: dict[str, Any] = {}
    for name, stored in stored_lists(record).items():
        values: Any = list(map(_as_text_if_it_is, stored.strings())) if stored.has_strings else stored.numbers()
        if getattr(values, "dtype", None) == np.int64:
            values = values.tolist()
        row[name] = values[0] if len(values) == 1 else values
        if not stored.is_given:
            row[name] = None
    return row


def _fields(data: Array, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number, the start and the end of each."""
    while at < end:
        number, start, at = _delimited(data, at, end)
        if number < 1:
            raise ValueError(_NO_EXAMPLE)
        yield number, start, at


def _as_text_if_it_is(content: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:
            return content.decode()
    return content
