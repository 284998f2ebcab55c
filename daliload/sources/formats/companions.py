"""Which files belong to another's sample: `1.depth.png` to `1.jpg`, but not `cat.1.jpg` to `cat.jpg`."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from daliload.sources.request import Request

if TYPE_CHECKING:
    from daliload.sources.formats.join import Sample


class Companions:
    """Judges the keys of one shard. In class folders each image is a sample, unless most have the same companion."""

    def __init__(
        self,
        request: Request,
        samples: Mapping[str, "Sample"],
        complete: Callable[["Sample"], bool],
        *,
        class_folders: bool,
    ) -> None:
        self._samples, self._complete, self._class_folders = samples, complete, class_folders
        self._declared, self._own = request.source.companions, request.names.own
        self._lists = set(request.names.lists)
        self._map = re.compile(rf"(.*)([._-])(?:{request.conventions.maps})", re.IGNORECASE)
        self._photo = re.compile(rf"(.*)[._-](?:{request.conventions.photos})", re.IGNORECASE)
        self._photos: dict[str, str] | None = None
        self.warnings: list[str] = []

    def owners(self) -> dict[str, str]:
        """For each key that is no sample of its own, the key of the sample that it belongs to."""
        candidates = {key: found for key in self._samples if (found := self._candidate(key))}
        endings = Counter(ending for _, ending in candidates.values())
        bases = sum(
            bool(sample.found or sample.pages) and key not in candidates for key, sample in self._samples.items()
        )
        numbered = sum(ending[1:2].isdigit() for ending in endings)
        # cat.1.jpg to cat.999.jpg are a series, even if every class has one.
        common = {
            ending
            for ending, count in endings.items()
            if 2 * count > bases and (not ending[1:2].isdigit() or count > numbered)
        }
        owners, doubtful = {}, []
        for key, (owner, ending) in candidates.items():
            if self._belongs(self._samples[key], self._samples[owner], ending, ending in common):
                owners[key] = owner
            elif self._declared is None and self._map.fullmatch(key) and len(self._samples[key].members) == 1:
                doubtful.append((self._samples[key].members[0].path, ending))
        if doubtful:
            self.warnings.append(
                f"{len(doubtful):,} images such as {doubtful[0][0]} are named like maps of another, and are taken as "
                f"samples. If they are none, pass Source(..., companions=[{doubtful[0][1]!r}]); else companions=[]."
            )
        for key in owners:
            while owners[key] in owners:
                owners[key] = owners[owners[key]]
        return owners

    def _candidate(self, key: str) -> tuple[str, str] | None:
        """The key that this one extends, and the rest of its first member's name."""
        first, short = self._samples[key].members[0], key
        for ending in self._declared or ():
            rest = len(ending) - len(first.name.extension) - 1
            if rest > 0 and first.path.lower().endswith(ending.lower()) and (owner := self._owner(key[:-rest], key)):
                return owner, ending.lower()
        while "." in short.rpartition("/")[2]:
            short = short.rpartition(".")[0]
            if short in self._samples:
                return short, f"{key[len(short) :]}.{first.name.extension}".lower()
        # A packed set may have keys that end in _depth, so in a tar only a dot counts.
        named = self._map.fullmatch(key) if first.is_image and key[-1:].isalpha() else None
        if named and (self._class_folders or named[2] == ".") and (owner := self._owner(named[1], key)):
            return owner, f"{key[len(named[1]) :]}.{first.name.extension}".lower()
        return None

    def _owner(self, short: str, key: str) -> str | None:
        """The sample `1`, or else `1_rgb`."""
        if short in self._samples:
            return short
        if self._photos is None:
            self._photos = {found[1]: key for key in self._samples if (found := self._photo.fullmatch(key))}
        return None if self._photos.get(short) == key else self._photos.get(short)

    def _belongs(self, sample: "Sample", owner: "Sample", ending: str, common: bool) -> bool:
        dotted = ending.startswith(".")
        if dotted and not self._complete(sample):
            return True
        if sum(number < self._own for number in (*sample.found, *(self._lists & sample.pages.keys()))) > 1:
            return False  # `Track 2.0.jpg` with `Track 2.0.cls`
        if self._declared is not None:
            return ending in map(str.lower, self._declared)
        if common:
            return True
        if self._class_folders or not dotted or len(sample.members) > 1:
            return False
        return ending[1:2].isalpha() or len(owner.members) > 1
