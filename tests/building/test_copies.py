"""`pack` writes what the loader reads."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from PIL import Image
from pycocotools import mask as coco_masks

import daliload
from daliload import DataError, Source
from daliload.sources.source import as_source
from tests.builders import (
    Captions,
    encoded,
    keys,
    labels,
    listed,
    load,
    photo,
    picture,
    put,
    read,
    small,
    write_samples,
)
from tests.layouts import LAYOUTS, clips, detr, scene, segmentation, voc_xml
from tests.presets import vlm_builders
from tests.presets.dense_builders import instances, label_map, painted


def pack(source, out, **options):
    return daliload.pack(source, out=out, **{"num_workers": 0, "shuffle": False} | options)


def epoch(source, recipe):
    """Each batch as plain lists, and the classes."""
    has_classes = any(field.kind.name in ("label", "objects") for field in recipe.fields.values())
    with load(source, recipe, batch_size=1, shuffle=False, on_error="raise") as loader:
        return [listed(batch) for batch in loader], loader.classes if has_classes else None


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_from_its_copy_and_from_a_copy_of_that(tmp_path, name):
    source, recipes, splits, options = LAYOUTS[name](tmp_path / "in")
    assert set(pack(source, tmp_path / "first", shard_size=2, **options)) == set(splits or ["train"])
    assert set(pack(tmp_path / "first", tmp_path / "second")) == set(splits or ["train"])
    for split in splits or [None]:
        for number in range(len(recipes)):
            readings = []
            for place in (source, tmp_path / "first", tmp_path / "second"):
                recipe = LAYOUTS[name](tmp_path / f"{split}-{number}-{len(readings)}").recipes[number]
                readings.append(epoch(replace(as_source(place), split=split), recipe))
            if name == "tars":  # A key that an earlier tar had gets a number.
                for batch in readings[1][0] + readings[2][0]:
                    batch["__key__"] = [batch["__key__"][0].removesuffix("_2")]
            assert readings[0][0]
            assert readings[0] == readings[1] == readings[2]


def test_other_readers_find_a_tables_image_label_caption_and_row(tmp_path):
    rows = "file_name,label,text,size\na.jpg,dog,a dog,3\nb.jpg,cat,a cat,4\n"
    pack(put(tmp_path / "in", {"a.jpg": None, "b.jpg": None, "metadata.csv": rows}), tmp_path / "out")
    first, _ = webdataset.WebDataset(str(tmp_path / "out/train/shard-00000.tar"), shardshuffle=False)
    assert (first["jpg"], first["cls"], first["txt"]) == ((tmp_path / "in/a.jpg").read_bytes(), b"1", b"a dog")
    assert json.loads(first["json"])["size"] == "3"


def test_a_copy_is_filtered_weighed_and_extended_as_its_table_is(cli, tmp_path):
    rows = [{"file_name": f"{n}.jpg", "label": n % 2, "score": n} for n in range(4)]
    put(tmp_path / "in", {"metadata.jsonl": "\n".join(map(json.dumps, rows))} | {f"{n}.jpg": None for n in range(4)})
    pack("in", "out")
    assert keys(Source("out/train", where=[("score", ">", 1)])) == ["2", "3"]
    assert sorted(keys(Source("out/train", weights="score"), shuffle=True, batch_size=6)) == list("122333")
    put(tmp_path / "captions", {f"{n}.txt": f"t{n}" for n in range(4)})
    assert cli("pack", "source=captions", "out=out/train", "add=caption")[0] == 0
    assert read("out/[train,train_caption]", Captions())["caption"] == ["t0", "t1", "t2", "t3"]
    assert labels("out/[train,train_caption]") == [0, 1, 0, 1]


def test_conversations_with_images_inside_their_turns_give_the_same_tokens(tmp_path):
    def record(image):
        question = {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": "a"}]}
        return {"messages": [question, {"role": "assistant", "content": [{"type": "text", "text": "b"}]}]}

    table = put(tmp_path / "in", {"pictures/1.png": photo(1), "a.jsonl": json.dumps(record("pictures/1.png"))})
    expected = epoch(table / "a.jsonl", vlm_builders.vlm())[0][0]
    for number, source in enumerate([table / "a.jsonl", [record(photo(1))]]):
        pack(source, tmp_path / str(number))
        (batch,), _ = epoch(tmp_path / str(number), vlm_builders.vlm())
        assert (batch["input_ids"], batch["pixel_values"]) == (expected["input_ids"], expected["pixel_values"])


def test_a_text_brings_no_file_from_elsewhere_into_the_copy(tmp_path):
    secret = put(tmp_path, {"secret.key": "hidden", "in/.env.old": "hidden"}) / "secret.key"
    rows = [{"text": text} for text in (str(secret), "../secret.key", ".env.old")]
    pack(put(tmp_path / "in", {"a.jsonl": "\n".join(map(json.dumps, rows))}), tmp_path / "out")
    assert b"hidden" not in (tmp_path / "out/train/shard-00000.tar").read_bytes()


def test_a_remote_source_is_copied(tmp_path):
    import fsspec

    members = [{"jpg": picture(seed=n), "cls": n} for n in range(3)]
    fsspec.filesystem("memory").pipe(
        "/copies/train-0.tar", Path(write_samples(tmp_path / "0.tar", members)).read_bytes()
    )
    pack("memory://copies", tmp_path / "out")
    assert labels(tmp_path / "out/train") == [0, 1, 2]


def test_the_bytes_are_the_same_for_any_workers_and_a_second_call_keeps_them(tmp_path):
    source = LAYOUTS["an_imagefolder"](tmp_path / "in").source
    first = pack(source, tmp_path / "0", shuffle=True, chunk_size=1)
    assert first == pack(source, tmp_path / "2", shuffle=True, chunk_size=1, num_workers=2)
    assert first == pack(source, tmp_path / "0", shuffle=True, chunk_size=1)
    put(source, {"train/cat/1.txt": "corrected"})
    with pytest.raises(ValueError, match="overwrite=True"):
        pack(source, tmp_path / "0", shuffle=True, chunk_size=1)


def test_a_dict_of_sources_has_one_list_of_classes(tmp_path):
    pack({"val": [(photo(0), "dog")] * 2, "train": [(photo(0), "cat"), (photo(0), "dog")]}, tmp_path)
    assert labels(tmp_path / "val") == [1, 1]
    assert json.loads((tmp_path / "val/manifest.json").read_text())["classes"] == ["cat", "dog"]


def test_settings_act_on_the_copy(cli, tmp_path):
    members = [{"jpg": picture(), "cls": n + 1, "long.txt": f"t{n}", "json": {"score": n}} for n in range(4)]
    write_samples(tmp_path / "in/0.tar", members)
    settings = "storage.label_offset=-1", "storage.where=[[score,>,1]]", "storage.modality_name_map={long:caption}"
    assert cli("pack", "source=in", "out=out", "shuffle=false", *settings)[0] == 0
    assert (labels("out/train"), read("out/train", Captions())["caption"]) == ([2, 3], ["t2", "t3"])


def test_a_source_that_is_one_split_is_stored_under_its_name(tmp_path):
    assert list(pack(put(tmp_path / "test", ["a/1.jpg", "b/1.jpg"]), tmp_path / "out")) == ["test"]


def test_what_lies_outside_the_known_splits_is_a_split_or_refused(tmp_path):
    put(tmp_path / "in", [f"{split}/{name}/1.jpg" for split in ("train", "val", "extra") for name in "ab"])
    assert set(pack(tmp_path / "in", tmp_path / "out")) == {"train", "val", "extra"}
    table = put(tmp_path, {"a.csv": "text,split\na,train\nb,val\nc,\n"}) / "a.csv"
    with pytest.raises(DataError, match=r"1 rows of .* are in none of its splits"):
        pack(table, tmp_path / "rows")


def test_losses_are_refused_beyond_the_budget_and_recorded_within_it(tmp_path):
    source = put(tmp_path / "in", ["a/1.jpg", "b/1.jpg", "b/2.heic", "b/3.heic"])
    with pytest.raises(DataError, match="HEIC"):
        pack(source, tmp_path / "out")
    (loss,) = pack(source, tmp_path / "out", max_error_rate=0.5)["train"]["skipped"]
    assert "2 .heic files" in loss["cause"]


def test_missing_images_stop_the_copy_and_count_if_they_are_skipped(tmp_path):
    def table(missing):
        rows = "".join(f"{0 if n >= missing else 'gone'}.jpg,{n}\n" for n in range(60))
        return put(tmp_path / "in", {"0.jpg": None, "a.csv": "file_name,label\n" + rows}) / "a.csv"

    with pytest.raises(DataError, match=r"gone\.jpg' is missing"):
        pack(table(2), tmp_path / "a")
    assert pack(table(2), tmp_path / "a", on_error="skip")["train"]["samples"] == 58
    with pytest.raises(DataError, match="30 of the 60 samples"):
        pack(table(30), tmp_path / "b", on_error="skip")


def test_a_cut_tar_is_refused_or_gives_its_whole_samples(tmp_path):
    path = Path(write_samples(tmp_path / "0.tar", [{"jpg": picture(), "txt": "a" * 900}] * 3))
    with tarfile.open(path) as tar:
        path.write_bytes(path.read_bytes()[: tar.getmembers()[-1].offset_data + 10])
    with pytest.raises(DataError, match="is incomplete"):
        pack(path, tmp_path / "out")
    assert pack(path, tmp_path / "out", on_error="skip")["train"]["samples"] == 2


def test_a_source_of_several_readings_is_asked_about(tmp_path):
    voc = put(
        tmp_path / "voc",
        {"JPEGImages/0.jpg": scene(0), "Annotations/0.xml": voc_xml([]), "SegmentationClass/0.png": label_map(0)},
    )
    captions = {"images": [{"id": 10, "file_name": "0.png"}], "annotations": [{"image_id": 10, "caption": "a"}]}
    coco = put(tmp_path / "coco", instances(1) | {"annotations/captions_train2017.json": captions})
    for source in (voc, coco):
        with pytest.raises(DataError, match="layout='objects'"):
            pack(source, tmp_path / "out")
        pack(source, tmp_path / f"{source.name}-objects", layout="objects")
        assert epoch(tmp_path / f"{source.name}-objects", detr()) == epoch(source, detr())


@pytest.mark.parametrize("name", ["cocos_instances", "vocs_boxes", "yolo", "the_hubs_objects"])
def test_max_side_scales_boxes_and_masks(tmp_path, name):
    source = LAYOUTS[name](tmp_path / "in").source
    pack(source, tmp_path / "out", max_side=40)
    large, shrunk = (
        epoch(Source(place, split="train?"), detr(size=size, masks=None))[0]
        for place, size in ((source, 90), (tmp_path / "out", 30))
    )
    for before, after in zip(large, shrunk, strict=True):
        (before,), (after,) = before["targets"], after["targets"]
        states_its_size = name in ("cocos_instances", "vocs_boxes")
        assert after["orig_size"] == ([90, 120] if states_its_size else [30, 40])
        assert after["labels"] == before["labels"]
        assert np.allclose(np.multiply(after["boxes"], 3), before["boxes"], atol=1e-3)
        assert np.allclose(np.multiply(after["area"], 9), before["area"], rtol=1e-3)
        for mask, smaller in zip(before.get("masks", ()), after.get("masks", ()), strict=True):
            assert (np.array(mask)[1::3, 1::3] != smaller).mean() < 0.03


def test_max_side_scales_a_run_length_mask_and_the_boxes_of_a_sideways_photo(tmp_path):
    (mask := np.zeros((90, 120), np.uint8))[30:60, 60:90] = 1
    code = coco_masks.encode(np.asfortranarray(mask))
    objects = [
        {
            "bbox": [60, 30, 30, 30],
            "category_id": 0,
            "iscrowd": 0,
            "segmentation": code | {"counts": code["counts"].decode()},
        }
    ]
    (exif := Image.Exif())[0x112] = 6
    pack(
        [{"image": encoded(painted(0)[0].transpose(Image.ROTATE_90), exif=exif), "objects": objects}],
        tmp_path,
        max_side=40,
    )
    ((target,),) = [batch["targets"] for batch in epoch(tmp_path, detr(size=30, masks=True))[0]]
    assert np.allclose(target["boxes"], [[20, 10, 30, 20]]) and np.array_equal(target["masks"][0], mask[1::3, 1::3])


@pytest.mark.parametrize("as_stored", [np.asarray, lambda labels: labels.convert("RGB")])
def test_max_side_never_blends_a_label_map(tmp_path, as_stored):
    sparse = label_map(0).point(lambda label: 7 * label)
    pack([(painted(0)[0], as_stored(sparse))], tmp_path, max_side=50)
    assert read(tmp_path, segmentation(), evaluation=True)["labels"].unique().tolist() == [0, 7, 14, 21]


def test_max_side_shrinks_a_tables_videos_and_frames(tmp_path):
    for name in ("a_list_of_videos", "folders_of_frames"):
        source, _, _, options = LAYOUTS[name](tmp_path / name)
        pack(source, tmp_path / f"{name}-out", max_side=8, **options)
        assert labels(tmp_path / f"{name}-out", clips()) == labels(source, clips())


def with_column(root, cells, header="label"):
    rows = "".join(f"{number}.jpg,{cell}\n" for number, cell in enumerate(cells))
    return put(root, {"metadata.csv": f"file_name,{header}\n{rows}"} | {f"{n}.jpg": None for n in range(len(cells))})


def test_several_labels_that_spaces_part_stay_several(tmp_path):
    pack(with_column(tmp_path / "in", ["a b", "b", "a c", "c"]), tmp_path / "out")
    assert labels(tmp_path / "out", small(multi_label=True)) == [[1, 1, 0], [0, 1, 0], [1, 0, 1], [0, 0, 1]]


def test_a_renamed_column_wins_in_the_copy_too(tmp_path):
    table = with_column(tmp_path / "in", ["0,5", "1,6"], header="label,coarse")
    pack(Source(table, modality_name_map={"coarse": "label"}, label_offset=-5), tmp_path / "out")
    assert labels(tmp_path / "out") == [0, 1]


def test_an_item_keeps_its_number_as_its_id_and_its_tensors_as_its_boxes(tmp_path):
    objects = [{"boxes": torch.tensor([[1.0, 2, 20 + n, 30]]), "labels": torch.tensor([0])} for n in range(3)]
    items = [(scene(0), own) for own in objects]
    pack(items, tmp_path, shuffle=True)
    for source in (items, tmp_path):
        targets = [batch["targets"][0] for batch in epoch(source, detr(box_format="xyxy"))[0]]
        right_sides = {target["image_id"][0]: round(target["boxes"][0][2]) for target in targets}
        assert right_sides == {0: 20, 1: 21, 2: 22}


def test_max_side_scales_boxes_in_a_cell_of_json(tmp_path):
    cell = json.dumps({"bbox": [[60, 30, 30, 15]], "category": [0]}).replace('"', '""')
    table = put(tmp_path / "in", {"0.jpg": scene(0), "metadata.csv": f'file_name,objects\n0.jpg,"{cell}"\n'})
    pack(table, tmp_path / "out", max_side=40)
    (batch,), _ = epoch(tmp_path / "out", detr(size=30))
    assert np.allclose(batch["targets"][0]["boxes"], [[20, 10, 30, 15]])


def test_a_split_without_annotations_is_copied_without_classes(tmp_path):
    files = {"train/images/0.jpg": scene(0), "train/masks/0.png": label_map(0), "test/images/1.jpg": scene(1)}
    manifests = pack(put(tmp_path / "in", files), tmp_path / "out")
    assert {name: manifest["samples"] for name, manifest in manifests.items()} == {"train": 1, "test": 1}
    assert not manifests["test"].get("classes")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["test_a-0", "test_a-1", "test_b-0"], {"test_a": 2, "test_b": 1}),
        (["test-00000-of-00002-ab", "test-00001-of-00002-cd"], {"test": 2}),
    ],
)
def test_variants_of_a_split_stay_apart_and_its_shards_together(tmp_path, names, expected):
    for name in ("train-0", *names):
        write_samples(tmp_path / f"in/{name}.tar", [{"jpg": picture(), "cls": 0}])
    manifests = pack(tmp_path / "in", tmp_path / "out")
    assert {name: manifest["samples"] for name, manifest in manifests.items()} == {"train": 1} | expected


def test_a_shrunk_detection_set_keeps_the_sizes_that_its_annotations_were_of(tmp_path):
    def sizes_and_boxes(source):
        labels = read(source, daliload.preset("detr"), evaluation=True, shuffle=None, batch_size=1)["labels"]
        return [one["orig_size"].tolist() for one in labels], np.concatenate([one["boxes"] for one in labels])

    source = put(tmp_path / "coco", instances(3))
    daliload.pack(source, out=tmp_path / "copy", max_side=40, shuffle=False, num_workers=0)
    sizes, boxes = sizes_and_boxes(source)
    copied_sizes, copied_boxes = sizes_and_boxes(tmp_path / "copy/train")
    assert copied_sizes == sizes and max(sizes[0]) > 40
    assert np.allclose(copied_boxes, boxes, atol=1e-3)
