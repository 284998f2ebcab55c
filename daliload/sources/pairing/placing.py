"""Which fields a file may serve, going by its name: `KEY.name.ext` first, then its folder, then its extension."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from daliload.sources import kinds
from daliload.sources.content.extensions import TABLE_EXTENSIONS
from daliload.sources.names import Match, Names

BY_NAME, BY_FOLDER, BY_EXTENSION, BORROWED, BORROWED_MAP = range(0, 5000, 1000)  # added to a match's preference


class Placement(NamedTuple):
    """Where the files of one extension and inner name go. At most one of the lists has entries."""

    is_named: bool  # whether the inner name says what the file is, and so is no part of its key
    offers: Sequence[Match] = ()  # the fields that may read it
    paged: Sequence[int] = ()  # the fields that it is a page of
    listed: Sequence[int] = ()  # the fields whose list it is an item of


class Placer:
    """For the files of one folder or tar.

    Args:
        modalities: The per-modality folders that the source reads, if any.
        by_folder: The fields that this folder is named after.
    """

    def __init__(self, names: Names, modalities: Sequence[str], by_folder: Sequence[Match]) -> None:
        self._names = names
        self._is_modality = bool(modalities)
        self._by_folder = list(by_folder)
        self._never_images = names.of_kind(*kinds.NEVER_IMAGES)
        # Without this, a key absent from rgb/ would take depth/KEY.png as its image.
        self._claimed = {match.field for folder in modalities for match in names.matches(folder, aliases=True)}

    def place(self, extension: str, inner: str, is_medium: bool) -> Placement:
        by_extension = self._names.matches(extension)
        by_name = self._names.matches(inner, extensions=False) if inner else []
        by_folder = self._by_folder
        if is_medium:
            by_name = _without(by_name, self._never_images)
            by_folder = _without(by_folder, self._never_images)
        elif extension in TABLE_EXTENSIONS and not self._is_modality:
            by_folder = []

        lists = self._lists_among(by_extension, by_folder)
        by_name = _without(by_name, self._names.lists)
        by_folder = _without(by_folder, self._names.lists)
        by_extension = _without(by_extension, self._names.lists)
        paged = [match.field for match in by_extension if self._names.fields[match.field].parts]

        if by_name:
            return Placement(True, offers=[Match(field, BY_NAME + preference) for field, preference in by_name])
        if lists and not (self._is_modality and by_folder):
            return Placement(False, listed=lists)
        if paged and inner:
            return Placement(True, paged=paged)
        if by_folder:
            return Placement(False, offers=[self._in_its_folder(match, extension) for match in by_folder])
        free = _without(by_extension, {*self._claimed, *paged})
        return Placement(False, offers=[Match(field, BY_EXTENSION + preference) for field, preference in free])

    def _lists_among(self, by_extension: Sequence[Match], by_folder: Sequence[Match]) -> list[int]:
        """The lists that take files of this extension, unless another folder is theirs."""
        elsewhere = self._claimed - {match.field for match in by_folder}
        return [field for field, _ in by_extension if field in self._names.lists and field not in elsewhere]

    def _in_its_folder(self, match: Match, extension: str) -> Match:
        """Of KEY.jpg and KEY.json in rgb/, the one with a fitting extension is the image."""
        field = self._names.fields[match.field]
        misfit = 0 if extension in (field.extensions or field.kind.extensions) else 1
        return Match(match.field, BY_FOLDER + 2 * match.preference + misfit)


def _without(matches: Sequence[Match], fields: Collection[int]) -> list[Match]:
    return [match for match in matches if match.field not in fields]
