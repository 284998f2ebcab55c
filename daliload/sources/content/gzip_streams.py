"""Whole files that are gzipped, whatever they are called."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from daliload.base.errors import DamageError
from daliload.sources.content.checksums import masked_crc

GZIP_HEAD = 12  # the bytes that tell


def is_gzip(head: bytes) -> bool:
    """A TFRecord file starts with its first record's length, which may spell gzip's mark. Its checksum follows."""
    if not head.startswith(b"\x1f\x8b\x08"):
        return False
    return masked_crc(np.frombuffer(bytearray(head[:8]), np.uint8)) != int.from_bytes(head[8:12], "little")


def gunzipped(stream: Iterable[bytes], label: str) -> Iterator[bytes]:
    """The content of a gzip stream, and then EOFError if it does not end. Any other stream passes unchanged."""
    pieces, head = iter(stream), b""
    while len(head) < GZIP_HEAD and (piece := next(pieces, None)) is not None:
        head += piece
    if not is_gzip(head):
        yield from chain([head], pieces)
        return
    inflater = zlib.decompressobj(31)
    for piece in chain([head], pieces):
        while piece:
            if inflater.eof:  # Concatenated streams, or padding.
                if not (piece := piece.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(31)
            try:
                yield inflater.decompress(piece, 1 << 22)
            except zlib.error as error:
                raise DamageError(f"{label} is a damaged gzip file ({error})") from None
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise EOFError("its gzip stream is cut off")
