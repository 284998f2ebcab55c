"""A source together with what is wanted of it."""

import copy
import re
from collections.abc import Collection
from typing import Self

from daliload.sources.content.extensions import FRAMES, IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, extension_of
from daliload.sources.source import Source
from daliload.sources.storage.storage import Storage
from daliload.sources.wanted import Conventions, Fields, Labelling, Names


class Request:
    """All that locating and the formats are told.

    `strict` refuses a shard that is damaged. `shown` names the fields that the recipe's views show.
    """

    def __init__(
        self,
        source: Source,
        fields: Fields,
        conventions: Conventions,
        *,
        strict: bool,
        shown: Collection[str] = (),
        labelling: Labelling = Labelling(),  # noqa: B008
    ) -> None:
        self.source, self.fields, self.conventions, self.strict = source, dict(fields), conventions, strict
        self.names = Names(fields, source.modality_name_map, conventions)
        self.images = [name for name, field in fields.items() if field.role in ("image", "map") or name in shown]
        self.videos = [name for name, field in fields.items() if VIDEO_EXTENSIONS[0] in field.extensions]
        self.needs_video = any(fields[name].required for name in self.videos)
        self.pictures = {*IMAGE_EXTENSIONS, *((*VIDEO_EXTENSIONS, FRAMES) if self.videos else ())}
        self.storage, self.labelling = Storage(source), labelling
        self.header = self.names  # A table's header is the row that has these names.
        self.own = len(fields)  # how many of the fields make a sample; a filter's come after them
        if source.classes and labelling.classes and source.classes != labelling.classes:
            raise ValueError("The source's classes are not the recipe's label_names. Give only one of the two.")
        self.classes = tuple(source.classes or labelling.classes)

    def through(self, fields: Fields) -> Self:
        """For the same samples, with other fields."""
        other = copy.copy(self)
        other.fields, other.images = dict(fields), [name for name in self.images if name in fields]
        other.names = Names(fields, self.source.modality_name_map, self.conventions)
        return other

    def of(self, source: Source) -> Self:
        """For another split of the same data."""
        other = copy.copy(self)
        other.source, other.strict = source, False
        return other

    def is_picture(self, path: str) -> bool:
        """An image; or a video, if the recipe reads those."""
        return extension_of(path).removesuffix(".gz") in self.pictures

    def is_map(self, word: str) -> bool:
        """Whether it marks depth maps, masks or the like."""
        return bool(re.fullmatch(self.conventions.maps, word, re.IGNORECASE))
