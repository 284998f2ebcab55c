"""Whole files that are gzipped, whatever they are called."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from daliload.base.errors import DamageError, DataError, spelt
from daliload.sources.content.checksums import record_length

GZIP_HEAD = 12  # the bytes that tell
_MOST_GAIN = 200


def is_gzip(head: bytes) -> bool:
    """A TFRecord file starts with its first record's length, which may spell gzip's mark. Its checksum follows."""
    return head.startswith(b"\x1f\x8b\x08") and record_length(head[:GZIP_HEAD]) is None


class _File:
    """Pieces of bytes, as much of a file as `gzip` reads."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.pieces = iter(pieces)
        self.held = bytearray()
        self.taken = 0

    def read(self, size: int) -> bytes:
        while len(self.held) < size and (piece := next(self.pieces, None)) is not None:
            self.held += piece
        found = bytes(self.held[:size])
        del self.held[:size]
        self.taken += len(found)
        return found


def gunzipped(stream: Iterable[bytes], label: str, limit: int) -> Iterator[bytes]:
    """The content of a gzip stream, and then EOFError if it does not end. Any other stream passes unchanged.

    One that has grown beyond `limit` bytes, and by more than any real data does, is refused.
    """
    file: Any = _File(stream)
    file.held[:0] = head = file.read(GZIP_HEAD)
    if not is_gzip(head):
        yield bytes(file.held)
        yield from file.pieces
        return
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as unpacked:
            while piece := unpacked.read1(1 << 22):
                if unpacked.tell() > max(limit, _MOST_GAIN * file.taken):
                    raise DataError(
                        f"{label} unpacks to over {_MOST_GAIN} times its size, and to more than "
                        f"{spelt('storage.max_member_bytes', limit)}. If that is meant, raise the limit."
                    )
                yield piece
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DamageError(f"{label} is a damaged gzip file ({error})") from None
