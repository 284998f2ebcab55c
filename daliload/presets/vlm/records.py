"""A sample's whole record as one field, so that no column which bears on its meaning goes unread."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from daliload.base.errors import listed, printable
from daliload.presets.vlm.conversations import COLUMNS, OTHER_COLUMNS, Conversation, Parser
from daliload.recipes.fields import CONVENTIONS, Field
from daliload.sources.content.extensions import UNREADABLE_VIDEOS, is_image, is_video
from daliload.sources.content.python_values import as_pages, is_empty, plain

_VIDEOS, _RECORDINGS = ("video", "videos"), ("audio", "audios")
_ENDINGS = ("wav", "mp3", "flac", "ogg", "m4a", *(ending for ending in UNREADABLE_VIDEOS if ending != "ts"))
RECORDING = Field(extensions=(*_ENDINGS, "ts"), required=False)
# Columns that would change what is learnt, each with the value that changes nothing
_NEUTRAL = {"weight": 1, "loss": 1, "train": 1, "chat_template_kwargs": None, "objects": None}
_PARSED, _FAULT = "__conversation__", "__fault__"
_IGNORED = ("unused", *_VIDEOS, *Field.images().names, *COLUMNS, *OTHER_COLUMNS)


class Record(Field):
    """A table's rows are parsed as they are indexed, and KEY.json as it is read."""

    def __repr__(self) -> str:
        # Saved selections are named by this. A change to the parser needs the next `MAGIC` of the indexes.
        return "Record(version 2)"

    def of_row(self, columns: dict[str, Any], images: Any, *, padded: bool) -> tuple[bytes, Any]:
        try:
            videos = _agreed(*(list(as_pages(columns.get(name)).values()) for name in _VIDEOS))
            parser = Parser(padded=padded, has_videos=bool(videos))
            conversation = parser.conversation(columns)
            videos, images = _agreed(videos, parser.videos), _agreed(list(as_pages(images).values()), parser.pictures)
            if any(isinstance(own, list) for own in videos):
                raise ValueError("its video is a list of frames; name their folder in its place")
            conversation.videos, images = len(videos), images + videos
            _check_whole(columns, len(videos))
            _check_rest(columns, images)
            return msgspec.json.encode({_PARSED: conversation}), images
        except (ValueError, TypeError, RecursionError) as error:
            return msgspec.json.encode({_FAULT: printable(str(error))}), None


RECORD = Record(*COLUMNS, extensions="json")


def conversation_of(record: Any, images: int, videos: int) -> Conversation:
    """From what `Samples.records` gives for `RECORD`."""
    if isinstance(record, dict) and _FAULT in record:
        raise ValueError(record[_FAULT])
    if isinstance(record, dict) and _PARSED in record:
        return msgspec.convert(record[_PARSED], Conversation).with_places(images, videos)
    by_column = isinstance(record, dict) and record.keys() & {"from", "role", "user"} and not record.keys() & COLUMNS
    columns = record if isinstance(record, dict) and not by_column else {COLUMNS[0]: record}
    conversation = Parser(has_videos=bool(videos)).conversation(columns)
    _check_whole(columns, videos)
    _check_rest(columns, [b""] * (images + videos))
    for count, names in ((images, Field.images().names), (videos, _VIDEOS)):
        if not count and (named := [name for name in names if not is_empty(columns.get(name))]):
            raise ValueError(f"its {named[0]!r} names a file, and the sample has no such member")
    return conversation.with_places(images, videos)


def _agreed(first: list[Any], second: list[Any]) -> list[Any]:
    """The files that a record may name in two places."""
    if first and second and all(isinstance(own, str) for own in (*first, *second)):
        names = [list(map(os.path.basename, own)) for own in (first, second)]
        if names[0] != names[1]:
            raise ValueError(f"it names {listed(names[0], 3)} in one place, and {listed(names[1], 3)} in another")
    return first or second


def _check_whole(columns: Mapping[str, Any], videos: int) -> None:
    for name in CONVENTIONS.segment_columns(columns) if videos else ():
        if not is_empty(plain(columns.get(name))):
            raise ValueError(
                f"it has the column {name!r}, and videos are shown whole; if they are cut, rename it to 'unused'"
            )


def _check_rest(columns: Mapping[str, Any], images: list[Any]) -> None:
    for name, value in columns.items():
        if name in _IGNORED or is_empty(value := plain(value)):
            continue
        if name in _NEUTRAL and (isinstance(value, np.ndarray) or value != _NEUTRAL[name]):
            cause = "which cannot be honoured"
        elif name in _RECORDINGS or any(
            str(own).lower().rpartition(".")[2] in _ENDINGS for own in _files(value, dotted=True)
        ):
            cause = "which holds a recording that cannot be read"
        elif any(_is_another_image(own, images) for own in _files(value)):
            cause = (
                "which holds pictures that would not be shown; modality_name_map can rename it to 'images' or 'videos'"
            )
        else:
            continue
        raise ValueError(f"it has the column {name!r:.40}, {cause}; to go without it, rename it to 'unused'")


def _files(value: Any, dotted: bool = False) -> Iterator[Any]:
    """What a cell holds that could be a file, or name one. With `dotted`, only names."""
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
        yield from (own for own in (value.get("path"), None if dotted else value.get("bytes")) if own)
    elif isinstance(value, list | tuple):
        for own in value:
            yield from _files(own, dotted)
    elif isinstance(value, str | os.PathLike):
        if "." in (name := os.fspath(value)) and "\n" not in name and len(name) < 500:
            yield name
    elif not dotted:
        yield value


def _is_another_image(value: Any, images: list[Any]) -> bool:
    """A name beside a held image, or beside the same name, only says where that image is from."""
    if not isinstance(value, str):
        return isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) > 2
    if not (is_image(value) or is_video(value)) or ("://" in value and images):
        return False
    return all(
        isinstance(own, str | os.PathLike) and os.path.basename(own) != os.path.basename(value) for own in images
    )
