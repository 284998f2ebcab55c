"""The user's description of where data is and how it is stored."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from daliload.base.errors import check_choice, check_count, check_flags, check_seconds, parse_bytes
from daliload.sources.conditions import Where, parse_where

_REMOTE = re.compile(r"pipe:|(?!file:)[a-z][a-z0-9+]*://", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """Data with the options of its storage. Wherever a `Source` is taken, its `path` alone will do.

    Args:
        path: A path, brace or bracket pattern, glob, folder or URL; a list of them; a `datasets.Dataset`; or anything
            with `__len__` and `__getitem__`.
        format: "webdataset", "tfrecord", "table" or "folders". "auto" goes by the file names. Or a subclass of
            `daliload.Format`, for one of your own.
        split: The split to read. "train?" also takes a source that has no splits, and "all" merges them.
        modality_name_map: Renames stored folders, members, columns and keys of `KEY.json` to the recipe's fields.
        samples_per_shard: Declares every shard's sample count, which saves the scan.
        max_samples: Keeps a fixed random subset of a set of loose files.
        subset: Which those are. "4m" takes the same as apple/ml-4m does. None is "daliload".
        skip_missing: Go on without the shards of a pattern, a manifest or a series that do not exist.
        cache_dir: Holds indexes and downloads. Default: `$DALILOAD_CACHE`, else `~/.cache/daliload`.
        cache_size: The most that copies of shards and indexes may take there, in bytes or as in "200GB".
        storage_options: Passed to fsspec, as in `{"endpoint_url": ...}`.
        max_pixels: A larger image is a bad sample.
        max_member_bytes: A larger member is a bad sample, also if it is only larger after gunzip.
        allow_pickle: Read pickled `.npy` members. A pickle can run any code, so only for data that you trust.
        allow_commands: Whether a `pipe:` command may run. None: only if `path` has one, and is not from a data YAML.
        classes: The name of each label, in order. None: the training split's names, sorted, and then the others'.
        label_offset: Added to every label. -1 suits labels that are counted from 1.
        companions: The endings, such as ".depth.png", of images that belong to another and are no samples.
            None: the usual names of maps and masks.
        image_root: The folder in which a table's relative paths start. None: where its first files are found.
        where: Keeps the samples that meet all these conditions, as in `[("score", ">=", 5)]`; or all of any one list,
            if it is a list of lists. They name a table's columns, or the keys of `KEY.json`.
        keys: Keeps the samples that have these keys: a list, or a file with one on each line.
        retry_seconds: How long a failed request is tried again.
        timeout: The seconds for which a request or a command may bring nothing, in all tries. None: the loader's.
        config: Which of a Hub data set's configs to read. None: its default or only one.
        image_bits: How many bits a 16-bit grey image uses, such as 12. None: 16, and one that looks black is bad.
        frame_rate: The frames a second of folders of frames, for a recipe that goes by time.
        segment: The two columns that have the start and the end of each row's stretch of its video.
        segment_unit: Theirs: "seconds" or "frames".
        weights: How often a sample comes in a pass, on average: the name of a column or a key of `KEY.json`; an array
            with a number for each sample; a dict from class to weight; or "balanced", for equal shares of the classes.
    """

    path: Any = field(repr=False)
    _: KW_ONLY
    format: str | type = "auto"
    split: str | None = None
    modality_name_map: Mapping[str, str] | None = None
    samples_per_shard: int | None = None
    max_samples: int | None = None
    subset: str | None = None
    skip_missing: bool = False
    cache_dir: str | os.PathLike[str] | None = None
    cache_size: int | str = "100GB"
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    max_pixels: int = 178_956_970
    max_member_bytes: int = 2**30
    allow_pickle: bool = False
    allow_commands: bool | None = None
    classes: Sequence[str] | None = None
    label_offset: int | None = None
    companions: Sequence[str] | None = None
    image_root: str | os.PathLike[str] | None = None
    where: Sequence[Any] | None = None
    keys: Any = field(default=None, repr=False)
    retry_seconds: float = 600
    timeout: float | None = None
    config: str | None = None
    image_bits: int | None = None
    frame_rate: float | None = None
    segment: Sequence[str] | None = None
    segment_unit: str | None = None
    weights: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_flags(skip_missing=self.skip_missing, allow_pickle=self.allow_pickle)
        check_choice("allow_commands", self.allow_commands, (None, False, True))
        check_choice("subset", self.subset, (None, "daliload", "4m"))
        if self.subset == "4m" and self.max_samples is None:
            raise ValueError("subset cannot act without max_samples. Leave it out.")
        parse_bytes("cache_size", self.cache_size)
        for setting in ("samples_per_shard", "max_samples", "max_pixels", "max_member_bytes"):
            if getattr(self, setting) is not None:
                check_count(setting, getattr(self, setting))
        for setting in ("retry_seconds", "timeout"):
            if getattr(self, setting):
                check_seconds(setting, getattr(self, setting))
        if self.image_bits not in (None, *range(8, 17)):
            raise ValueError(f"image_bits must be a whole number from 8 to 16, not {self.image_bits!r}.")
        if self.frame_rate is not None and not (isinstance(self.frame_rate, int | float) and 0 < self.frame_rate < 1e6):
            raise ValueError(f"frame_rate must be a number above 0, not {self.frame_rate!r}.")
        if self.label_offset is not None:
            check_count("label_offset", self.label_offset, -(2**62))
        if self.where is not None:
            parse_where(self.where)
        if isinstance(self.keys, Iterator):
            object.__setattr__(self, "keys", list(self.keys))
        for setting in ("split", "config"):
            if getattr(self, setting) is not None:
                object.__setattr__(self, setting, str(getattr(self, setting)))
        for setting in ("classes", "companions", "segment"):
            if (given := getattr(self, setting)) is not None:
                if isinstance(given, str) or not isinstance(given, Iterable):
                    raise ValueError(f"{setting} must be a list of names, not {given!r}.")
                object.__setattr__(self, setting, tuple(map(str, given)))
        check_choice("segment_unit", self.segment_unit, (None, "seconds", "frames"))
        if (self.segment is not None or self.segment_unit) and (len(self.segment or ()) != 2 or not self.segment_unit):
            raise ValueError(
                'segment names two columns, a start and an end, and segment_unit is "seconds" or "frames".'
            )
        if self.classes and len(set(self.classes)) < len(self.classes):
            raise ValueError("classes has a name twice. Give each label its own.")

    @property
    def conditions(self) -> Where:
        """`where`, as groups of conditions."""
        return () if self.where is None else parse_where(self.where)

    @property
    def may_run_commands(self) -> bool:
        """By default, only if the source itself names a command."""
        if self.allow_commands is not None:
            return self.allow_commands
        return not self.is_object and any("pipe:" in pattern for pattern in self.patterns)

    @property
    def is_object(self) -> bool:
        """Whether `path` is a data set in Python. Paths in a list are shards, folders or images."""
        thing = self.path
        if isinstance(thing, str | bytes) or not hasattr(thing, "__len__") or not hasattr(thing, "__getitem__"):
            return False
        if isinstance(thing, Mapping):
            return isinstance(thing, getattr(sys.modules.get("datasets"), "DatasetDict", ()))
        is_list = isinstance(thing, list | tuple) or type(thing).__module__.startswith("omegaconf")
        return not is_list or not all(isinstance(item, str | os.PathLike) for item in thing[:1])

    @property
    def patterns(self) -> list[str]:
        """`path` as a list of strings."""
        single = isinstance(self.path, str | os.PathLike)
        paths = [self.path] if single else self.path
        if not isinstance(paths, Sequence) or not paths or not all(isinstance(p, str | os.PathLike) for p in paths):
            raise ValueError(
                f"source must be a path, pattern or URL, a list of them, or a data set with __len__ and __getitem__, "
                f"not a {type(self.path).__name__} like this. "
                "A bare iterable cannot be shuffled or resumed exactly: write it to shards with `daliload pack`."
            )
        return [pattern for path in paths for pattern in _apart(os.fspath(path))]


def _apart(joined: str) -> list[str]:
    """webdataset's `a::b` names both. A name, a command or an IPv6 address may have two colons of its own."""
    patterns = []
    current, *pieces = joined.split("::")
    for piece in pieces:
        if _REMOTE.match(current):
            begins_another = bool(_REMOTE.match(piece)) or piece.startswith(("/", "./", "../", "~"))
        else:
            begins_another = not os.path.exists(os.path.expanduser(f"{current}::{piece.partition('/')[0]}"))
        if begins_another and current and piece:
            patterns.append(current)
            current = piece
        else:
            current += f"::{piece}"
    return [*patterns, current]


def as_source(source: Any) -> Source:
    return source if isinstance(source, Source) else Source(source)
