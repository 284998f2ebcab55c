"""Opens a source as the format that it has."""

from daliload.sources.formats import FORMATS
from daliload.sources.formats.dataset import Dataset
from daliload.sources.locating.discovery import discover
from daliload.sources.request import Request
from daliload.sources.source import Source
from daliload.sources.wanted import Conventions, Fields


def open_dataset(source: Source, fields: Fields, conventions: Conventions, *, strict: bool) -> Dataset:
    """Find the shards, without reading any. `strict` refuses a shard that is cut off."""
    request = Request(source, fields, conventions, strict=strict)
    own = next((format for format in FORMATS if format.takes(source.path)), None)
    format, found = (own, own.locate(request)) if own else discover(request, FORMATS)
    if source.max_samples and not found.roots:
        raise ValueError(
            "max_samples is for folders of loose files. With shards, narrow the pattern or set epoch_size."
        )
    return format(request, found)
