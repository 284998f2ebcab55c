"""Which reader a table's file takes."""

import re
from collections.abc import Iterator

from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, shown
from daliload.sources.tables import coco
from daliload.sources.tables.arrow import parquet_classes, read_arrow
from daliload.sources.tables.delimited import read_delimited
from daliload.sources.tables.json_rows import read_json
from daliload.sources.tables.pieces import Piece, Reading
from daliload.sources.tables.video_lists import is_video_list, read_video_list


def pieces_of(request: Request, file: File, reading: Reading | None = None) -> Iterator[Piece]:
    name = _name_of(file)
    reading = reading or Reading(request, shown(file.url))
    with request.storage.opened(file) as stored:
        path = f"/proc/self/fd/{stored.fileno()}"
        reading.cut = bool(request.storage.damage_of(file))
        if name.endswith((".parquet", ".arrow")):
            yield from read_arrow(path, reading, is_parquet=name.endswith(".parquet"))
        elif re.search(r"\.(nd)?jsonl?$", name):
            yield from read_json(path, reading)
        elif is_video_list(path, reading):
            yield from read_video_list(path, reading)
        else:
            yield from read_delimited(path, reading)


def classes_of(file: File) -> dict[str, list[str]]:
    """The names of the numbers in each column of a local table that declares any. No row is read for it."""
    name = base_name(file.url).lower()
    if name.endswith(".parquet"):
        return parquet_classes(file.url)
    if name.endswith(".json") and (classes := coco.declared_classes(file.url, shown(file.url))):
        return {"objects": classes}
    return {}


def _name_of(file: File) -> str:
    return base_name(file.url).lower().removesuffix(".gz")
