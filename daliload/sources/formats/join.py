"""Group members into samples by key, across the per-modality folders of a shard."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.wanted import Names

_Place = TypeVar("_Place")
_ENCODINGS = {"json": Encoding.JSON, "jsn": Encoding.JSON, "npy": Encoding.NPY}
PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|changelog)\b", re.IGNORECASE)
_PAPERWORK_EXTENSIONS = ("txt", "md", "rst")
_BY_NAME, _BY_FOLDER, _BY_EXTENSION, _BORROWED = range(0, 4000, 1000)


class Name(NamedTuple):
    """`folder/stem.extension[.gz]`, taken apart."""

    stem: str  # with its folders
    extension: str
    encoding: int

    @property
    def inner(self) -> str:
        """The `name` of `KEY.name.ext`, or ''."""
        _, dot, last = self.stem.rpartition(".")
        return last if dot and "/" not in last else ""


def split_name(path: str) -> Name | None:
    """None for what is never a sample's member: hidden files, an archiver's droppings, names without extension."""
    while path.startswith(("./", "/")):
        path = path.partition("/")[2]
    base = path.rpartition("/")[2]
    if "." not in base or base.startswith(".") or "__MACOSX/" in path or base.lower() in ("thumbs.db", "desktop.ini"):
        return None
    gzipped = base.lower().endswith(".gz") and base.count(".") > 1
    stem, _, extension = (path[:-3] if gzipped else path).rpartition(".")
    extension = extension.lower()
    return Name(stem, extension, _ENCODINGS.get(extension, Encoding.RAW) | (GZIPPED if gzipped else 0))


@dataclass
class Sample(Generic[_Place]):
    members: int = 0
    paperwork: bool = True
    found: dict[int, tuple[int, _Place]] = field(default_factory=dict)  # field number: preference, place
    pages: dict[int, dict[str, _Place]] = field(default_factory=dict)
    rivals: list[tuple[int, _Place]] = field(default_factory=list)  # members that fit a field, but less well

    def offer(self, number: int, preference: int, place: _Place) -> None:
        known = self.found.get(number)
        # A tie goes to the later member, as when a tar is unpacked.
        wins = known is None or preference <= known[0]
        if wins:
            self.found[number] = (preference, place)
        if known:
            self.rivals.append((number, known[1] if wins else place))


class Join(Generic[_Place]):
    """Collects the members of one shard. A place is whatever the caller needs to find a member again."""

    def __init__(self, names: Names, folders: Sequence[str]) -> None:
        """`folders` are the per-modality folders that were asked for by name, if any."""
        self._names = names
        self._bracketed = bool(folders)
        # Without this, a key absent from rgb/ would take depth/KEY.png as its image.
        self._claimed = {number for folder in folders for number, _ in names.matches(folder)}
        self._samples: dict[str, Sample[_Place]] = {}
        self._matches = cache(names.matches)
        self.stored: Counter[str] = Counter()
        self.repeated: list[str] = []

    def add(self, folder: str, members: Iterable[tuple[Name, _Place]]) -> None:
        members = list(members)
        distinct = {name for name, _ in members}
        if len(distinct) < len(members):
            counts = Counter(name for name, _ in members)
            self.repeated += [f"{name.stem}.{name.extension}" for name, count in counts.items() if count > 1]
        one_modality = self._bracketed or len({name.stem for name in distinct}) == len(distinct)
        by_folder = self._matches(folder, extensions=self._bracketed) if one_modality else []
        for name, place in members:
            self._place(name, place, folder, by_folder)

    def _place(self, name: Name, place: _Place, folder: str, by_folder: list[tuple[int, int]]) -> None:
        fields, inner = self._names.fields, name.inner
        by_extension = self._matches(name.extension)
        by_name = self._matches(inner, extensions=False) if inner else []
        paged = [number for number, _ in by_extension if fields[number].parts] if inner else []
        key = name.stem[: -len(inner) - 1] if by_name or paged else name.stem
        sample = self._samples.get(key) or self._samples.setdefault(key, Sample())
        sample.members += 1
        sample.paperwork &= name.extension in _PAPERWORK_EXTENSIONS
        self.stored[inner if inner[:1].isalpha() else folder if self._bracketed else name.extension] += 1
        if by_name:
            for number, preference in by_name:
                sample.offer(number, _BY_NAME + preference, place)
        elif paged:
            for number in paged:
                sample.pages.setdefault(number, {})[inner] = place
        elif by_folder:
            for number, preference in by_folder:
                # Of KEY.jpg and KEY.json in rgb/, the one with a fitting extension is the image.
                fitting = name.extension in fields[number].extensions
                sample.offer(number, _BY_FOLDER + 2 * preference + (0 if fitting else 1), place)
        else:
            for number, preference in by_extension:
                if number not in self._claimed and not fields[number].parts:
                    sample.offer(number, _BY_EXTENSION + preference, place)

    def samples(self) -> dict[str, Sample[_Place]]:
        """The samples that have any wanted field, in order of first appearance."""
        kept = {}
        for key, sample in self._samples.items():
            if sample.paperwork and PAPERWORK.match(key.rpartition("/")[2]):
                continue
            owner = self._owner(key)
            # KEY.depth.png is a member of KEY, while `Track 2.0.jpg` with `Track 2.0.cls` is a sample.
            if owner and (not self.complete(sample) or sample.members == 1 < owner.members):
                for number, (preference, place) in sample.found.items():
                    if number not in owner.found:
                        owner.offer(number, _BORROWED + preference, place)
            else:
                kept[key] = sample
        return {key: sample for key, sample in kept.items() if sample.found or sample.pages}

    def complete(self, sample: Sample[_Place]) -> bool:
        fields = enumerate(self._names.fields)
        return all(number in sample.found or number in sample.pages for number, wanted in fields if wanted.required)

    def _owner(self, key: str) -> Sample[_Place] | None:
        while "." in key.rpartition("/")[2]:
            key = key.rpartition(".")[0]
            if key in self._samples:
                return self._samples[key]
        return None
