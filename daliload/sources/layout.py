"""What a source has been found to be. Locating decides it once, and the formats only read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from daliload.base.errors import listed, printable
from daliload.sources.inventory import Entry
from daliload.sources.storage.storage import File

_MAPPINGS = ("splits", "fields")


class Described:
    """What a format says of itself, so that a source can be located before anything of it is read."""

    name: ClassVar[str]  # as `Layout.format` has it
    description: ClassVar[str]  # for people
    settings: ClassVar[tuple[str, ...]] = ()  # which of `SETTINGS` act on it
    extensions: ClassVar[tuple[str, ...]] = ()  # of its shards, as patterns
    # Patterns for how the names of its shards end. In a folder that has several kinds, the earlier one is the data.
    endings: ClassVar[tuple[str, ...]] = ()
    named_endings: ClassVar[tuple[str, ...]] = ()  # those of files that are shards only if the source names them
    can_be_asked_for: ClassVar[bool] = False  # whether `Source.format` takes its name
    is_loose: ClassVar[bool] = False  # whether it reads the files of any folder that has no shards
    is_archive: ClassVar[bool] = False  # whether its shards hold files
    is_table: ClassVar[bool] = False  # whether its files may only describe the images beside them

    @classmethod
    def recognise(cls, tree: Any) -> "Layout | None":
        """For a format that is known by more than its files' names: the layout, if `tree.request` names such data."""
        return None

    @classmethod
    def specialise(cls, layout: "Layout", tree: Any) -> "Layout | None":
        """For a format that is stored in another's shards: the layout, if a file beside those declares this one."""
        return None

    @classmethod
    def takes_unknown(cls, request: Any, url: str) -> bool:
        """Whether it reads a file of the source whose name fits no format."""
        return False

    @classmethod
    def is_declared_by(cls, manifest: Any) -> bool:
        """Whether one of our manifests says that its shards have this format."""
        return False


SETTINGS = ("config", "max_samples", "companions", "image_root", "samples_per_shard")  # that only some formats take


class Shard(NamedTuple):
    files: tuple[File, ...]  # one for each per-modality folder
    folders: tuple[str, ...] = ()  # their names; empty if the shard is one file that no bracket names
    samples: int | None = None  # as it is declared
    changed: str = ""  # how its size differs from the declared one
    part: str = ""  # which part of its files it is, with a digest of what is declared of that

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.files, self.folders, self.part) if self.part else (self.files, self.folders)


class Root(NamedTuple):
    """A file or a folder, or one for each modality."""

    folders: tuple[str, ...]  # the names of the modalities, if it has several
    paths: tuple[str, ...]

    @classmethod
    def at(cls, path: str) -> "Root":
        return cls((), (path,))


@dataclass(frozen=True)
class Layout:
    """How a source is read. Print it to see that, as `daliload check` does.

    Attributes:
        source: Its file or folder.
        split: The one that is read, if the source has any.
        splits: The files or folders of each split that lies beside it. One inside a file or a column has none.
        fields: The stored column or member of each of the recipe's fields; None for an optional one that is absent.
        classes: The name of each label.
        samples: How many it holds, before any filter.
        left_out: What is not read, by cause. Shards whose counts are declared add theirs when they are first read.
    """

    source: str
    reader: type[Described] = field(repr=False)
    split: str | None = None
    splits: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    fields: Mapping[str, str | None] = field(default_factory=dict)
    classes: tuple[str, ...] = field(default=(), repr=False)
    samples: int = 0
    left_out: tuple[Entry, ...] = field(default=(), repr=False)
    shards: tuple[Shard, ...] = field(default=(), repr=False)
    roots: tuple[Root, ...] = field(default=(), repr=False)  # trees of loose files
    only: frozenset[str] = field(default=frozenset(), repr=False)  # of the roots' images, if a pattern picks some
    described: tuple[str, ...] = field(default=(), repr=False)  # folders of files that the shards' rows name
    details: Any = field(default=None, repr=False)  # what a format's `recognise` has found for its own use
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
    def format(self) -> str:
        """Such as "webdataset", "tfrecord", "table", "folders", "paired", "rlds", "lerobot" or "objects"."""
        return self.reader.name

    @property
    def modalities(self) -> tuple[str, ...]:
        """The names of its per-modality folders, if it has such."""
        return (self.roots or self.shards)[0].folders

    @property
    def headline(self) -> str:
        """Its first line."""
        stored_as = self.reader.description
        if self.modalities:
            stored_as += f" for each of {', '.join(self.modalities)}"
        if self.split:
            stored_as += f", split {self.split}"
        shards = "1 shard" if len(self.shards) == 1 else f"{len(self.shards):,} shards"
        return f"{self.source}: {stored_as}; {self.samples:,} samples in {shards}"

    @property
    def summary(self) -> str:
        """In one line, for the log."""
        return printable(f"{self.headline}. Left out: {listed(self.left_out, 8) or 'nothing'}.")

    def __str__(self) -> str:
        fields = (f"{name} from {stored}" for name, stored in self.fields.items() if stored)
        lines = [self.headline, f"Fields: {listed(fields, 40)}"]
        if self.splits:
            lines.append(f"Splits: {listed(self.splits)}")
        if self.classes:
            lines.append(f"Classes: {listed(self.classes)}")
        lines += [f"Left out: {entry.explained}" for entry in self.left_out]
        return "\n".join(map(printable, lines))
