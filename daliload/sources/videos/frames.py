"""A folder of frames, and the one member as which `pack` stores it.

MAGIC, which has the version
the length of the next part, in 4 bytes
JSON: the name and size of each frame
the frames' files, as they were
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from daliload.base.arrays import Array
from daliload.sources.content.extensions import is_hidden, is_image, natural
from daliload.sources.content.members import Encoding, Files, Members
from daliload.sources.videos.index import MOST_FRAMES

MAGIC = b"DLFRAMES 1\n"
_TABLE_AT = len(MAGIC) + 4


def names_in(folder: str) -> list[str]:
    """Raises ValueError for a folder that is no video, as the others here do for a bad one."""
    names = sorted((name for name in os.listdir(folder) if is_image(name) and not is_hidden(name)), key=natural)
    if not 0 < len(names) <= MOST_FRAMES:
        raise ValueError(f"the folder {folder!r:.300} has {len(names)} frames")
    if len({(*natural(name)[:-2], name.rpartition(".")[2].lower()) for name in names}) > 1:
        raise ValueError(f"the images in {folder!r:.300} are no one numbered series, as frames would be")
    return names


def read_folder(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names_in(str(folder))}


def packed(frames: dict[str, bytes]) -> bytes:
    table = msgspec.json.encode([(name, len(content)) for name, content in frames.items()])
    return b"".join([MAGIC, len(table).to_bytes(4), table, *frames.values()])


def unpacked(read: Callable[[int, int], bytes], member_size: int) -> tuple[list[str], Array]:
    """The frames' names; and where each begins in the member, and the last one ends."""
    length = int.from_bytes(read(len(MAGIC), 4))
    table = msgspec.json.decode(read(_TABLE_AT, length), type=list[tuple[str, int]])
    sizes = [size for _, size in table]
    if not 0 < len(sizes) <= MOST_FRAMES or min(sizes) < 0 or _TABLE_AT + length + sum(sizes) != member_size:
        raise ValueError("its frames do not add up to its size")
    return [name for name, _ in table], np.cumsum([_TABLE_AT + length, *sizes])


def as_files(paths: list[str], numbers: Array) -> Members:
    chosen = [paths[number] for number in numbers.tolist()]
    sizes = np.array(list(map(os.path.getsize, chosen)))
    each = np.arange(len(chosen))
    return Members.in_files(Files(chosen), each, np.zeros_like(each), sizes, np.full(len(chosen), Encoding.RAW))


def as_ranges(member: Members, bounds: Array, numbers: Array) -> Members:
    repeated = member.take(np.zeros(len(numbers), int))
    return replace(repeated, offset=repeated.offset + bounds[numbers], size=np.diff(bounds)[numbers])
