"""Files as the members of samples. Whatever pairs files does so by the stems that are found here."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from daliload.sources.content.extensions import is_hidden
from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.inventory import LeftOut

_ENCODINGS = {"json": Encoding.JSON, "jsn": Encoding.JSON, "npy": Encoding.NPY}
_REPEATED = "Only the last of each name is read. Give each sample its own key."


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

    @property
    def ending(self) -> str:
        """The extension, with its `.gz`."""
        return f"{self.extension}.gz" if self.encoding & GZIPPED else self.extension

    @property
    def is_json(self) -> bool:
        return self.encoding & ~GZIPPED == Encoding.JSON


def split_name(path: str) -> Name | None:
    """None for what is never a sample's member: hidden files, an archiver's droppings, names without extension."""
    while path.startswith(("./", "/")):
        path = path.partition("/")[2]
    base = path.rpartition("/")[2]
    if "." not in base or is_hidden(path):
        return None
    packing = 0
    if base.lower().endswith(".gz") and base.count(".") > 1:
        path = path[: -len(".gz")]
        packing = GZIPPED
    stem, _, extension = path.rpartition(".")
    extension = extension.lower()
    return Name(stem, extension, _ENCODINGS.get(extension, Encoding.RAW) | packing)


def before_dots(stem: str) -> str:
    """A key as WebDataset has it, which ends at the first dot of the last name."""
    folder, slash, name = stem.rpartition("/")
    return folder + slash + name.partition(".")[0]


@dataclass(eq=False, slots=True)
class Member:
    name: Name
    path: str  # for messages
    place: Any  # whatever the format needs to find it again
    is_medium: bool  # an image, or of another kind that leads the recipe's samples
    folder: str = ""  # the per-modality folder that it lies in, if it does

    def called(self, key: str) -> str:
        """Its name within the sample of this key, as in KEY.depth.png."""
        rest = self.name.stem[len(key) :] if self.name.stem.startswith(key) else ""
        return f"KEY{rest}.{self.name.extension}"


def as_members(files: Iterable[tuple[str, str, Any]], media: Collection[str], left_out: LeftOut) -> list[Member]:
    """Each file comes with its path in its folder or tar, its path for messages, and its place."""
    members: dict[Name, Member] = {}
    for inside, path, place in files:
        name = split_name(inside)
        if name is None:
            left_out.add_stray(path, "no extension", hidden=is_hidden(inside.lstrip("/")))
            continue
        if name in members:
            left_out.add(members[name].path, "its name is repeated", _REPEATED, lost=True)
        members[name] = Member(name, path, place, name.extension in media)
    return list(members.values())


def by_stem(members: Iterable[Member]) -> dict[str, list[Member]]:
    """The files that differ in nothing but their extension, or their modality's folder."""
    groups = defaultdict(list)
    for member in members:
        groups[member.name.stem].append(member)
    return dict(groups)


class Choice(NamedTuple):
    preference: int  # The lowest wins.
    member: Member


@dataclass(slots=True)
class Sample:
    """Its files, and by each field's number the one that it reads."""

    members: list[Member] = field(default_factory=list)
    chosen: dict[int, Choice] = field(default_factory=dict)
    pages: dict[int, dict[str, Member]] = field(default_factory=dict)
    rivals: list[tuple[int, Member]] = field(default_factory=list)  # members that fit a field, but less well

    @property
    def fields(self) -> set[int]:
        """The numbers of those that it has."""
        return self.chosen.keys() | self.pages.keys()

    def offer(self, number: int, preference: int, member: Member) -> None:
        """A tie goes to the later member, as when a tar is unpacked."""
        known = self.chosen.get(number)
        if known and known.preference < preference:
            self.rivals.append((number, member))
            return
        self.chosen[number] = Choice(preference, member)
        if known:
            self.rivals.append((number, known.member))
