"""What a source has been found to be. Locating decides it once, and the formats only read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from daliload.base.errors import listed, printable
from daliload.sources.inventory import Entry
from daliload.sources.storage.storage import File

# Loose files, a table's rows that name them, and Python's objects are formats too.
DESCRIPTIONS = {
    "webdataset": "WebDataset tars",
    "tfrecord": "TFRecord files",
    "table": "tables",
    "folders": "loose files",
    "paired": "images with annotations in files of their own",
    "datasets": "a Hugging Face data set",
    "objects": "a Python data set",
}
_MAPPINGS = ("splits", "fields")


class Shard(NamedTuple):
    files: tuple[File, ...]  # one for each per-modality folder
    folders: tuple[str, ...] = ()  # their names; empty if the shard is one file that no bracket names
    samples: int | None = None  # as it is declared
    changed: str = ""  # how its size differs from the declared one


class Root(NamedTuple):
    """A tree of loose files, or one for each modality."""

    folders: tuple[str, ...]
    paths: tuple[str, ...]


class Pairing(NamedTuple):
    """How the file that annotates an image is named."""

    images: str  # the folder on the image's path that is replaced
    annotations: str  # by this one
    ending: str = ""  # of an image's name before its extension, which is replaced
    endings: tuple[str, ...] = (".png",)  # by the first of these that exists
    keypoints: bool = False  # whether a line of YOLO's has those after its box

    @property
    def is_yolo(self) -> bool:
        return self.endings == (".txt",)


@dataclass(frozen=True)
class Layout:
    """How a source is read. Print it to see that, as `daliload check` does.

    Attributes:
        source: Its file or folder.
        format: "webdataset", "tfrecord", "table", "folders" or "paired"; or "datasets" or "objects" for one in Python.
        split: The one that is read, if the source has any.
        splits: The files or folders of each split that lies beside it. One inside a file or a column has none.
        fields: The stored column or member of each of the recipe's fields; None for an optional one that is absent.
        classes: The name of each label.
        samples: How many it holds, before any filter.
        left_out: What is not read, by cause. Shards whose counts are declared add theirs when they are first read.
    """

    source: str
    format: str
    split: str | None = None
    splits: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    fields: Mapping[str, str | None] = field(default_factory=dict)
    classes: tuple[str, ...] = field(default=(), repr=False)
    samples: int = 0
    left_out: tuple[Entry, ...] = field(default=(), repr=False)
    shards: tuple[Shard, ...] = field(default=(), repr=False)
    roots: tuple[Root, ...] = field(default=(), repr=False)
    only: frozenset[str] = field(default=frozenset(), repr=False)  # of the roots' images, if a pattern picks some
    described: tuple[str, ...] = field(default=(), repr=False)  # folders of files that the shards' rows name
    pairing: Pairing | None = field(default=None, repr=False)
    places: tuple[str, ...] = field(default=(), repr=False)  # of paired images: their folders, or lists of them
    order: str = field(default="", repr=False)  # a digest of the keys, if manifests declare it
    beside: bool = field(default=False, repr=False)  # whether the other splits lie beside the source, and not in it

    def __post_init__(self) -> None:
        for name in _MAPPINGS:
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: dict(getattr(self, name)) for name in _MAPPINGS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def headline(self) -> str:
        """Its first line."""
        folders = (self.roots or self.shards)[0].folders
        kind = DESCRIPTIONS[self.format] + (f" for each of {', '.join(folders)}" if folders else "")
        split = f", split {self.split}" if self.split else ""
        shards = f"{len(self.shards):,} shard{'' if len(self.shards) == 1 else 's'}"
        return f"{self.source}: {kind}{split}; {self.samples:,} samples in {shards}"

    @property
    def summary(self) -> str:
        """In one line, for the log."""
        return printable(f"{self.headline}. Left out: {listed(self.left_out, 8) or 'nothing'}.")

    def __str__(self) -> str:
        fields = (f"{name} from {stored}" for name, stored in self.fields.items() if stored)
        lines = [self.headline, f"Fields: {listed(fields, 40)}"]
        lines += [f"Splits: {listed(self.splits)}"] if self.splits else []
        lines += [f"Classes: {listed(self.classes)}"] if self.classes else []
        return "\n".join(map(printable, [*lines, *(f"Left out: {entry.explained}" for entry in self.left_out)]))
