"""Episodes as plain lists, each format's files of them, and the rows that they should give."""

import io
import json
import zlib

import av
import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

import daliload
from tests.builders import encoded, put, read
from tests.sources.formats.records import field, framed, varint
from tests.video_builders import OPTIONS

FPS = 10
SIZE = 32, 48
LENGTHS = 3, 7, 1, 5, 4


def episodes(lengths=LENGTHS, first=0):
    """A state is its episode's number and its step. A frame is one colour, which tells them too."""
    return [[step_of(number, step) for step in range(length)] for number, length in enumerate(lengths, first)]


def step_of(number, step):
    colour = 40 + 20 * (number % 10), 30 + 25 * (step % 8), 128
    return {
        "image": np.full((*SIZE, 3), colour, np.uint8),
        "state": np.float32([number, step]),
        "action": np.float32([number + step / 8, -step, 0.1]),
        "done": np.bool_(step % 2),
        "task": "push" if step < 2 else f"lift {number}",
    }


def preset(**settings):
    return daliload.preset("episodes", **settings)


def rows(source, recipe=None, **options):
    return read(source, recipe or preset(), **{"evaluation": True, "shuffle": None, "on_error": "raise", **options})


def states(batch):
    return [tuple(map(int, state)) for state in batch["state"].tolist()]


def all_states(stored):
    return [tuple(map(int, step["state"])) for episode in stored for step in episode]


def expected(stored, name, offsets=None):
    if offsets is None:
        return [step[name] for episode in stored for step in episode]
    return [
        [episode[min(max(step + offset, 0), len(episode) - 1)][name] for offset in offsets]
        for episode in stored
        for step in range(len(episode))
    ]


def packed(folder, stored, **options):
    inputs = {"train": range(len(stored))}
    options = {"num_workers": 0, "shuffle": False, "shard_size": 2, **options}
    daliload.pack(inputs, lambda number: (f"{number:03d}", {"steps": stored[number]}), folder, **options)
    return folder / "train"


def rlds(folder, stored, encoding="none", change=lambda number, lists: None):
    """`change` may edit an episode's lists before they are written."""

    def tensor(dtype, *shape, encoding="none"):
        return {"tensor": {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype, "encoding": encoding}}

    leaves = {
        "image": {"image": {"shape": {"dimensions": [*map(str, SIZE), "3"]}, "dtype": "uint8"}},
        "state": tensor("float32", 2),
        "action": tensor("float32", 3, encoding=encoding),
        "done": tensor("bool"),
        "task": {"text": {}},
    }
    steps = {"sequence": {"feature": {"featuresDict": {"features": leaves}}}}
    records = []
    for number, episode in enumerate(stored):
        actions = [step["action"].tobytes() for step in episode]
        lists = {
            "steps/image": [encoded(Image.fromarray(step["image"]), "PNG") for step in episode],
            "steps/state": np.ravel([step["state"] for step in episode]),
            "steps/action": {
                "none": np.ravel([step["action"] for step in episode]),
                "bytes": actions,
                "zlib": list(map(zlib.compress, actions)),
            }[encoding],
            "steps/done": np.int64([step["done"] for step in episode]),
            "steps/task": [step["task"].encode() for step in episode],
            "episode_metadata/score": np.int64([number]),
        }
        change(number, lists)
        records.append(framed(example_of_lists(lists)))
    shards = [records[:2], records[2:]]
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}]}
    files = {f"toy-train.tfrecord-{number:05d}-of-00002": b"".join(shard) for number, shard in enumerate(shards)}
    features = {"featuresDict": {"features": {"steps": steps}}}
    return put(folder, files | {"features.json": features, "dataset_info.json": info})


def example_of_lists(lists):
    def feature(values):
        if isinstance(values, list):
            return field(1, b"".join(field(1, value) for value in values))
        if values.dtype == np.float32:
            return field(2, field(1, values.tobytes()))
        return field(3, field(1, b"".join(map(varint, values.tolist()))))

    entries = (field(1, field(1, name.encode()) + field(2, feature(values))) for name, values in lists.items())
    return field(1, b"".join(entries))


def film(frames, codec="libx264"):
    with av.open(out := io.BytesIO(), "w", format="mp4") as container:
        quality = {"qp": "0", "bf": "0"} if codec == "libx264" else {"crf": "1"}
        stream = container.add_stream(codec, FPS, OPTIONS[codec] | quality | {"g": "2"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return out.getvalue()


def parquet(table):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), out := io.BytesIO(), row_group_size=4)
    return out.getvalue()


def lerobot(folder, stored, version="v3.0", camera="video", change=lambda number, table, frames: None, **info):
    """`change` may edit an episode's rows and frames before they are written."""
    tasks = sorted({step["task"] for episode in stored for step in episode})
    tables = []
    films = []
    for number, episode in enumerate(stored):
        tables.append([_lerobot_row(number, place, step, tasks, camera) for place, step in enumerate(episode)])
        films.append([step["image"] for step in episode])
        change(number, tables[-1], films[-1])
    listed = [
        {"episode_index": number, "length": len(episode), "tasks": [episode[-1]["task"]], "score": number}
        for number, episode in enumerate(stored)
    ]
    write = _files_of_version_3 if version == "v3.0" else _files_of_version_2
    files, paths = write(listed, tables, films if camera == "video" else [], tasks)
    forms = {"state": ("float32", 2), "action": ("float32", 3), "done": ("bool", 1), "timestamp": ("float32", 1)}
    forms |= dict.fromkeys(("episode_index", "frame_index", "task_index"), ("int64", 1))
    features = {name: {"dtype": dtype, "shape": [side]} for name, (dtype, side) in forms.items()}
    features["image"] = {"dtype": camera, "shape": [*SIZE, 3]}
    declared = {"codebase_version": version, "fps": FPS, "total_episodes": len(stored), "chunks_size": 3}
    return put(folder, files | {"meta/info.json": declared | paths | {"features": features} | info})


def _lerobot_row(number, place, step, tasks, camera):
    row = {name: step[name].tolist() for name in ("state", "action", "done")}
    row |= {"episode_index": number, "frame_index": place, "timestamp": place / FPS}
    row["task_index"] = tasks.index(step["task"])
    if camera == "image":
        row["image"] = {"bytes": encoded(Image.fromarray(step["image"]), "PNG"), "path": ""}
    return row


def _files_of_version_2(listed, tables, films, tasks):
    def lines(values):
        return "".join(json.dumps(value) + "\n" for value in values)

    def statistics(table):
        values = np.array([row["state"] for row in table])
        kinds = {kind: getattr(values, kind)(axis=0).tolist() for kind in ("min", "max", "mean", "std")}
        return {"stats": {"state": kinds | {"count": [len(values)]}}}

    files = {
        "meta/episodes.jsonl": lines(listed),
        "meta/tasks.jsonl": lines({"task_index": number, "task": task} for number, task in enumerate(tasks)),
        "meta/episodes_stats.jsonl": lines(statistics(table[:1] if _is_ragged(table) else table) for table in tables),
    }
    for number, table in enumerate(tables):
        files[f"data/chunk-{number // 3:03d}/episode_{number:06d}.parquet"] = parquet(table)
    for number, frames in enumerate(films):
        files[f"videos/chunk-{number // 3:03d}/image/episode_{number:06d}.mp4"] = film(frames)
    return files, {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    }


def _is_ragged(table):
    return len({len(row["state"]) for row in table}) > 1


def _files_of_version_3(listed, tables, films, tasks):
    """Three episodes share a file of steps, and two a video."""
    files = {}
    for start in range(0, len(tables), 3):
        table = [row for table in tables[start : start + 3] for row in table]
        files[f"data/chunk-000/file-{start // 3:03d}.parquet"] = parquet(table)
    for start in range(0, len(films), 2):
        frames = [frame for frames in films[start : start + 2] for frame in frames]
        files[f"videos/image/chunk-000/file-{start // 2:03d}.mp4"] = film(frames)
    for number, row in enumerate(listed):
        row |= {"data/chunk_index": 0, "data/file_index": number // 3}
        row |= {"videos/image/chunk_index": 0, "videos/image/file_index": number // 2}
        row["videos/image/from_timestamp"] = len(films[number - 1]) / FPS if films and number % 2 else 0.0
    files["meta/episodes/chunk-000/file-000.parquet"] = parquet(listed[:2])
    files["meta/episodes/chunk-000/file-001.parquet"] = parquet(listed[2:])
    named = [{"task_index": number, "__index_level_0__": task} for number, task in enumerate(tasks)]
    files["meta/tasks.parquet"] = parquet(named)
    return files, {
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    }


FORMATS = {
    "rlds": rlds,
    "rlds of bytes": lambda folder, stored: rlds(folder, stored, "bytes"),
    "rlds of zlib": lambda folder, stored: rlds(folder, stored, "zlib"),
    "lerobot 2.0": lambda folder, stored: lerobot(folder, stored, "v2.0"),
    "lerobot 2.1 of images": lambda folder, stored: lerobot(folder, stored, "v2.1", "image"),
    "lerobot 3": lerobot,
    "lerobot 3 of images": lambda folder, stored: lerobot(folder, stored, camera="image"),
    "packed": packed,
}
