"""A source together with what is wanted of it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from daliload.sources.storage.storage import Storage
from daliload.sources.wanted import Conventions, Fields, Names

if TYPE_CHECKING:
    from daliload.sources.source import Source


class Request:
    """All that locating and the formats are told.

    `strict` refuses a shard that is damaged. `shown` names the fields that the recipe's views show.
    """

    def __init__(
        self, source: "Source", fields: Fields, conventions: Conventions, *, strict: bool, shown: Collection[str] = ()
    ) -> None:
        self.source, self.fields, self.conventions, self.strict = source, dict(fields), conventions, strict
        self.names = Names(fields, source.modality_name_map, conventions.aliases)
        self.images = [name for name, field in fields.items() if field.role == "image" or name in shown]
        self.storage = Storage(source)
