"""Whether a download is what was asked for, when its server has not said how long it is."""

import os
import re

from daliload.sources.content.tar import NotTarError, list_tar

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|error)", re.IGNORECASE)


def is_web_page(beginning: bytes) -> bool:
    return bool(_PAGE.match(beginning))


def flaw_of(path: str, name: str, *, may_be_cut: bool) -> str | None:
    """`name` tells the format. A text table that is cut at a line's end cannot be told from a whole one."""
    name = name.lower().removesuffix(".gz")
    with open(path, "rb") as file:
        head = file.read(512)
        size = file.seek(0, os.SEEK_END)
        if is_web_page(head):
            return "the reply is a web page"
        if not may_be_cut:
            return None
        if not size:
            return "the reply is empty"
        if name.endswith(".parquet"):
            return None if os.pread(file.fileno(), 4, max(size - 4, 0)) == b"PAR1" else "the reply is no whole table"
        if re.search(r"\.tf_?record", name):
            at = 0
            while at < size:
                at += 16 + int.from_bytes(os.pread(file.fileno(), 8, at), "little")
            return None if at == size else "the reply ends inside a record"
    if not name.endswith((".tar", ".tgz")):
        return None
    try:
        return list_tar(path).damage or None
    except NotTarError:
        return "the reply is not a tar file"
