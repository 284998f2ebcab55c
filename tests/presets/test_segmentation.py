"""Label maps stay on their pixels, in every layout."""

import colorsys

import datasets
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import daliload
from daliload.steps import Photometric
from tests.builders import encoded, load, photo, put, read, write_samples
from tests.pipeline.back_ends import BACK_ENDS, rendered
from tests.presets.dense_builders import label_map, painted
from tests.presets.vlm_builders import inputs

ITEMS = [{"image": painted(seed)[0], "annotation": label_map(seed)} for seed in range(3)]
PALETTE = [[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]]


def small(**settings):
    return daliload.preset("segmentation", **{"size": 64, **settings})


def stored_labels(source, **settings):
    return read(source, small(**settings), evaluation=True, on_error="raise")["labels"].numpy()


@BACK_ENDS
def test_after_any_draw_labels_and_paint_agree(options):
    batch = read(ITEMS, small(photometric=False, mean=0, std=1), repeats=16, **options)
    pixels, labels = batch["pixel_values"].cpu(), batch["labels"].cpu()
    assert (labels == 255).any() and not pixels.permute(0, 2, 3, 1)[labels == 255].any()
    for channel in range(3):
        assert pixels[:, channel][labels == channel + 1].min() > 0.2
        assert pixels[:, channel][labels != channel + 1].max() < 0.55


def test_a_crop_of_mostly_one_class_is_drawn_again():
    halves = np.zeros((32, 128), np.uint8)
    halves[:, 64:] = 1
    labels = read([{"image": photo(0, 128, 32), "mask": halves}], small(size=32, scale=[1, 1]), repeats=200)["labels"]
    assert (
        0.7 < ((labels.float().mean((1, 2)) - 0.5).abs() < 0.25).float().mean() < 0.95
    )  # 15 of 97 places, in 11 tries


@BACK_ENDS
def test_the_photometric_step_is_that_of_8_bit_hsv(options):
    def distorted(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(
            *np.floor((np.floor((pixel + 20.5).clip(0, 255)) * 0.8).clip(0, 255))
        )
        return colorsys.hsv_to_rgb(
            (round(hue * 180) - 12) % 180 / 180, min(int(round(saturation * 255) * 1.3), 255) / 255, value
        )

    drawn, image = {"offset": 20.5, "gain_before": 0.8, "saturation": 1.3, "hue": -12}, photo(0, 24, 24)
    view = daliload.View(size=24, steps=[Photometric()], dtype="uint8", layout="HWC")
    found = rendered([image], view, daliload.Crops(np.array([[0, 0, 24, 24]]), steps=[drawn]), options)[0].numpy()
    assert np.abs(found - np.apply_along_axis(distorted, 2, np.asarray(image, float))).mean() < 0.4


def test_every_layout_gives_the_stored_labels(tmp_path):
    images, maps = [own["image"] for own in ITEMS], [own["annotation"] for own in ITEMS]
    paletted = [own.convert("P") for own in maps]
    for own in paletted:
        own.putpalette(np.ravel(PALETTE).tolist())

    def files(image, annotation, values=maps):
        return {image.format(n): encoded(images[n]) for n in range(3)} | {
            annotation.format(n): values[n] for n in range(3)
        }

    ade = files("images/training/{}.jpg", "annotations/training/{}.png") | files(
        "images/validation/{}.jpg", "annotations/validation/{}.png"
    )
    ids = [Image.fromarray(np.uint8([7, 8, 11, 12])[np.asarray(own)]) for own in maps]
    city = files("leftImg8bit/val/ulm/{}_leftImg8bit.png", "gtFine/val/ulm/{}_gtFine_labelIds.png", ids)
    voc = files("JPEGImages/{}.jpg", "SegmentationClass/{}.png", paletted) | {"JPEGImages/9.jpg": None}
    voc |= {"ImageSets/Segmentation/train.txt": "0\r\n1\r\n2\r\n\r\n", "ImageSets/Segmentation/val.txt": "9"}
    sources = [
        *(ITEMS, datasets.Dataset.from_list(ITEMS), put(tmp_path / "city", city)),
        daliload.Source(put(tmp_path / "ade", ade), split="val"),
        tmp_path / "ade/images/training",
        daliload.Source(put(tmp_path / "voc", voc), split="train"),
        *(
            write_samples(
                tmp_path / f"{name}.tar", [{"jpg": encoded(a), name: b} for a, b in zip(images, maps, strict=True)]
            )
            for name in ("png", "seg.png")
        ),
    ]
    for source in sources:
        assert np.array_equal(stored_labels(source), maps), source
    assert np.array_equal(stored_labels([own | {"annotation": own["image"]} for own in ITEMS], colors=PALETTE), maps)
    assert np.array_equal(stored_labels(ITEMS, reduce_zero_label=True), np.array(maps) - np.uint8(1))
    with pytest.raises(daliload.DataError, match="holds the splits"):
        stored_labels(tmp_path / "ade")


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"jpg": encoded(painted(0)[0]), "png": painted(0)[0]}, "in colours"),
        ({"jpg": encoded(photo(0)), "png": label_map(0)}, "for 120x90 pixels"),
        ({"jpg": encoded(painted(0)[0]), "png": label_map(0)}, "label 3, and there are 3 classes"),
        ({"png": label_map(0)}, "no label map beside"),
    ],
)
def test_a_map_that_cannot_be_right_makes_its_sample_bad(tmp_path, members, cause):
    with pytest.raises(daliload.DataError, match=cause):
        stored_labels(write_samples(tmp_path / "a.tar", [members]), num_classes=3)


def test_segformer_takes_the_batch():
    config = transformers.SegformerConfig(
        num_labels=4, depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8
    )
    batch = next(iter(load(ITEMS, small(), batch_size=3)))
    assert batch["labels"].dtype == torch.int64
    assert transformers.SegformerForSemanticSegmentation(config)(**inputs(batch)).loss.isfinite()


def test_a_mask_of_0_and_255_is_refused_unless_more_classes_are_known():
    mask = 255 * (np.asarray(ITEMS[0]["annotation"]) > 0).astype(np.uint8)
    items = [ITEMS[0] | {"annotation": mask}]
    for num_classes in (None, 2):
        with pytest.raises(daliload.DataError, match="only 0 and 255"):
            stored_labels(items, num_classes=num_classes)
    assert np.array_equal(stored_labels(items, num_classes=3)[0], mask)


def test_a_mask_of_0_and_255_goes_by_colors():
    mask = np.uint8(np.asarray(label_map(0)) > 0)
    assert np.array_equal(stored_labels([ITEMS[0] | {"annotation": 255 * mask}], colors=[[0] * 3, [255] * 3])[0], mask)


def test_pack_keeps_the_pairs_and_lists_that_overlap_repeat_nothing(cli, tmp_path):
    for images, maps in (("a/images", "a/masks"), ("voc/JPEGImages", "voc/SegmentationClass")):
        put(tmp_path, {f"{images}/0.jpg": encoded(painted(0)[0]), f"{maps}/0.png": label_map(0)})
    put(tmp_path, {f"voc/ImageSets/Segmentation/{name}.txt": "0" for name in ("train", "trainval")})
    assert [cli("pack", f"source={name}", f"out={name}-packed", "num_workers=0")[0] for name in ("a", "voc")] == [0, 0]
    for source in (
        tmp_path / "a-packed",
        tmp_path / "voc-packed/trainval",
        daliload.Source(tmp_path / "voc", split="all"),
    ):
        assert np.array_equal(stored_labels(source), [label_map(0)])


def test_mask2former_trains_on_the_masks_that_its_processor_makes():
    batch = inputs(next(iter(load(ITEMS, small(masks=True), batch_size=3))))
    maps = batch.pop("labels")
    processor = transformers.Mask2FormerImageProcessor(ignore_index=255, do_resize=False)
    theirs = processor([photo(0, 64, 64)] * 3, list(maps.byte().numpy()), return_tensors="pt")
    for key in ("mask_labels", "class_labels"):
        assert [row.tolist() for row in batch[key]] == [row.tolist() for row in theirs[key]]
    stages = [f"stage{number}" for number in range(1, 5)]
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_features=stages
    )
    sizes = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_layers": 1, "decoder_layers": 2}
    config = transformers.Mask2FormerConfig(backbone_config=backbone, num_labels=4, train_num_points=64, **sizes)
    loss = transformers.Mask2FormerForUniversalSegmentation(config)(**batch).loss
    loss.backward()
    assert loss.isfinite() and loss > 0


def test_in_an_evaluation_mask2formers_masks_lie_on_the_resized_pixels():
    items = [{"image": photo(0, *size), "mask": np.ones(size[::-1], np.uint8)} for size in ((64, 32), (256, 256))]
    (batch,) = load(items, small(masks=True), evaluation=True)
    assert batch["pixel_mask"].sum((1, 2)).tolist() == [64 * 128, 64 * 64]
    assert torch.equal(torch.cat(batch["mask_labels"]), batch["pixel_mask"].float())
