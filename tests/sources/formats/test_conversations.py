"""Records with any number of images, in the layouts of LLaVA, the_cauldron, TRL and WebDataset."""

import io
import json
import os

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import daliload
from daliload import DataError, Field, Source
from daliload.sources.content.members import Members
from daliload.sources.tables import json_rows
from tests.builders import encoded, load, photo, put, read, warnings, write_tar

COUNTS = [0, 0, 1, 12, 0, 2]
SIZES = [[[16 + row, 20 + page] for page in range(count)] for row, count in enumerate(COUNTS)]
TALKS = [[{"from": "human", "value": f"q{row}"}, {"from": "gpt", "value": "1.10"}] for row in range(len(COUNTS))]
IDS = ["a", "a", "7", "7", "b", "a"]


class Talks(daliload.Recipe):
    fields = {
        "images": Field.images(),
        "talk": Field("conversations", "messages", "texts", extensions="json"),
        "id": Field.key("id"),
    }
    upright = False

    def plan(self, samples, random):
        sizes = samples.all_sizes("images", exif_transpose=self.upright)
        assert list(map(len, samples.parts("images"))) == sizes.lengths.tolist()
        assert samples.has("images").tolist() == (sizes.lengths > 0).tolist()
        return {"sizes": [own.tolist() for own in sizes.rows()], "talk": samples.records("talk")}


def images(row):
    return [photo(row, width, height) for height, width in SIZES[row]]


def check(source, talks=TALKS, keys=None):
    found = read(source, Talks(), on_error="raise", batch_size=2)
    assert (found["sizes"], found["talk"]) == (SIZES, talks)
    assert keys is None or found["__key__"] == keys


def llava(root):
    paths = [[f"coco/{row}_{page}.jpg" for page in range(count)] for row, count in enumerate(COUNTS)]
    put(root, {path: encoded(im) for row, own in enumerate(paths) for path, im in zip(own, images(row), strict=True)})
    cells = [{}, {"image": ""}, {"image": paths[2][0]}, {"image": paths[3]}, {"image": []}, {"images": paths[5]}]
    ids = [int(name) if name.isdigit() else name for name in IDS]
    return [{"id": name, "conversations": talk, **cell} for name, talk, cell in zip(ids, TALKS, cells, strict=True)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("name", ["mix.json", "mix.jsonl"])
def test_llava_records_keep_their_ids_and_all_their_images(tmp_path, name, monkeypatch, caplog):
    monkeypatch.setattr(json_rows, "PIECE_ROWS", 2)
    records = llava(tmp_path / "set")
    for folder in ("set", "far/away"):
        put(tmp_path / folder, {name: lines(records) if name.endswith("l") else records})
    check(tmp_path / "set" / name, keys=IDS)
    check(tmp_path / "set", keys=IDS)
    check(Source(tmp_path / "far/away" / name, image_root=tmp_path / "set"), keys=IDS)
    assert not warnings(caplog)


def test_a_whole_file_may_have_no_image(tmp_path):
    records = llava(tmp_path)
    put(tmp_path, {"0.jsonl": lines(records[:1]), "1.jsonl": lines(records[1:])})
    check(tmp_path, keys=IDS)
    check(tmp_path / "*.jsonl", keys=IDS)
    assert read(tmp_path / "0.jsonl", Talks(), on_error="raise")["sizes"] == [[]]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_missing_image_makes_its_sample_bad(tmp_path, in_memory):
    records = llava(tmp_path)
    os.remove(tmp_path / "coco/3_7.jpg")
    source = Source(records, image_root=tmp_path) if in_memory else put(tmp_path, {"a.json": records}) / "a.json"
    with pytest.raises(DataError, match=r"'7'.*3_7.jpg' is missing"):
        read(source, Talks(), on_error="raise")


def test_the_cauldrons_images_may_be_empty_or_null(tmp_path):
    cells = [[{"bytes": encoded(image), "path": None} for image in images(row)] for row in range(len(COUNTS))]
    texts = [[{"user": f"q{row}", "assistant": "a", "source": "s"}] for row in range(len(COUNTS))]
    table = pa.table({"images": [None, *cells[1:]], "texts": texts})
    pq.write_table(table[:2].drop_columns("images"), tmp_path / "0.parquet")
    pq.write_table(table[2:], tmp_path / "1.parquet")
    check(tmp_path, texts)
    pq.write_table(table, put(tmp_path, {"whole/.keep": ""}) / "whole/all.parquet")
    check(tmp_path / "whole", texts)
    check(table.to_pandas().to_dict("records"), texts)


def test_trl_messages_are_the_same_in_every_container(tmp_path):
    talks = [
        [
            {"role": "user", "content": [{"type": "image"}] * count + [{"type": "text", "text": "q"}]},
            {"role": "assistant", "content": "1.10" if count else "yes"},
        ]
        for count in COUNTS
    ]
    records = [{"images": images(row), "messages": talk} for row, talk in enumerate(talks)]
    check(records, talks)
    paths = [record.get("image") or record.get("images") for record in llava(tmp_path)]
    put(tmp_path, {"a.jsonl": lines({"images": own, "messages": talk} for own, talk in zip(paths, talks, strict=True))})
    check(tmp_path / "a.jsonl", talks)
    content = datasets.List({"role": datasets.Value("string"), "content": datasets.Json()})
    features = datasets.Features({"images": datasets.List(datasets.Image()), "messages": content})
    dataset = datasets.Dataset.from_list(records, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    check(dataset, talks)
    check(tmp_path / "a.parquet", talks)


def test_an_image_inside_a_message_only_marks_its_place():
    record = {"images": images(2), "messages": [{"content": [{"type": "image", "image": images(2)[0]}]}]}
    assert read([record], Talks(), on_error="raise")["talk"] == [[{"content": [{"type": "image", "image": None}]}]]


@pytest.mark.parametrize("keys", [list("abcdef"), ["v1.0", "v1.1", "v1.2", "v1.3", "v1.4", "v1.5"]])
@pytest.mark.parametrize("folder", ["images", "texts", "data"])
def test_a_tar_may_mix_samples_of_no_one_and_many_images(tmp_path, keys, folder, caplog):
    members = {}
    for row, key in enumerate(keys):
        members[f"{key}.json"] = TALKS[row] if row % 2 else {"id": 1, "messages": None, "conversations": TALKS[row]}
        for page, image in enumerate(images(row)):
            members[f"{key}.jpg" if COUNTS[row] == 1 else f"{key}.{page}.jpg"] = encoded(image)
    members = dict(sorted(members.items()))
    check(write_tar(tmp_path / folder / "a.tar", members), keys=keys)
    check(put(tmp_path / "loose" / folder, members), keys=keys)
    alone = write_tar(tmp_path / folder / "b.tar", {"x.json": TALKS[0]})
    assert read(alone, Talks(), on_error="raise")["sizes"] == [[]]
    assert not warnings(caplog)


def test_no_image_of_a_tar_is_dropped_or_added_in_silence(tmp_path):
    members = {"a.json": [], "a.jpg": photo(0), "a.depth.png": photo(1)}
    assert read(write_tar(tmp_path / "a.tar", members), Talks())["sizes"] == [[[40, 48]]]
    assert "a.depth.png" in str(load(tmp_path / "a.tar", Talks(), batch_size=1).layout)
    with pytest.raises(DataError, match="HEIC"):
        read(write_tar(tmp_path / "b.tar", {"a.json": [], "a.heic": b"\0\0\0\0ftypheic"}), Talks(), on_error="raise")
    path = write_tar(tmp_path / "c.tar", {"a.json": [], "b.json": [], "b.0.jpg": photo(0)})
    os.truncate(path, 2048)
    assert read(path, Talks(), batch_size=1)["__key__"] == ["a"]


@pytest.mark.parametrize("upright", [False, True])
def test_headers_give_the_size_that_the_decoder_finds(tmp_path, upright):
    (exif := Image.Exif())[0x0112] = 6
    formats = {"JPEG": "jpg", "PNG": "png", "WEBP": "webp", "TIFF": "tif", "GIF": "gif", "BMP": "bmp"}
    stored = [(encoded(photo(0, 200, 100), name, exif=exif), ending) for name, ending in formats.items()]
    members = {"a.json": []} | {f"a.{page}.{ending}": content for page, (content, ending) in enumerate(stored)}
    (recipe := Talks()).upright = upright
    (found,) = read(write_tar(tmp_path / "a.tar", members), recipe, on_error="raise")["sizes"]
    assert found[:3] == [[200, 100] if upright else [100, 200]] * 3
    opened = [Image.open(io.BytesIO(content)) for content, _ in stored]
    assert len(read([{"images": opened, "texts": []}], recipe, on_error="raise")["sizes"][0]) == len(stored)


def test_sizes_read_only_the_start_of_an_image(tmp_path, monkeypatch):
    class Sizes(Talks):
        def plan(self, samples, random):
            return {"sizes": samples.all_sizes("images").values[None]}

    lengths, read_ends = [], Members.read_ends
    monkeypatch.setattr(Members, "read_ends", lambda own, *ends: lengths.extend(own.size) or read_ends(own, *ends))
    path = write_tar(tmp_path / "a.tar", {"a.json": [], "a.0.jpg": encoded(photo(0, 600, 400)), "a.1.png": photo(0)})
    assert read(path, Sizes(), batch_size=1)["sizes"].tolist() == [[[400, 600], [40, 48]]]
    assert max(lengths) <= 2048
