"""Whatever is changed in a file, our parsers give a result or a `DataError`.

NUMBA_BOUNDSCHECK=1 with an empty NUMBA_CACHE_DIR also shows any read beyond an array. MUTATIONS sets their number.
"""

import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest

import daliload
from tests.builders import encoded, labelled, load, npy, photo, put, small, turned, write_tar
from tests.presets.dense_builders import instances
from tests.presets.test_damage import mutated
from tests.sources.formats.records import example, framed

MUTATIONS = int(os.environ.get("MUTATIONS", 40))
EXTREMES = [b"\0" * 4, b"\xff" * 4, b"\xff" * 10, b"\x7f\xff\xff\xff", b"77777777777", b"-1", b"1e999", b"nan"]


def changed(content, rng):
    """Cut, or with some bytes replaced, dropped or added. Most headers are at the start."""
    at = rng.randrange(min(len(content), rng.choice([32, 200, 700, 10**9])))
    new = rng.choice([rng.randbytes(1), rng.randbytes(3), rng.choice(EXTREMES)])
    return rng.choice([content[:at], content[:at] + new + content[at:], content[:at] + content[at + 2 :]] + 5 * [
        content[:at] + new + content[at + len(new) :]
    ])  # fmt: skip


class Arrays(daliload.Recipe):
    fields = {"array": daliload.Field("npy")}

    def plan(self, samples, random):
        return {"size": np.array([array.size for array in samples.arrays("array")])}

    def for_evaluation(self):
        return self


def a_tar(folder, rng):
    path = Path(write_tar(folder / "a.tar", labelled(range(2)) | {"long" * 30 + ".jpg": b"", "long" * 30 + ".cls": 0}))
    content = bytearray(path.read_bytes())
    start = rng.choice([at for at in range(0, len(content), 512) if content[at + 257 : at + 262] == b"ustar"])
    content[start : start + 1024] = changed(content[start : start + 1024], rng)
    if rng.random() < 0.8 and len(content) >= start + 512:  # A wrong checksum would hide all else.
        content[start + 148 : start + 156] = b" " * 8
        struct.pack_into("7s", content, start + 148, b"%06o" % sum(content[start : start + 512]))
    path.write_bytes(content)
    return path, small()


def records(folder, rng):
    sound = example({"image/encoded": encoded(photo(0, 8, 8)), "image/class/label": 3})
    tail = sound[:-40] + changed(sound[-40:], rng)
    content = b"".join(map(framed, [sound, changed(sound, rng), tail, sound]))
    return put(folder, {"a.tfrecord": changed(content, rng) if rng.random() < 0.3 else content}), small()


def members(ending, sound, recipe):
    def source(folder, rng):
        samples = [rng.choice(sound), *(changed(rng.choice(sound), rng) for _ in range(7))]
        files = {f"{n}.{name}": value for n, one in enumerate(samples) for name, value in ((ending, one), ("cls", 0))}
        return write_tar(folder / "a.tar", files), recipe()

    return source


def detection():
    return daliload.preset("vitdet", size=16)


def coco(folder, rng):
    files, name = instances(2), "annotations/instances_train2017.json"
    whole = json.dumps(files[name]).encode()
    files[name] = changed(whole, rng) if rng.random() < 0.2 else mutated(json.loads(whole), rng)
    if rng.random() < 0.5:
        files[name] = json.loads(whole)
        mutated(files[name]["annotations"], rng)
    return put(folder, files), detection()


def yolo(folder, rng):
    texts = {
        "labels/train/0.txt": b"0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.1 0.1\n",
        "labels/train/1.txt": b"1 0.1 0.1 0.9 0.1 0.5 0.8\n",
        "data.yaml": b"path: .\ntrain: images/train\nnc: 2\nnames: {0: a, 1: b}\n",
    }
    name = rng.choice(list(texts))
    put(folder, texts | {name: changed(texts[name], rng), "images/train/0.jpg": None, "images/train/1.jpg": None})
    return folder / "data.yaml", detection()


IMAGE = photo(0, 24, 16)
SOURCES = {
    "tar": a_tar,
    "TFRecord": records,
    "npy": members("npy", [npy(np.arange(6).reshape(2, 3)), npy(np.ones(3, ">f4"), version=(2, 0))], Arrays),
    "JPEG": members("jpg", [encoded(IMAGE), encoded(IMAGE, progressive=True), turned(IMAGE)], small),
    "PNG": members("png", [encoded(IMAGE.convert(mode), "PNG") for mode in ("RGB", "P", "LA")], small),
    "COCO": coco,
    "YOLO": yolo,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SOURCES)
def test_a_mutated_file_gives_a_result_or_a_data_error(tmp_path, name):
    losses = 0
    for seed in range(MUTATIONS):
        source, recipe = SOURCES[name](tmp_path / str(seed), random.Random(seed))
        try:
            with load(source, recipe, batch_size=8, evaluation=True, max_error_rate=1) as loader:
                list(loader)
                losses += bool(loader.stats()["lost"])
        except daliload.DataError:
            losses += 1
    assert losses > MUTATIONS / 10
