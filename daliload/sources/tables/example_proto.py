"""The `tf.train.Example` message inside a TFRecord."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel
from daliload.sources.content.members import Encoding
from daliload.sources.content.values import as_array

_RAW, _FLOAT32, _VARINTS = int(Encoding.RAW), int(Encoding.FLOAT32), int(Encoding.VARINTS)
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

    Returns their count, or -1 if this is no Example. Of a list of byte strings, the first is the value.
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
                    kind, start, stop = _delimited(data, start, stop)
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


def parse_example(record: bytes) -> dict[str, Any]:
    """Every value of every feature, for a copy. Raises ValueError if the record is no Example."""
    data = np.frombuffer(bytearray(record), np.uint8)
    row = {}
    for _, features in _fields(data):
        for _, entry in _fields(features):
            halves = dict(_fields(entry))
            lists = list(_fields(halves.get(2, data[:0])))
            row[halves.get(1, data[:0]).tobytes().decode()] = _values(*lists[0]) if lists else None
    return row


def _fields(message: Array) -> Iterator[tuple[int, Array]]:
    at = 0
    while at < len(message):
        number, start, at = _delimited(message, at, len(message))
        if number < 1:
            raise ValueError("the record is no tf.train.Example")
        yield number, message[start:at]


def _values(kind: int, stored: Array) -> Any:
    """A list of one is that one. Numbers may be packed, or each have a tag."""
    values: Any
    if kind == 1:
        values = [_as_text_if_it_is(value.tobytes()) for _, value in _fields(stored)]
    elif not len(stored):
        values = []
    elif stored[0] == 0x08:
        values = as_array(stored, TAGGED_VARINTS).tolist()
    elif stored[0] == 0x0D:
        values = stored.reshape(-1, 5)[:, 1:].copy().view(np.float32).ravel()
    else:
        packed = np.concatenate([value for _, value in _fields(stored)])
        values = packed.view(np.float32) if kind == 2 else as_array(packed, _VARINTS).tolist()
    return values[0] if len(values) == 1 else values


def _as_text_if_it_is(content: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:
            return content.decode()
    return content
