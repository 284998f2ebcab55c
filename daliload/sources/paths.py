"""Finds the file that a table's cell names."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from unicodedata import normalize

from daliload.sources.content.extensions import FRAMES, IMAGE_EXTENSIONS, extension_of
from daliload.sources.kinds import Kind

_URL = re.compile(r"[a-z][a-z0-9+]*://|pipe:", re.IGNORECASE)


def spellings(name: str, kind: Kind) -> Iterator[str]:
    """A path as it is written; as it was meant, if typed by hand, on Windows or a Mac; and as an id."""
    yield name
    meant = name.strip().replace("\\", "/")
    for form in dict.fromkeys([meant, normalize("NFC", meant), normalize("NFD", meant)]):
        if form != name:
            yield form
    if extension_of(meant) in kind.extensions:
        return
    # A video goes before an image of the same name, which may be its preview.
    for extension in sorted(kind.extensions, key=lambda extension: extension in IMAGE_EXTENSIONS):
        if extension != FRAMES:
            yield f"{meant}.{extension}"
            yield f"{meant}.{extension.upper()}"


def exists(root: str, name: str, kind: Kind) -> bool:
    is_there = os.path.exists if kind.in_frames else os.path.isfile
    return any(is_there(os.path.join(root, spelling)) for spelling in spellings(name, kind))


def find_file(root: str, name: str, kind: Kind) -> tuple[str, int]:
    """The path and size of a member that is a file of its own. Raises ValueError with the cause if it has none.

    A folder of frames has the size 0.
    """
    for spelling in spellings(name, kind):
        path = os.path.join(root, spelling)
        with suppress(OSError, ValueError):
            status = os.stat(path)
            break
    else:
        if _URL.match(name):
            raise ValueError("it is a URL, and only local files are read: download it, as img2dataset does")
        path = os.path.join(root, name)
        raise ValueError(f"the file {path!r:.300} is missing; for a table, image_root says where to look")
    if kind.in_frames and stat.S_ISDIR(status.st_mode):
        return path, 0
    if not stat.S_ISREG(status.st_mode) or not os.access(path, os.R_OK):
        raise ValueError(f"{path!r:.300} is no file, or may not be read")
    return path, status.st_size
