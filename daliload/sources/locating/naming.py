"""What a file's name says: whose member it is, and of what kind."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from daliload.sources.content.extensions import is_hidden
from daliload.sources.content.members import GZIPPED, Encoding

_ENCODINGS = {"json": Encoding.JSON, "jsn": Encoding.JSON, "npy": Encoding.NPY}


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
    if "." not in base or is_hidden(path):
        return None
    gzipped = base.lower().endswith(".gz") and base.count(".") > 1
    stem, _, extension = (path[:-3] if gzipped else path).rpartition(".")
    extension = extension.lower()
    return Name(stem, extension, _ENCODINGS.get(extension, Encoding.RAW) | (GZIPPED if gzipped else 0))


@dataclass(eq=False, slots=True)
class Member:
    name: Name
    path: str  # for messages
    place: Any  # whatever the format needs to find it again
    is_image: bool  # or a video, if the recipe reads those

    def called(self, key: str) -> str:
        """Its name within the sample of this key, as in KEY.depth.png."""
        rest = self.name.stem[len(key) :] if self.name.stem.startswith(key) else ""
        return f"KEY{rest}.{self.name.extension}"


@dataclass(slots=True)
class Sample:
    members: list[Member] = field(default_factory=list)
    found: dict[int, tuple[int, Member]] = field(default_factory=dict)  # field number: preference, member
    pages: dict[int, dict[str, Member]] = field(default_factory=dict)
    rivals: list[tuple[int, Member]] = field(default_factory=list)  # members that fit a field, but less well

    def offer(self, number: int, preference: int, member: Member) -> None:
        known = self.found.get(number)
        # A tie goes to the later member, as when a tar is unpacked.
        wins = known is None or preference <= known[0]
        if wins:
            self.found[number] = (preference, member)
        if known:
            self.rivals.append((number, known[1] if wins else member))
