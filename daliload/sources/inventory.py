"""The account of a source's files: each is used, known to be no data, or reported."""

from collections.abc import Iterable, Iterator

import msgspec

from daliload.base.errors import printable
from daliload.sources.content.extensions import (
    ARCHIVES,
    UNREADABLE_IMAGES,
    UNREADABLE_VIDEOS,
    extension_of,
    is_description,
    is_hidden,
    is_image,
    is_video,
)

FOLDER = "/"  # in place of an extension
UNREAD = "not read by the recipe"


class Entry(msgspec.Struct, frozen=True):
    """The files that were left out for one cause, and that have one extension."""

    cause: str
    extension: str
    count: int
    example: str
    data: bool  # whether they look like data, and so deserve a warning
    fix: str = ""
    lost: bool = False  # whether they would be samples, and so count against max_error_rate

    def __str__(self) -> str:
        kind = {FOLDER: "folder", "": "extensionless file"}.get(self.extension, f".{self.extension} file")
        return f"{self.count:,} {kind}{'' if self.count == 1 else 's'} ({self.cause})"

    @property
    def explained(self) -> str:
        return f"{self}, such as {self.example}. {self.fix}".strip()


class LeftOut:
    """Counts what is left out, by cause and extension."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: dict[tuple[str, str, bool, bool], Entry] = {}
        self.merge(entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(sorted(self._entries.values(), key=lambda entry: (not entry.data, -entry.count)))

    def merge(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            known = self._entries.get(kind := (entry.cause, entry.extension, entry.data, entry.lost))
            self._entries[kind] = msgspec.structs.replace(known, count=known.count + entry.count) if known else entry

    def add(
        self, path: str, cause: str, fix: str = "", *, data: bool = True, lost: bool = False, folder: bool = False
    ) -> None:
        extension = FOLDER if folder else printable(extension_of(path))
        self.merge([Entry(cause, extension, 1, printable(path), data, fix, lost)])

    def add_stray(
        self, path: str, cause: str, fix: str = "", *, data: bool = True, lost: bool = True, hidden: bool = False
    ) -> None:
        """For a file that has no use. Its name may give a better cause. Unless `lost`, it could be no sample."""
        extension = extension_of(path)
        name = path.rpartition("/")[2]
        if is_hidden(name) and is_image(name) and not name.startswith("._"):
            self.add(path, "hidden", "Rename those that are samples.", lost=lost)
        elif hidden or is_hidden(path):
            self.add(path, "hidden", data=False)
        elif is_description(path):
            self.add(path, "no data", data=False)
        elif extension in ARCHIVES:
            self.add(path, "an archive", f"Unpack it, as with `{ARCHIVES[extension]}`.", lost=lost)
        elif extension in UNREADABLE_IMAGES:
            self.add(path, f"{UNREADABLE_IMAGES[extension]} cannot be read", "Convert them to JPEG or PNG.", lost=lost)
        elif extension in UNREADABLE_VIDEOS:
            self.add(path, "a kind of video that cannot be read", "Convert them to MP4.", lost=lost)
        elif is_video(path):
            self.add(path, cause, fix or "A recipe for video reads those, such as video_classification.", data=data)
        elif not extension:
            self.add(path, "no extension", "Name each file after its type, as in KEY.jpg.", lost=lost)
        else:
            self.add(path, cause, fix, data=data)
