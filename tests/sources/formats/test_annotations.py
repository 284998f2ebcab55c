"""COCO, YOLO, VOC and label maps as people have them. What could be read in two ways ends the run."""

import datasets
import numpy as np
import pytest
from PIL import Image

from daliload import DataError, Source
from tests.builders import encoded, labels, load, photo, picture, put, read, small, write_samples
from tests.layouts import detr, scene, segmentation, voc_xml

BOX = [[4, 6, 14, 18]]
LINE = f"1 {9 / 120} {12 / 90} {10 / 120} {12 / 90}\n"
XML = voc_xml([("dog", (5, 7, 14, 18))])


def targets(source, **settings):
    with load(source, detr(**settings), shuffle=False) as loader:
        return [target for batch in loader for target in batch["targets"]], loader.recipe


def boxes(source, **settings):
    return [target["boxes"].round().tolist() for target in targets(source, **settings)[0]]


def coco(names, ids, image="1.jpg", **annotation):
    objects = [{"image_id": 1, "category_id": id, "bbox": [4, 6, 10, 12]} | annotation for id in ids]
    categories = [{"id": id, "name": name} for id, name in names.items()]
    return {"images": [{"id": 1, "file_name": image}], "annotations": objects, "categories": categories}


FILES = {
    "any name": {"images/1.jpg": 0, "result.json": coco({1: "a"}, [1], "images/1.jpg"), "notes.json": {"a": 1}},
    "any name in annotations/": {"train/1.jpg": 0, "annotations/train.json": coco({1: "a"}, [1])},
    "an id as text": {"1.jpg": 0, "instances.json": coco({1: "a"}, ["1"], image_id="1")},
    "NaN": {"1.jpg": 0, "instances.json": coco({1: "a"}, [1], area=float("nan"))},
    "labels beside": {"data/1.jpg": 0, "data/1.txt": LINE, "obj.names": "cat\ndog"},
    "UTF-16": {"images/1.jpg": 0, "labels/1.TXT": LINE.encode("utf-16")},
    "a list from the root": {
        "images/1.jpg": 0,
        "labels/1.txt": LINE,
        "lists/a.txt": "images\\1.jpg",
        "a.yaml": "train: lists/a.txt\nnc: 2",
    },
    "a model's YAML": {"images/1.jpg": 0, "labels/1.txt": LINE, "yolov8n.yaml": "nc: 80\nbackbone: []"},
    "VOC without lists": {"JPEGImages/1.jpg": 0, "Annotations/1.xml": XML},
    "XML beside": {"train/1.jpg": 0, "train/1.xml": XML},
    "XML in annotations/": {"Images/1.jpg": 0, "Annotations/1.xml": XML},
    "a NAS": {"images/1.jpg": 0, "images/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg": 0, "labels/1.txt": LINE},
}


@pytest.mark.parametrize("name", FILES)
def test_each_form_gives_the_same_box(tmp_path, name):
    put(tmp_path, {path: scene(0) if content == 0 else content for path, content in FILES[name].items()})
    assert boxes(tmp_path) == [BOX]


def test_darknets_lists_are_splits(tmp_path):
    files = {f"obj/{n}.jpg": scene(0) for n in range(3)} | {f"obj/{n}.txt": LINE for n in range(3)}
    root = put(
        tmp_path / "data", files | {"train.txt": "data/obj/0.jpg\ndata/obj/2.jpg", "valid.txt": "data/obj/1.jpg"}
    )
    assert read(Source(root, split="val"), detr())["__key__"] == ["obj/1"]


def test_an_object_marked_ignore_is_no_target(tmp_path):
    assert boxes(put(tmp_path, {"1.jpg": scene(0), "a.json": coco({1: "a"}, [1], ignore=1)})) == [[]]


def test_cocos_splits_have_one_list_of_classes_and_each_its_own_ids(tmp_path):
    files = {
        "annotations/instances_train.json": coco({1: "cat", 2: "dog", 4: "fox"}, [4, 2]),
        "annotations/instances_val.json": coco({1: "fox", 2: "owl", 9: "emu"}, [1, 2, 9]),
    }
    put(tmp_path, files | {"train/1.jpg": scene(0), "val/1.jpg": scene(0)})
    expected = {"train": [["fox", "dog"]], "val": [["fox", "owl", "emu"]]}
    expected["all"] = expected["train"] + expected["val"]
    for split, names in expected.items():
        found, recipe = targets(Source(tmp_path, split=split))
        assert recipe.class_names == ["background", "cat", "dog", "fox", "owl", "emu"]
        assert [[recipe.class_names[label] for label in target["labels"]] for target in found] == names
    found, recipe = targets(tmp_path / "annotations/instances_val.json", class_ids="stored")
    assert found[0]["labels"].tolist() == [4, 5, 9]
    assert [recipe.category_ids[label] for label in found[0]["labels"]] == [1, 2, 9]


def test_parquet_files_that_declare_other_orders_are_numbered_by_name(tmp_path):
    for split, names in (("train", ["a", "b"]), ("val", ["c", "a"])):
        features = datasets.Features({"image": datasets.Value("binary"), "label": datasets.ClassLabel(names=names)})
        table = datasets.Dataset.from_dict({"image": [picture()] * 2, "label": [0, 1]}, features)
        table.to_parquet(tmp_path / f"{split}.parquet")
    assert [labels(Source(tmp_path, split=split)) for split in ("train", "val", "all")] == [
        [0, 1],
        [2, 0],
        [0, 1, 2, 0],
    ]


def test_a_holdout_folder_is_numbered_as_its_recipes_training_data(tmp_path):
    put(tmp_path, [f"{path}/1.jpg" for path in ("photos/cat", "photos/dog", "photos/fox", "held/cat", "held/fox")])
    put(tmp_path, [f"{path}/1.jpg" for path in ("more/ant", "more/fox", "other/x", "other/y")])
    train = load(tmp_path / "photos", batch_size=1)
    for name, expected in (("held", [0, 2]), ("more", [3, 2]), ("other", [0, 1])):
        assert labels(tmp_path / name, train.recipe, evaluation=True) == expected
    recipe = small()
    assert labels(tmp_path / "held", recipe) == [0, 1]
    with pytest.raises(DataError, match="Build the training loader first"):
        labels(tmp_path / "photos", recipe)


def hub(*of_each_image, **columns):
    return [
        {"image": scene(0), "objects": {"bbox": own, "category": [0] * len(own), **columns}} for own in of_each_image
    ]


@pytest.mark.parametrize(
    "items",
    [
        hub([[4, 6, 14, 18]]),
        hub([[4, 6, 14, 18]], area=[77]),
        hub([[14, 6, 4, 18]], [[60, 50, 110, 80]]),  # One is swapped, and the other fits only as corners.
        hub(*[[]] * 50, [[4, 6, 14, 18]]),
    ],
)
def test_boxes_that_may_be_corners_need_their_format(items):
    with pytest.raises(DataError, match="box_format='xywh'"):
        boxes(items)
    assert boxes(items[-1:], box_format="xyxy") == [items[-1]["objects"]["bbox"]]


def test_boxes_are_sizes_where_the_data_set_leaves_no_other_reading():
    assert boxes(hub([[4, 6, 10, 12]], area=[120])) == [BOX]
    assert boxes(hub([[4, 6, 10, 12]], [[50, 40, 20, 10]])) == [BOX, [[50, 40, 70, 50]]]


def test_ids_are_not_renumbered_without_a_list(tmp_path):
    record = {"id": 507, "annotations": [{"bbox": [4, 6, 10, 12], "category_id": 7, "iscrowd": 0}]}
    source = write_samples(
        tmp_path / "0.tar", [{"jpg": scene(0), "json": own} for own in (record, {"id": 9, "annotations": []})]
    )
    with pytest.raises(DataError, match="needs the list of classes"):
        targets(source, class_ids="from_0")
    assert [target["image_id"].item() for target in targets(source, class_ids="stored")[0]] == [507, 9]


SQUARE = np.pad(np.ones((20, 20), np.uint8), ((10, 10), (14, 14)))


def maps(source, **settings):
    return read(source, segmentation(**settings), evaluation=True)["labels"].tolist()


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/1.jpg", "masks/1_mask.png"),
        ("images/1_sat.jpg", "masks/1_mask.png"),
        ("Images/train/1.jpg", "Masks/train/1-seg.PNG"),
        ("1.jpg", "1_mask.png"),
        ("1.png", "1_mask.png"),
        ("train/a_jpg.rf.1b.jpg", "train/a_jpg.rf.1b_mask.png"),
        ("JPEGImages/1.jpg", "SegmentationClass/1.png"),
    ],
)
def test_a_mask_is_found_by_its_ending(tmp_path, image, mask):
    assert maps(put(tmp_path, {image: photo(0), mask: Image.fromarray(SQUARE)})) == [SQUARE.tolist()]


def test_masks_of_two_endings_are_refused(tmp_path):
    with pytest.raises(DataError, match="end in several ways"):
        maps(put(tmp_path, ["images/1.jpg", "masks/1_mask.png", "masks/1_edge.png"]))


@pytest.mark.parametrize(
    ("rare", "settings", "cause"),
    [
        (255 * SQUARE, {}, "only 0 and 255"),
        (np.where(SQUARE, 255, np.eye(40, 48) * 128).astype(np.uint8), {"num_classes": 2}, "the value 255"),
        (Image.fromarray(255 * SQUARE).convert("P"), {}, "only 0 and 255"),
        (np.stack([SQUARE, 0 * SQUARE, 0 * SQUARE], axis=2), {}, "in colours"),
        (9 * SQUARE, {"colors": [[0, 0, 0]]}, "which `colors` lacks"),
        (encoded(Image.fromarray(SQUARE)), {}, "JPEG"),
    ],
)
def test_a_rare_map_in_doubt_is_never_replaced(rare, settings, cause):
    with pytest.raises(DataError, match=cause):
        maps([(photo(0), 0 * SQUARE)] * 30 + [(photo(0), rare)], **settings)


def test_255_is_ignored_where_that_is_known():
    void = np.where(np.eye(40, 48), 255, SQUARE).astype(np.uint8)
    (voc := Image.fromarray(void)).putpalette([0] * 765 + [224, 224, 192])
    for mask, settings in ((void, {"ignore_255": True}), (void, {"num_classes": 2}), (voc, {})):
        assert maps([(photo(0), mask)], **settings) == [void.tolist()]


def test_colors_hold_for_a_palette_in_any_order():
    masks = [Image.fromarray(SQUARE), Image.fromarray(1 - SQUARE)]
    masks[0].putpalette([0, 0, 0, 200, 0, 0])
    masks[1].putpalette([200, 0, 0, 0, 0, 0])
    assert maps([(photo(0), mask) for mask in masks], colors=[[0, 0, 0], [200, 0, 0]]) == [SQUARE.tolist()] * 2


def test_lists_beside_paired_folders_are_not_ignored(tmp_path):
    put(tmp_path, {f"{folder}/{n}.png": Image.fromarray(SQUARE) for folder in ("images", "masks") for n in "ab"})
    with pytest.raises(DataError, match=r"splits/val\.txt may list"):
        maps(put(tmp_path, {"splits/val.txt": "b\n"}))


def test_a_folder_of_yolos_images_that_has_lost_its_labels_is_refused(tmp_path):
    files = {"a/images/0.jpg": scene(0), "a/labels/0.txt": LINE, "b/images/0.jpg": scene(0)}
    put(tmp_path, files | {"data.yaml": "train: [a/images, b/images]\nnames: [cat, dog]"})
    with pytest.raises(DataError, match=r"b/labels/0\.txt"):
        boxes(tmp_path)


def named(*names):
    return voc_xml([(name, (5, 7, 14, 18)) for name in names])


def test_vocs_splits_have_one_list_of_classes(tmp_path):
    put(tmp_path, {"train/0.jpg": scene(0), "train/0.xml": named("cat", "dog")})
    put(tmp_path, {"val/0.jpg": scene(0), "val/0.xml": named("dog")})
    for source in (Source(tmp_path, split="val"), tmp_path / "val"):
        (target,), recipe = targets(source)
        assert (recipe.class_names, target["labels"].tolist()) == (["background", "cat", "dog"], [2])


def test_two_spellings_of_an_objects_class_need_the_list_of_classes(tmp_path):
    put(tmp_path, {"0.jpg": scene(0), "0.xml": named("Cat", "cat")})
    with pytest.raises(DataError, match="differ only in their spelling"):
        targets(tmp_path)
    (target,), _ = targets(Source(tmp_path, classes=["cat"]))
    assert target["labels"].tolist() == [1, 1]


def test_a_holdout_folders_other_spelling_is_the_same_class(tmp_path):
    put(tmp_path, [f"{path}/1.jpg" for path in ("photos/cat", "photos/dog", "photos/fox", "held/Cat", "held/Fox")])
    train = load(tmp_path / "photos", batch_size=1)
    assert labels(tmp_path / "held", train.recipe, evaluation=True) == [0, 2]


@pytest.mark.parametrize("stray", ["train_config.json", "pets/@__thumb/1.jpg", "pets/~snapshot/cat/1.jpg"])
def test_a_runs_own_file_and_a_nass_folders_change_nothing(tmp_path, stray):
    put(tmp_path, {"pets/cat/1.jpg": None, "pets/dog/2.jpg": None, stray: {"epochs": 3} if "json" in stray else None})
    assert labels(tmp_path / "pets") == [0, 1]


def test_one_box_beyond_its_image_raises_no_doubt_if_its_neighbours_cannot_be_corners():
    assert len(boxes(hub([[14, 6, 4, 18], [60, 50, 110, 80]]))[0]) == 2
