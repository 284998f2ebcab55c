"""A source together with what is wanted of it."""

import copy
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from daliload.sources import kinds
from daliload.sources.content.extensions import IMAGE_EXTENSIONS, extension_of
from daliload.sources.kinds import Kind
from daliload.sources.names import Names
from daliload.sources.source import Source
from daliload.sources.storage.storage import Storage
from daliload.sources.wanted import Conventions, Fields, Labelling, Unasked

SEGMENT = "the start of its segment", "the end of its segment"  # two fields, beside the recipe's


@dataclass(frozen=True)
class Copying:
    """How a source is opened for a copy, where no recipe says what its folders are."""

    by_modality: bool = False  # Its folders are modalities, whatever they look like.
    needs_labels: bool = False  # Otherwise labels that cannot be numbered are left to the copy's loader.
    any_kind: bool = False  # Whatever it declares itself to be is taken, such as episodes.


def _of_segments(source: Source, fields: Fields, copies: Copying | None) -> Fields:
    if not source.segment:
        return {}
    if copies:
        raise ValueError("A copy keeps whole videos and all columns. Give `segment` to the loader of the copy.")
    if not any(field.kind.in_frames and field.kind.timed and field.kind.leads for field in fields.values()):
        raise ValueError("segment acts only with a recipe that reads one video of each sample. Leave it out.")
    return {
        field: Unasked((column.lower(),), required=True) for field, column in zip(SEGMENT, source.segment, strict=True)
    }


class Request:
    """All that locating and the formats are told.

    Args:
        strict: Refuse a shard that is damaged.
        shown: The fields that the recipe's views show.
        copies: Every member and column is wanted, beside the fields. A field that no sample has is then not missed.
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
        copies: Copying | None = None,
    ) -> None:
        if source.classes and labelling.classes and source.classes != labelling.classes:
            raise ValueError("The source's classes are not the recipe's label_names. Give only one of the two.")
        self.source = source
        self.storage = Storage(source)
        self.conventions = conventions
        self.strict = strict
        self.labelling = labelling
        self.copies = copies
        self.classes = tuple(source.classes or labelling.classes)
        fields = {**fields, **_of_segments(source, fields, copies)}
        self.take(fields, shown)

        # These stay the recipe's when a filter reads the same samples through fields of its own.
        self.header = self.names  # A table's header is the row that has these names.
        self.field_count = len(fields)
        leading = [self.names.fields[number] for number in self.names.leading]
        self.lead = next((field.kind for field in leading if field.required), kinds.IMAGE)  # what a sample is of
        self.media = {*IMAGE_EXTENSIONS, *(extension for field in leading for extension in field.kind.extensions)}
        self.tuple_names = self._tuple_names()

    def _tuple_names(self) -> list[str]:
        """What the values of an item are that does not name them: an image, and then its label or caption."""
        others = [field.spellings[0] for field in self.names.fields if not field.kind.leads and field.kind != kinds.KEY]
        if self.names.leading:
            return [self.lead.names[0], *(others or ["label"])]
        return others or ["text", "label"]

    def take(self, fields: Fields, shown: Collection[str]) -> None:
        self.shown = frozenset(shown)
        self.fields = dict(fields)
        self.names = Names(fields, self.source.modality_name_map, self.conventions, shown)
        self.kinds: dict[str, Kind] = {name: field.kind for name, field in zip(fields, self.names.fields, strict=True)}
        self.file_fields = [name for name, kind in self.kinds.items() if kind.is_file]

    def through(self, fields: Fields) -> Self:
        """For the same samples, with other fields."""
        other = copy.copy(self)
        other.take(fields, [name for name in self.shown if fields.get(name) is self.fields[name]])
        return other

    def of(self, source: Source) -> Self:
        """For another split of the same data."""
        other = copy.copy(self)
        other.source = source
        other.strict = False
        return other

    def reads(self, kind: Kind) -> bool:
        return kind in self.kinds.values()

    def is_medium(self, path: str) -> bool:
        """Whether a file is an image, or of another kind that leads the recipe's samples."""
        return extension_of(path).removesuffix(".gz") in self.media

    def is_map(self, word: str) -> bool:
        """Whether a word marks depth maps, masks or the like."""
        return bool(re.fullmatch(self.conventions.maps, word, re.IGNORECASE))
