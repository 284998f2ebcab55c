"""Boxes and masks stay on their objects, beside pycocotools, transformers and torchvision."""

import json
import re

import datasets
import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert, masks_to_boxes

import daliload
from tests.builders import encoded, load, put, write_samples
from tests.pipeline.back_ends import BACK_ENDS
from tests.presets.dense_builders import COLORS, instances, painted
from tests.presets.vlm_builders import inputs

AS_STORED = {"size": 90, "augment": False, "transformers_format": False, "class_ids": "stored"}


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return put(tmp_path_factory.mktemp("coco"), instances(6))


def targets(source, **settings):
    recipe = daliload.preset("detr", **AS_STORED | settings)
    return [own for batch in load(source, recipe, shuffle=False, on_error="raise") for own in batch["targets"]]


@BACK_ENDS
@pytest.mark.parametrize(("name", "settings"), [("detr", {"size": 100, "max_size": 120}), ("vitdet", {"size": 96})])
def test_after_any_draw_box_mask_and_paint_agree(coco, options, name, settings):
    recipe = daliload.preset(name, **settings, masks=True, mean=0, std=1)
    for batch in load(coco, recipe, repeats=6, **options):
        for pixels, valid, own in zip(
            batch["pixel_values"].cpu(), batch["pixel_mask"].cpu(), batch["labels"], strict=True
        ):
            own = {key: value.cpu() for key, value in own.items()}
            assert [valid[:, 0].sum(), valid[0].sum()] == own["size"].tolist() and not pixels[:, valid == 0].any()
            boxes = box_convert(own["boxes"], "cxcywh", "xyxy") * own["size"][[1, 0, 1, 0]]
            for channel, category in enumerate(COLORS):
                paint, found = pixels[channel] > 0.5, own["class_labels"] == category
                if not found.any() or (boxes[found][0, 2:] - boxes[found][0, :2]).min() < 2.5:
                    assert min(paint.any(0).sum(), paint.any(1).sum()) <= 3
                    continue
                for mask in (paint[None], own["masks"][found]):
                    assert (masks_to_boxes(mask) + torch.tensor([0, 0, 1, 1]) - boxes[found]).abs().max() <= 1


def test_masks_at_the_stored_size_are_pycocotools(tmp_path):
    files, rng = instances(3), np.random.default_rng(0)
    for own in files["annotations/instances_train2017.json"]["annotations"][::3]:
        own["segmentation"] = rng.uniform(-5, 110, (2, 14)).round(2).tolist()
    oracle = COCO(put(tmp_path, files) / "annotations/instances_train2017.json")
    for own in targets(tmp_path, masks=True):
        assert np.array_equal(own["masks"], [oracle.annToMask(one) for one in oracle.imgToAnns[own["image_id"].item()]])


def test_an_evaluation_is_the_processors_and_its_truth_scores_1(coco):
    loader, oracle = (
        load(coco, daliload.preset("detr", size=77, max_size=99), evaluation=True),
        COCO(coco / "annotations/instances_train2017.json"),
    )
    processor, results = transformers.DetrImageProcessor(size={"shortest_edge": 77, "longest_edge": 99}), []
    for batch in loader:
        for pixels, own in zip(batch["pixel_values"], batch["labels"], strict=True):
            image, objects = painted((number := own["image_id"].item()) - 10)
            wanted = processor(image, annotations={"image_id": number, "annotations": objects}, return_tensors="pt")
            assert (pixels - wanted["pixel_values"][0]).abs().mean() < 0.005
            assert all(torch.allclose(own[key], value, rtol=1e-4) for key, value in wanted["labels"][0].items())
            boxes = box_convert(own["boxes"] * own["orig_size"][[1, 0, 1, 0]], "cxcywh", "xywh").tolist()
            results += [
                {"image_id": number, "category_id": label, "bbox": box, "score": 1}
                for label, box in zip(own["class_labels"].tolist(), boxes, strict=True)
            ]
    judge = COCOeval(oracle, oracle.loadRes(results), "bbox")
    judge.evaluate(), judge.accumulate(), judge.summarize()
    assert judge.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(("class_ids", "labels"), [("stored", [1, 3, 7]), ("from_0", [0, 1, 2]), ("from_1", [1, 2, 3])])
def test_classes_are_numbered_as_asked_with_the_map_back(coco, class_ids, labels):
    loader = load(coco, daliload.preset("vitdet", size=32, class_ids=class_ids), evaluation=True)
    assert next(iter(loader))["labels"][0]["class_labels"].tolist() == labels
    assert [(loader.recipe.category_ids[n], loader.recipe.class_names[n]) for n in labels] == [
        (1, "red"),
        (3, "green"),
        (7, "blue"),
    ]


def test_every_layout_gives_the_same_boxes(coco, tmp_path):
    scenes, names = [painted(seed) for seed in range(6)], list("abcdefgh")
    lines = [
        "\ufeff"
        + "".join(
            f"{one['category_id']} {(x + w / 2) / 120} {(y + h / 2) / 90} {w / 120} {h / 90}\r\n" * 2
            for one in own
            for x, y, w, h in [one["bbox"]]
        )
        for _, own in scenes
    ]

    def yolo(images, labels):
        return {f"{images}/{n}.png": scenes[n][0] for n in range(6)} | {f"{labels}/{n}.txt": lines[n] for n in range(6)}

    put(
        tmp_path / "yolo",
        yolo("images/train", "labels/train")
        | {"data.yaml": f"path: /gone\ntrain: images/train\nnames: {names}\ndownload: exit"},
    )
    put(tmp_path / "export", yolo("train/images", "train/labels") | yolo("valid/images", "valid/labels"))
    columns = [
        {"bbox": [one["bbox"] for one in own], "category": [one["category_id"] for one in own]} for _, own in scenes
    ]
    features = {
        "image": datasets.Image(),
        "objects": {
            "bbox": datasets.List(datasets.List(datasets.Value("float32"))),
            "category": datasets.List(datasets.ClassLabel(names=names)),
        },
    }
    hub = datasets.Dataset.from_dict(
        {"image": [image for image, _ in scenes], "objects": columns}, datasets.Features(features)
    )
    rows = "\n".join(json.dumps({"file_name": f"{n}.png", "objects": own}) for n, own in enumerate(columns))
    sources = [
        *(coco, coco / "annotations/instances_train2017.json", hub),
        *(tmp_path / name for name in ("yolo", "yolo/data.yaml", "yolo/images/train")),
        daliload.Source(tmp_path / "export", split="val"),
        put(tmp_path / "folder", {f"{n}.png": scenes[n][0] for n in range(6)} | {"metadata.jsonl": rows}),
        write_samples(tmp_path / "a.tar", [{"png": image, "json": {"annotations": own}} for image, own in scenes]),
        [{"image": image, "objects": own} for image, own in scenes],
    ]
    expected = box_convert(torch.tensor([one["bbox"] for _, own in scenes for one in own]).float(), "xywh", "xyxy")
    for source in sources:
        found = targets(source)
        assert torch.allclose(torch.cat([own["boxes"] for own in found]), expected, atol=1e-3), source
        assert [own["labels"].tolist() for own in found] == [[1, 3, 7]] * 6
    assert [load(own, daliload.preset("detr")).classes for own in (hub, tmp_path / "yolo")] == [names] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [130, 0, 5, 5]}, "outside the image"),
        ({"bbox": [5, 5, -2, 5]}, "negative side"),
        ({"bbox": [5, 5, 5]}, "field 'objects'"),
        ({"category_id": 2}, "class 2"),
        ({"category_id": 8}, "class 8"),
        ({"segmentation": {"size": [90, 120], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "far beyond"),
        ({"image_id": 99}, "has the id 99 0 times"),
        ({"width": 121}, "for 121x90 pixels"),
    ],
)
def test_an_object_that_cannot_be_right_makes_its_sample_bad(tmp_path, change, cause):
    files = instances(1)
    files["annotations/instances_train2017.json"]["images" if "width" in change else "annotations"][0].update(change)
    with pytest.raises(daliload.DataError, match=cause):
        targets(put(tmp_path, files), masks=True)


@pytest.mark.parametrize(
    "line", ["0 0.5 0.5 1.2 0.5", "2 0.5 0.5 0.1 0.1", "0.5 0.5 0.5 0.1 0.1", "0 .5 .5 .1 .1\n0 0 0 1 0 1 1"]
)
def test_a_faulty_line_of_yolos_makes_its_sample_bad_and_no_file_means_no_object(tmp_path, line):
    files = {
        "images/a.jpg": None,
        "images/b.jpg": None,
        "labels/b.txt": line,
        "data.yaml": "train: images\nnames: {0: x, 1: y}",
    }
    (batch,) = load(put(tmp_path, files), daliload.preset("detr", size=16), evaluation=True)
    assert (batch["__key__"], batch["labels"][0]["boxes"].shape) == (["images/a"], (0, 4))


@pytest.mark.parametrize("upright", [False, True])
def test_a_stated_size_says_whether_boxes_are_of_the_turned_photo(upright):
    image, objects = painted(0)
    (exif := Image.Exif())[0x112] = 6
    stored = encoded(image.transpose(Image.ROTATE_90) if upright else image, "PNG", exif=exif)
    (batch,) = load(
        [{"image": stored, "objects": objects, "width": 120, "height": 90}],
        daliload.preset("detr", **AS_STORED),
        shuffle=False,
    )
    assert np.array_equal((255 * batch["images"][0]).round().permute(1, 2, 0), image)


def test_the_models_take_the_batches_also_with_an_empty_image_and_a_crowd():
    image, objects = painted(0)
    items = [{"image": image, "objects": own} for own in (objects, [], [objects[1] | {"iscrowd": 1}])]
    (batch,) = load(items, daliload.preset("detr", size=64), batch_size=3, shuffle=False)
    assert [len(own["boxes"]) for own in batch["labels"][1:]] == [0, 0]
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    layers = {
        f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 16))
    }
    detr = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, d_model=32, num_labels=8, **layers)
    )
    assert detr(**inputs(batch)).loss.isfinite()
    (batch,) = load(
        items, daliload.preset("vitdet", size=64, scale=[1, 1], transformers_format=False), batch_size=3, shuffle=False
    )
    (features := torch.nn.Conv2d(3, 4, 8, 8)).out_channels = 4
    anchors = torchvision.models.detection.rpn.AnchorGenerator(((16,),), ((1.0,),))
    losses = torchvision.models.detection.MaskRCNN(features, 9, 64, 64, rpn_anchor_generator=anchors)(
        batch["images"], batch["targets"]
    )
    assert sum(losses.values()).isfinite() and "loss_mask" in losses


@pytest.mark.parametrize("classes", [None, ["blue", "red"]])
def test_the_map_back_holds_for_a_repeated_name_and_for_a_given_list(tmp_path, classes):
    coco = (files := instances(2))["annotations/instances_train2017.json"]
    coco["categories"] = [{"id": n, "name": name} for n, name in ((0, "red"), (1, "red"), (7, "blue"))][bool(classes) :]
    coco["annotations"] = [
        own | {"image_id": f"x{own['image_id']}"} for own in coco["annotations"] if own["category_id"] != 3
    ]
    coco["images"] = [own | {"id": f"x{own['id']}"} for own in coco["images"]]
    loader = load(
        daliload.Source(put(tmp_path, files), classes=classes), daliload.preset("detr", size=16), evaluation=True
    )
    found = [
        (own["image_id"].item(), [loader.recipe.category_ids[n] for n in own["class_labels"]])
        for own in next(iter(loader))["labels"]
    ]
    assert found == [(0, [1, 7]), (1, [1, 7])]


def test_yolos_keypoints_are_no_polygon_and_a_set_without_any_label_is_refused(tmp_path):
    files = {
        "images/a.png": painted(0)[0],
        "labels/a.xml": "",
        "data.yaml": "train: images\nnames: [x]\nkpt_shape: [2, 2]",
    }
    with pytest.raises(daliload.DataError, match=r"would be .*labels/a\.txt"):
        targets(put(tmp_path, files))
    assert targets(put(tmp_path, {"labels/a.txt": "0 .5 .5 .1 .2 .75 .75 .85 .85"}))[0]["boxes"].tolist() == [
        [54, 36, 66, 54]
    ]


def test_ids_may_have_a_point_and_a_file_that_is_no_json_is_refused_with_the_cause(tmp_path):
    name = "annotations/instances_train2017.json"
    text = json.dumps((files := instances(1))[name], default=int)
    found = targets(put(tmp_path, files | {name: re.sub(r'(id": \d+)', r"\1.0", text)}))
    assert (found[0]["image_id"].item(), found[0]["labels"].tolist()) == (10, [1, 3, 7])
    with pytest.raises(daliload.DataError, match="as COCO's instances: Expecting value"):
        targets(put(tmp_path, {name: text.replace('"iscrowd": 0', '"iscrowd": ,')}))
