"""Writes tars. A fixed time and owner make the bytes the same in every run."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from daliload.base.files import atomic

_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 135), slice(148, 154)  # of a header
_LARGEST = 8**11  # that a plain header can state


def _header_by_tarfile(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")  # DALI's reader knows GNU's long names, but not PAX's.


_BLANK = _header_by_tarfile("", 0)


def _header(name: str, size: int) -> bytes | bytearray:
    """tarfile takes longer for a header than a small member takes to be copied, so the usual one is filled in here."""
    encoded = name.encode()
    if len(encoded) > _NAME.stop or size >= _LARGEST:
        return _header_by_tarfile(name, size)
    digits = b"%011o" % size
    header = bytearray(_BLANK)
    header[: len(encoded)] = encoded
    header[_SIZE] = digits
    header[_CHECKSUM] = b"%06o" % (int(_BLANK[_CHECKSUM], 8) + sum(encoded) + sum(digits) - sum(_BLANK[_SIZE]))
    return header


def member_blocks(name: str, content: bytes) -> list[bytes | bytearray]:
    """One member as it stands in a tar."""
    return [_header(name, len(content)), content, bytes(-len(content) % tarfile.BLOCKSIZE)]


@contextmanager
def tar_file(path: Path) -> Iterator[BinaryIO]:
    """For `member_blocks`. The tar gets its end, and appears, once they are all written."""
    with atomic(path, durable=True) as file:
        yield file
        file.write(bytes(2 * tarfile.BLOCKSIZE))
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))
