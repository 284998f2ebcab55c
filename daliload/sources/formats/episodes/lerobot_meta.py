"""The folder meta/ of a LeRobot set, in versions 2 and 3."""

import io
import json
import os
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from daliload.base.errors import DataError, listed
from daliload.sources.formats.episodes.description import Description, Feature, Form
from daliload.sources.storage.storage import Storage
from daliload.sources.storage.urls import shown

TASK = "task"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_TEMPLATE = re.compile(r"([\w./=-]|\{\w+(:0?\d{1,2}d)?\})+")


class Listed(NamedTuple):
    """An episode. Its paths start in the set's folder."""

    number: int
    length: int
    data: str
    videos: dict[str, tuple[str, float]]  # for each camera: its file, and the second at which the episode begins there
    columns: dict[str, Any]


class Meta(NamedTuple):
    description: Description
    episodes: list[Listed]
    tasks: dict[int, str]
    splits: dict[str, range]  # of episodes
    shares_files: bool  # whether a file has several episodes


def read_meta(storage: Storage, root: str) -> Meta | None:
    """None if the folder is no LeRobot set."""
    reader = _Reader(storage, root)
    try:
        info = reader.json("meta/info.json") or {}
        if not isinstance(info, dict) or "codebase_version" not in info:
            return None
        if info["codebase_version"] not in _VERSIONS:
            raise DataError(
                f"{shown(root)} is a LeRobot set of version {info['codebase_version']!r:.20}, and only "
                f"{listed(_VERSIONS)} can be read. Convert it with LeRobot's scripts, or upgrade daliload."
            )
        return reader.meta(info)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{shown(root)}/{reader.last} describes this data, and cannot be read ({error!r:.200}). Restore it."
        ) from None


class _Reader:
    def __init__(self, storage: Storage, root: str) -> None:
        self._storage = storage
        self._root = root
        self.last = ""  # the file that has been read last

    def meta(self, info: dict[str, Any]) -> Meta:
        features = {name: _feature(declared) for name, declared in info["features"].items()}
        splits = {name: range(*map(int, span.split(":"))) for name, span in info.get("splits", {}).items()}
        cameras = [name for name, declared in info["features"].items() if declared["dtype"] == "video"]
        is_3 = info["codebase_version"] == "v3.0"
        episodes = list(self._episodes_3(info, cameras) if is_3 else self._episodes_2(info, cameras))
        if len({episode.number for episode in episodes}) != len(episodes) or len(episodes) != info["total_episodes"]:
            raise ValueError(
                f"it lists {len(episodes)} episodes, and info.json {info['total_episodes']} different ones"
            )
        tasks = (
            self._tasks_3() if is_3 else {task["task_index"]: task["task"] for task in self._lines("meta/tasks.jsonl")}
        )
        description = Description(features | {TASK: Feature(Form.TEXT)}, info["fps"], self._statistics())
        return Meta(description, episodes, tasks, splits, is_3)

    def json(self, path: str) -> Any:
        content = self._read(path)
        return content and json.loads(content)

    def _read(self, path: str) -> bytes | None:
        self.last = path
        return self._storage.read_small(f"{self._root}/{path}")

    def _needed(self, path: str) -> bytes:
        content = self._read(path)
        if content is None:
            raise ValueError("it is missing")
        return content

    def _lines(self, path: str) -> list[Any]:
        return [json.loads(line) for line in self._needed(path).splitlines() if line.strip()]

    def _episodes_2(self, info: dict[str, Any], cameras: list[str]) -> Iterator[Listed]:
        for row in sorted(self._lines("meta/episodes.jsonl"), key=lambda row: row["episode_index"]):
            number = row["episode_index"]
            place = {"episode_chunk": number // info["chunks_size"], "episode_index": number}
            videos = {name: (_filled(info["video_path"], video_key=name, **place), 0.0) for name in cameras}
            yield Listed(number, int(row["length"]), _filled(info["data_path"], **place), videos, row)

    def _episodes_3(self, info: dict[str, Any], cameras: list[str]) -> Iterator[Listed]:
        """Their files are tried in turn, since a web server has no listing."""
        import pyarrow.parquet

        def path(template: str, row: dict[str, Any], prefix: str, **more: str) -> str:
            return _filled(
                template, chunk_index=row[f"{prefix}/chunk_index"], file_index=row[f"{prefix}/file_index"], **more
            )

        left = info["total_episodes"]
        for number in count():
            if left <= 0:
                return
            chunk, file = divmod(number, info["chunks_size"])
            content = self._needed(f"meta/episodes/chunk-{chunk:03d}/file-{file:03d}.parquet")
            table = pyarrow.parquet.ParquetFile(io.BytesIO(content))
            names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
            left -= table.metadata.num_rows
            for row in table.read(names, use_threads=False).to_pylist():
                videos = {
                    name: (
                        path(info["video_path"], row, f"videos/{name}", video_key=name),
                        row[f"videos/{name}/from_timestamp"],
                    )
                    for name in cameras
                }
                columns = {name: value for name, value in row.items() if "/" not in name and "dataset_" not in name}
                yield Listed(
                    row["episode_index"], int(row["length"]), path(info["data_path"], row, "data"), videos, columns
                )

    def _tasks_3(self) -> dict[int, str]:
        """The texts are the index of a pandas table, which may have no name."""
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(io.BytesIO(self._needed("meta/tasks.parquet"))).read(use_threads=False)
        texts = table[TASK if TASK in table.column_names else "__index_level_0__"]
        return dict(zip(table["task_index"].to_pylist(), texts.to_pylist(), strict=True))

    def _statistics(self) -> dict[str, dict[str, Any]]:
        """Version 2.1 has them for each episode."""
        if whole := self.json("meta/stats.json"):
            return msgspec.convert(whole, dict[str, dict[str, Any]])
        lines = (self._read("meta/episodes_stats.jsonl") or b"").splitlines()
        of_episodes = [json.loads(line)["stats"] for line in lines if line.strip()]
        return {name: _pooled([stats[name] for stats in of_episodes]) for name in next(iter(of_episodes), ())}


def _filled(template: str, **values: Any) -> str:
    if not _TEMPLATE.fullmatch(template):
        raise ValueError(f"the path {template!r} is no plain template")
    path = template.format(**values)
    if ".." in path.split("/") or os.path.isabs(path):
        raise ValueError(f"the path {path!r} leads out of the set")
    return path


def _feature(declared: dict[str, Any]) -> Feature:
    dtype = declared["dtype"]
    shape = tuple(declared["shape"])
    if dtype in ("video", "image"):
        details = declared.get("info") or declared.get("video_info") or {}
        if details.get("is_depth_map") or details.get("video.is_depth_map"):
            return Feature(Form.UNREADABLE, "a depth map", shape)
        has_channels_first = shape[0] in (1, 3) and shape[2] not in (1, 3)
        return Feature(Form.CAMERA, shape=shape[1:] if has_channels_first else shape[:2])
    if dtype == "string":
        return Feature(Form.TEXT)
    is_number = dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf"
    return Feature(Form.NUMBERS if is_number else Form.UNREADABLE, dtype, () if shape == (1,) else shape)


def _pooled(of_episodes: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: np.array([stats[name] for stats in of_episodes], float) for name in ("min", "max", "mean", "std")}
    counts = np.ravel([stats["count"] for stats in of_episodes])
    mean = np.average(columns["mean"], 0, counts)
    variance = np.average(columns["std"] ** 2 + (columns["mean"] - mean) ** 2, 0, counts)
    pooled = {"min": columns["min"].min(0), "max": columns["max"].max(0), "mean": mean, "std": np.sqrt(variance)}
    return {name: values.tolist() for name, values in pooled.items()} | {"count": [int(counts.sum())]}
