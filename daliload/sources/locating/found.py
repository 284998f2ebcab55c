"""What locating finds, and what it asks of a format."""

import re
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

from daliload.sources.locating.inventory import LeftOut
from daliload.sources.request import Request
from daliload.sources.storage.storage import File

Root = tuple[list[str], list[str]]  # the names of per-modality folders, if any, and their paths


class Shard(NamedTuple):
    files: tuple[File, ...]  # one for each per-modality folder
    folders: tuple[str, ...]  # their names; empty if the shard is one file that no bracket names


@dataclass
class Found:
    shards: list[Shard] = field(default_factory=list)
    roots: list[Root] = field(default_factory=list)  # of loose files
    described: list[str] = field(default_factory=list)  # folders of files that the shards' rows name
    whole_folders: bool = False  # whether the source names folders, and not a choice of their shards
    split: str | None = None
    other_splits: list[str] = field(default_factory=list)  # which the same path has
    other_shards: list[str] = field(default_factory=list)  # of those splits
    left_out: LeftOut = field(default_factory=LeftOut)


class Folder(NamedTuple):
    """A folder's listing, without what is hidden."""

    path: str
    files: list[str]
    folders: dict[str, str]  # each one's name and path


class Format(Protocol):
    """`Dataset` explains these."""

    name: ClassVar[str]
    file_names: ClassVar[re.Pattern[str] | None]
    named_only: ClassVar[re.Pattern[str] | None]
    accounts_for_folder: ClassVar[bool]

    @classmethod
    def claim(cls, request: Request, folder: Folder) -> list[str]: ...

    @classmethod
    def holds_samples(cls, request: Request, url: str) -> bool: ...
