"""Which reader a table's file takes."""

import re
from collections.abc import Iterator

from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, shown
from daliload.sources.tables.arrow import read_arrow
from daliload.sources.tables.delimited import read_delimited
from daliload.sources.tables.json_rows import read_json
from daliload.sources.tables.pieces import Piece, Reading
from daliload.sources.tables.video_lists import is_video_list, read_video_list


def pieces_of(request: Request, file: File, reading: Reading | None = None) -> Iterator[Piece]:
    name, reading = base_name(file.url).lower().removesuffix(".gz"), reading or Reading(request, shown(file.url))
    with request.storage.opened(file) as stored:
        path, reading.cut = f"/proc/self/fd/{stored.fileno()}", bool(request.storage.damage_of(file))
        if name.endswith((".parquet", ".arrow")):
            yield from read_arrow(path, reading, is_parquet=name.endswith(".parquet"))
        elif re.search(r"\.(nd)?jsonl?$", name):
            yield from read_json(path, reading)
        elif is_video_list(path, reading):
            yield from read_video_list(path, reading)
        else:
            yield from read_delimited(path, reading)
