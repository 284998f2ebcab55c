"""LeRobot's sets: steps in Parquet files, and cameras in MP4 files. A shard is some neighbouring episodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DamageError, DataError, listed, spelt
from daliload.base.identity import digest
from daliload.sources.content.images import has_over_8_bits
from daliload.sources.content.members import Encoding
from daliload.sources.formats.episodes.base import (
    Episode,
    Episodes,
    Film,
    Frames,
    as_declared,
    check_length,
    wants_episodes,
)
from daliload.sources.formats.episodes.description import Description, Feature, Form, as_column, runs_of
from daliload.sources.formats.episodes.lerobot_meta import TASK, Listed, Meta, read_meta
from daliload.sources.indexing.index import Index, descriptor
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating import splits
from daliload.sources.locating.patterns import as_glob, expand_braces, normalised
from daliload.sources.locating.tree import Tree
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import has_no_folder, shown

# Of a shard. With the usual shuffle window, a batch then draws on some hundreds of episodes.
_MOST_FILES_OF_A_KIND = 16
_MOST_STEPS = 200_000
_MOST_FILES = 255  # that an index can number
_PLACING = ("episode_index", "frame_index", "timestamp", "task_index")


class _Details(NamedTuple):
    root: str
    description: Description
    tasks: dict[int, str]
    episodes: dict[str, list[Listed]]  # by a shard's `part`


class LeRobot(Episodes):
    name = "lerobot"
    description = "LeRobot's episodes"

    @classmethod
    def recognise(cls, tree: Tree) -> Layout | None:
        request = tree.request
        source = request.source
        if not wants_episodes(request) or tree.asked or source.is_object or len(source.patterns) > 1:
            return None
        root = normalised(source.patterns[0]).rstrip("/")
        may_be_a_folder = not (has_no_folder(root) or as_glob(root) or tree.format_of(root))
        if not may_be_a_folder or expand_braces(root) != [root] or not (meta := read_meta(request.storage, root)):
            return None
        groups = {name: [name] for name in meta.splits} or {splits.UNNAMED: [root]}
        split, chosen = splits.choose(groups, source.split, shown(root))
        episodes = meta.episodes
        if len(groups) > 1 and split != splits.ALL:
            episodes = [episode for episode in episodes if any(episode.number in meta.splits[name] for name in chosen)]
        left_out = LeftOut()
        shards, of_shards = _shards_of(request, root, meta, episodes, left_out)
        details = _Details(root, meta.description, meta.tasks, of_shards)
        others: dict[str, tuple[str, ...]] = dict.fromkeys(meta.splits, ()) if len(groups) > 1 else {}
        return Layout(shown(root), cls, split, others, left_out=tuple(left_out), shards=shards, details=details)

    @property
    def stored_description(self) -> Description:
        return self._details.description

    @property
    def _details(self) -> _Details:
        details: _Details = self.layout.details
        return details

    def folder(self) -> str:
        return self._details.root

    def episodes_in(self, shard: Shard, index: Index, names: list[str]) -> Iterator[Episode]:
        files = {file.url.removeprefix(f"{self._details.root}/"): (slot, file) for slot, file in enumerate(shard.files)}
        episodes = self._details.episodes[shard.part]
        steps: dict[str, _Steps | str] = {}  # of one file, or why it cannot be read
        for episode in episodes:
            if episode.data not in steps:
                columns = [name for name in names if name != TASK and name not in episode.videos]
                numbers = [other.number for other in episodes if other.data == episode.data]
                steps = {episode.data: self._steps_in(files[episode.data][1], columns, numbers)}
            key = f"episode_{episode.number:06d}"
            columns_of_episode = episode.columns | {TASK: as_column(episode.columns.get("tasks") or "")}
            try:
                values = self._values(episode, steps[episode.data], names, files)
                yield Episode(key, episode.length, values, columns_of_episode)
            except ValueError as error:
                yield Episode(key, episode.length, {}, columns_of_episode, str(error))

    def _steps_in(self, file: File, columns: list[str], episodes: list[int]) -> "_Steps | str":
        import pyarrow

        try:
            with self.storage.opened(file) as stored:
                return _Steps(stored, list(dict.fromkeys([*_PLACING, *columns])), episodes)
        except (pyarrow.ArrowException, DamageError, OSError, KeyError) as error:
            return f"{shown(file.url)} cannot be read ({error!s:.200})"

    def _values(
        self, episode: Listed, steps: "_Steps | str", names: list[str], files: dict[str, tuple[int, File]]
    ) -> dict[str, Any]:
        if isinstance(steps, str):
            raise ValueError(steps)
        features = self.stored_description.features
        rows = steps.rows_of(episode.number)
        check_length("episode_index", len(rows), episode.length)
        if "frame_index" in features:
            counted = steps.numbers("frame_index", rows, Feature(Form.NUMBERS, "int64"))
            if (counted != np.arange(len(rows))).any():
                raise ValueError("its frame_index does not count its steps from 0")
        values: dict[str, Any] = {}
        for name in names:
            feature = features[name]
            if name == TASK:
                values[name] = self._tasks(steps.numbers("task_index", rows, Feature(Form.NUMBERS, "int64")))
            elif name in episode.videos:
                path, start = episode.videos[name]
                slot, file = files[path]
                times = start + steps.numbers("timestamp", rows, Feature(Form.NUMBERS, "float64"))
                values[name] = Film((0, descriptor(file.size or 0, slot, Encoding.RAW)), times, feature.shape)
            elif feature.form == Form.CAMERA:
                values[name] = _held_frames(name, steps.cells(name, rows), feature)
            elif feature.form == Form.TEXT:
                values[name] = runs_of(map(str, steps.cells(name, rows)))
            else:
                values[name] = steps.numbers(name, rows, feature)
        return values

    def _tasks(self, numbers: Array) -> list[tuple[str, int]]:
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        runs = list(zip(numbers[starts].tolist(), np.diff(starts, append=len(numbers)).tolist(), strict=True))
        if sum(count for _, count in runs) < len(numbers) or any(task not in self._details.tasks for task, _ in runs):
            raise ValueError("it has a task_index that the list of tasks lacks")
        return [(self._details.tasks[task], count) for task, count in runs]


def _held_frames(name: str, cells: list[dict[str, Any]], feature: Feature) -> Frames:
    """Images in a Parquet file have no place of their own there."""
    images = [cell["bytes"] or b"" for cell in cells]
    if images and has_over_8_bits(images[0]):
        raise ValueError(f"its feature {name!r} has images of over 8 bits; leave it out of the recipe's `features`")
    sizes = np.array(list(map(len, images)), np.int64)
    return Frames(b"".join(images), np.column_stack([sizes.cumsum() - sizes, sizes]), feature.shape)


class _Steps:
    """Some columns of the row groups of a Parquet file that may hold these episodes."""

    def __init__(self, file: Any, columns: list[str], episodes: list[int]) -> None:
        import pyarrow.parquet

        stored = pyarrow.parquet.ParquetFile(file)
        groups = [number for number in range(stored.num_row_groups) if _may_hold(stored.metadata, number, episodes)]
        self._table = stored.read_row_groups(groups, columns, use_threads=False)
        owners = self._table["episode_index"].to_numpy()
        self._by_owner = owners.argsort(kind="stable")
        self._owners = owners[self._by_owner]

    def rows_of(self, episode: int) -> Array:
        return self._by_owner[slice(*self._owners.searchsorted([episode, episode + 1]))]

    def cells(self, name: str, rows: Array) -> list[Any]:
        return list(self._column(name, rows).to_pylist())

    def numbers(self, name: str, rows: Array, feature: Feature) -> Array:
        column = self._column(name, rows)
        shape = []
        while hasattr(column.type, "value_type"):
            lengths = np.unique(column.value_lengths().to_numpy(zero_copy_only=False))
            shape.append(lengths[0] if len(lengths) == 1 else -1)
            column = column.flatten()
        values = column.to_numpy(zero_copy_only=False)
        if tuple(shape) not in (feature.shape, feature.shape or (1,)) or column.null_count or values.dtype == object:
            raise ValueError(f"its feature {name!r} is not {feature} in every step, as it is declared to be")
        return as_declared(name, values, feature).reshape(len(rows), *feature.shape)

    def _column(self, name: str, rows: Array) -> Any:
        if name not in self._table.column_names:
            raise ValueError(f"its file has no column {name!r}")
        is_one_stretch = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        stored = self._table[name]
        column = (stored.slice(rows[0], len(rows)) if is_one_stretch else stored.take(rows)).combine_chunks()
        if column.null_count:
            raise ValueError(f"its feature {name!r} lacks a step")
        return getattr(column, "storage", column)


def _may_hold(metadata: Any, number: int, episodes: list[int]) -> bool:
    group = metadata.row_group(number)
    for place in range(group.num_columns):
        column = group.column(place)
        if column.path_in_schema == "episode_index" and column.statistics and column.statistics.has_min_max:
            return bool(column.statistics.min <= max(episodes) and min(episodes) <= column.statistics.max)
    return True


def _shards_of(
    request: Request, root: str, meta: Meta, episodes: list[Listed], left_out: LeftOut
) -> tuple[tuple[Shard, ...], dict[str, list[Listed]]]:
    """A shard has the videos of only those cameras that are read, so that no others are downloaded."""
    stored_cameras = list(episodes[0].videos) if episodes else []
    cameras = [name for name in stored_cameras if request.copies or request.names.matches(name)]

    def paths_of(episode: Listed) -> list[str]:
        videos = [episode.videos[name][0] for name in cameras]
        return [episode.data, *videos]

    paths = list(dict.fromkeys(path for episode in episodes for path in paths_of(episode)))
    files = dict(zip(paths, request.storage.stat_all([f"{root}/{path}" for path in paths]), strict=True))
    missing = [path for path, file in files.items() if file is None]
    if missing:
        episodes = [episode for episode in episodes if all(map(files.get, paths_of(episode)))]
    lacks_files = missing and not request.source.skip_missing
    if lacks_files or not episodes:
        raise DataError(
            f"{shown(root)} has no episodes, or lacks their files: {listed(missing)}. Restore them, or go on without "
            f"those episodes with {spelt('storage.skip_missing', True)}."
        )
    for path in missing:
        left_out.add(path, "missing, which skip_missing allows")

    shards = []
    episodes_by_part = {}
    tasks_digest = digest(meta.tasks)
    for group in _groups(episodes, meta.shares_files):
        group_files = dict.fromkeys(files[path] for episode in group for path in paths_of(episode))
        part = f"{group[0].number} {digest(group, tasks_digest)}"
        shards.append(Shard(tuple(filter(None, group_files)), samples=len(group), part=part))
        episodes_by_part[part] = group
    return tuple(shards), episodes_by_part


def _groups(episodes: list[Listed], share_files: bool) -> Iterator[list[Listed]]:
    """They go by all cameras, so that the order does not depend on which are read."""
    most = 1 if share_files else min(_MOST_FILES_OF_A_KIND, _MOST_FILES // (1 + len(episodes[0].videos)))
    group: list[Listed] = []
    files: set[tuple[str, ...]] = set()
    steps = 0
    for episode in episodes:
        of_episode = episode.data, *(path for path, _ in episode.videos.values())
        if steps >= _MOST_STEPS or (of_episode not in files and len(files) == most):
            yield group
            group = []
            files = set()
            steps = 0
        group.append(episode)
        files.add(of_episode)
        steps += episode.length
    yield group
