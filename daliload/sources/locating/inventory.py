"""The account of a source's files: each is used, known to be no data, or reported."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from daliload.base.errors import listed, printable
from daliload.sources.content.extensions import (
    ARCHIVES,
    UNREADABLE_IMAGES,
    extension_of,
    is_description,
    is_hidden,
    is_image,
)

FOLDER = "/"  # in place of an extension
UNREAD = "not read by the recipe"


class Entry(msgspec.Struct):
    """The files that were left out for one cause, and that have one extension."""

    cause: str
    extension: str
    count: int
    example: str
    data: bool  # whether they look like data, and so deserve a warning
    fix: str = ""

    def __str__(self) -> str:
        kind = {FOLDER: "folder", "": "extensionless file"}.get(self.extension, f".{self.extension} file")
        return f"{self.count:,} {kind}{'' if self.count == 1 else 's'} ({self.cause})"

    @property
    def explained(self) -> str:
        return f"{self}, such as {self.example}. {self.fix}".strip()


class LeftOut:
    """Counts what is left out, by cause and extension."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: dict[tuple[str, str, bool], Entry] = {}
        self.merge(entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(sorted(self._entries.values(), key=lambda entry: (not entry.data, -entry.count)))

    def merge(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if known := self._entries.get((entry.cause, entry.extension, entry.data)):
                known.count += entry.count
            else:
                self._entries[entry.cause, entry.extension, entry.data] = msgspec.structs.replace(entry)

    def add(self, path: str, cause: str, fix: str = "", *, data: bool = True, folder: bool = False) -> None:
        extension = FOLDER if folder else printable(extension_of(path))
        self.merge([Entry(cause, extension, 1, printable(path), data, fix)])

    def add_stray(self, path: str, cause: str, fix: str = "", *, data: bool = True) -> None:
        """For a file that has no use. Its name may give a better cause than the caller's."""
        extension, name = extension_of(path), path.rpartition("/")[2]
        if is_hidden(path):
            photo = is_image(name) and not name.startswith("._") and "__MACOSX" not in path
            self.add(path, "hidden", "Rename those that are samples." if photo else "", data=photo)
        elif is_description(path):
            self.add(path, "no data", data=False)
        elif extension in ARCHIVES:
            in_place = ", or name it as the source" if extension in ("tar", "tgz", "tar.gz") else ""
            self.add(path, "an archive", f"Unpack it, as with `{ARCHIVES[extension]}`{in_place}.")
        elif extension in UNREADABLE_IMAGES:
            self.add(path, f"{UNREADABLE_IMAGES[extension]} cannot be read", "Convert them to JPEG or PNG.")
        else:
            self.add(path, cause, fix, data=data)


@dataclass
class Inventory:
    source: str
    layout: str
    split: str | None
    shards: int
    samples: int
    files: int  # those that samples are read from: loose files, members of tars, or tables
    unseen_shards: int  # whose counts are declared, and whose content is accounted for when they are first read
    left_out: list[Entry] = field(default_factory=list)

    @property
    def headline(self) -> str:
        split = f", split {self.split}" if self.split else ""
        unseen = f" ({self.unseen_shards:,} not yet looked into)" if self.unseen_shards else ""
        shards = f"{self.shards:,} shard{'' if self.shards == 1 else 's'}"
        return printable(f"{self.source}: {self.layout}{split}; {self.samples:,} samples in {shards}{unseen}")

    def __str__(self) -> str:
        return f"{self.headline}. Left out: {listed(self.left_out, 8) or 'nothing'}."
