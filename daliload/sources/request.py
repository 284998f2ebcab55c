"""A source together with what is wanted of it."""

from typing import TYPE_CHECKING

from daliload.sources.storage.storage import Storage
from daliload.sources.wanted import Conventions, Fields, Names

if TYPE_CHECKING:
    from daliload.sources.source import Source


class Request:
    """All that locating and the formats are told. `strict` refuses a shard that is damaged."""

    def __init__(self, source: "Source", fields: Fields, conventions: Conventions, *, strict: bool) -> None:
        self.source, self.fields, self.conventions, self.strict = source, dict(fields), conventions, strict
        self.names = Names(fields, source.modality_name_map)
        self.storage = Storage(source)
