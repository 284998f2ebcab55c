"""Kinds and formats can be added from outside, and a data set's own layout is read by its own code."""

import io
import json
import sqlite3
import wave
from contextlib import closing

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import torchvision

import daliload
from daliload import DataError, Field, Source
from tests.builders import keys, labels, load, picture, put, read, write_samples, write_tar
from tests.layouts import Reads, clips, detr, scene, segmentation, voc_xml
from tests.presets.dense_builders import label_map
from tests.video_builders import video

AUDIO = daliload.Kind(
    "audio", names=("audio", "sound"), extensions=("wav", "flac"), is_file=True, leads=True, timed=True
)
SOUNDS = {"cat/1": 80, "cat/2": 160, "dog/3": 240}  # frames


class Sounds(daliload.Recipe):
    fields = {"audio": Field.of(AUDIO), "label": Field.label()}

    def plan(self, samples, random):
        frames = [wave.open(io.BytesIO(content)).getnframes() for content in samples.bytes("audio")]  # noqa: SIM115
        return {"frames": np.array(frames), "label": samples.integers("label")}


class Sqlite(daliload.Format):
    extensions = ("sqlite",)

    def rows(self, path):
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            yield from map(dict, database.execute("select * from samples order by rowid"))


def wav(frames):
    with wave.open(out := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * frames))
    return out.getvalue()


def write_sqlite(path, rows):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table samples (sound, label)")
        database.executemany("insert into samples values (?, ?)", rows)


def test_audio_is_read_from_folders_tars_tables_and_a_format_of_ones_own_and_is_packed(tmp_path):
    files = {f"{key}.wav": wav(frames) for key, frames in SOUNDS.items()}
    rows = [(content, name[:3]) for name, content in files.items()]
    put(tmp_path / "sounds", files)
    put(tmp_path, {"list.csv": "File Name,label\n" + "".join(f"sounds/{key},{key[:3]}\n" for key in SOUNDS)})
    put(tmp_path, {"paths.csv": "sound,label\n" + "".join(f"sounds/{name},{name[:3]}\n" for name in files)})
    described = "\n".join(json.dumps({"file_name": name[4:], "label": name[:3]}) for name in files)
    put(tmp_path / "described", {name[4:]: content for name, content in files.items()} | {"metadata.jsonl": described})
    cells = [{"audio": {"bytes": content, "path": None}, "label": label} for content, label in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(cells), tmp_path / "a.parquet")
    write_sqlite(tmp_path / "own/train.sqlite", rows)
    write_sqlite(tmp_path / "own/val.sqlite", rows[2:])
    sources = [
        *(tmp_path / name for name in ("sounds", "paths.csv", "a.parquet", "list.csv", "described")),
        write_tar(tmp_path / "classes.tar", files),
        write_samples(tmp_path / "members.tar", [{"wav": content, "cls": label} for content, label in rows]),
        Source(tmp_path / "own", format=Sqlite, split="train"),
        [(tmp_path / "sounds" / name, name[:3]) for name in files],
    ]
    for number, source in enumerate(sources):
        layout = Sounds.fields if source is sources[3] else "auto"  # Only the kind says which file an id names.
        daliload.pack(source, tmp_path / f"copy{number}", shuffle=False, num_workers=0, layout=layout)
        for place in (source, tmp_path / f"copy{number}"):
            batch = read(place, Sounds(), on_error="raise")
            assert (batch["frames"].tolist(), batch["label"].tolist()) == ([80, 160, 240], [0, 0, 1]), place
    assert labels(Source(tmp_path / "own", format=Sqlite, split="val"), Sounds()) == [1]
    assert labels(Source(tmp_path / "own/train.sqlite", format=Sqlite, where=[("label", "==", "dog")]), Sounds()) == [1]


def test_an_edit_to_a_formats_code_is_noticed(tmp_path):
    def lines(shift):
        class Lines(daliload.Format):
            def rows(self, path):
                return ({"value": int(line) + shift} for line in path.read_text().split())

        return Source(tmp_path / "a.numbers", format=Lines)

    put(tmp_path, {"a.numbers": "1 2"})
    assert [read(lines(shift), Reads("value"))["value"] for shift in (0, 10)] == [[1, 2], [11, 12]]


def test_a_plain_field_is_not_given_the_letters_of_a_path(tmp_path):
    table = put(tmp_path, {"1.wav": wav(8), "a.csv": "audio\n1.wav\n"}) / "a.csv"
    for source in (table, [{"audio": str(tmp_path / "1.wav")}]):
        with pytest.raises(DataError, match=r"Field\.file\('audio', extensions='wav'\)"):
            load(source, Reads(audio=Field("audio", extensions="wav")), batch_size=1)
        assert read(source, Reads(audio=Field.file("audio", extensions="wav")))["audio"] == [wav(8)]


@pytest.mark.parametrize("named", [False, True])
def test_two_fields_of_one_kind_read_their_own_members(tmp_path, named):
    recipe = Reads(**{name: Field.image(*[name] * named) for name in ("top", "wrist")})
    top, wrist = picture(seed=1), picture(seed=2)
    for source in (
        write_samples(tmp_path / "0.tar", [{"wrist.jpg": wrist, "top.jpg": top}]),
        [{"wrist": wrist, "top": top}],
    ):
        batch = read(source, recipe)
        assert (batch["top"], batch["wrist"]) == ([top], [wrist])


def test_food_101_is_refused_as_a_folder_and_read_through_torchvision(tmp_path):
    lists = {
        "train": {"pie": ["pie/0"], "baklava": ["baklava/1"]},
        "test": {"pie": ["pie/2"], "baklava": ["baklava/3"]},
    }
    root = put(tmp_path / "food-101", [f"images/{key}.jpg" for split in lists.values() for (key,) in split.values()])
    for split, names in lists.items():
        put(root, {f"meta/{split}.json": names, f"meta/{split}.txt": "".join(f"{key}\n" for (key,) in names.values())})
    for source in (root, root / "images"):
        with pytest.raises(DataError, match=r"meta/test\.txt.* torchvision's"):
            labels(source)
    assert len(labels(Source(root, split="all"))) == 4
    assert keys(Source(root, keys=root / "meta/test.txt")) == ["baklava/3", "pie/2"]
    food = torchvision.datasets.Food101(tmp_path, split="test")
    assert (labels(food), load(food, batch_size=1).classes) == ([1, 0], ["baklava", "pie"])


def test_oxfords_pets_are_read_through_torchvision(tmp_path):
    root = tmp_path / "oxford-iiit-pet"
    for number, name in enumerate(["Bengal_1", "pug_1"]):
        put(root, {f"images/{name}.jpg": scene(number), f"annotations/trimaps/{name}.png": label_map(number)})
    put(root, {"annotations/trainval.txt": "pug_1 2 2 1\nBengal_1 1 1 1\n"})
    assert labels(torchvision.datasets.OxfordIIITPet(tmp_path)) == [1, 0]
    pets = torchvision.datasets.OxfordIIITPet(tmp_path, target_types="segmentation")
    assert np.array_equal(read(pets, segmentation(), evaluation=True)["labels"], [label_map(1), label_map(0)])


def test_torchvisions_voc_gives_what_its_folder_gives_and_so_does_its_copy(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    objects = [[("dog", (5, 7, 30, 40)), ("cat", (1, 1, 120, 90))], [], [("dog", (2, 3, 4, 5))]]
    for number, of_image in enumerate(objects):
        put(root, {f"JPEGImages/{number}.jpg": scene(number), f"Annotations/{number}.xml": voc_xml(of_image)})
    put(root, {"ImageSets/Main/train.txt": "0\n1\n2\n"})
    voc = torchvision.datasets.VOCDetection(tmp_path)
    daliload.pack(voc, tmp_path / "copy", shuffle=False, num_workers=0)
    for source in (root, voc, tmp_path / "copy"):
        with load(source, detr(), shuffle=False, on_error="raise") as loader:
            targets = [target for batch in loader for target in batch["targets"]]
        assert [target["boxes"].tolist() for target in targets] == [
            [[4, 6, 30, 40], [0, 0, 120, 90]],
            [],
            [[1, 2, 4, 5]],
        ]
        assert [loader.recipe.class_names[label] for label in targets[0]["labels"]] == ["dog", "cat"]


def test_kinetics_csv_is_read_through_a_data_frame(tmp_path):
    rows = "label,youtube_id,time_start,time_end,split\nzumba,abc,5,15,train\nabseiling,d-f,0,10,train\n"
    put(tmp_path, {"train.csv": rows, "train/abc_000005_000015.mp4": video(6), "train/d-f_000000_000010.mp4": video(7)})
    with pytest.raises(DataError, match=r"They have: label, youtube_id.* a DataFrame") as refusal:
        load(tmp_path / "train.csv", clips())
    assert "'split':" not in str(refusal.value)
    frame = pandas.read_csv(tmp_path / "train.csv")
    frame["video"] = [f"{row.youtube_id}_{row.time_start:06}_{row.time_end:06}.mp4" for row in frame.itertuples()]
    assert labels(Source(frame[["video", "label"]], image_root=tmp_path / "train"), clips()) == [1, 0]
