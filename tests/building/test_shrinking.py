import io
import json
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image

import daliload
from daliload import DataError
from tests.builders import encoded, photo

WIDE = photo(0, 100, 60).resize((400, 240), Image.BICUBIC)
LABELS = Image.fromarray((np.asarray(WIDE)[..., 0] // 64 * 50).astype(np.uint8))


def packed(folder, members, **options):
    daliload.pack({"train": [0]}, lambda number: (number, members), folder, num_workers=0, **options)
    (sample,) = webdataset.WebDataset(str(folder / "train/shard-00000.tar"), shardshuffle=False)
    return sample


def test_large_images_shrink_in_their_own_format_and_the_rest_stays(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    members = {
        "jpg": encoded(WIDE, quality=98, exif=exif),
        "small.jpg": encoded(photo(1)),
        "other.png": encoded(LABELS, "PNG"),
        "depth.png": encoded(Image.fromarray(np.asarray(LABELS).astype(np.uint16) * 257), "PNG"),
        "det.json": json.dumps({"instances": [{"boxes": [0.1, 0.2, 0.5, 1.0], "class_id": 80}], "n_boxes": 9}).encode(),
    }
    found = packed(tmp_path, members, max_side=100)
    image, labels, depth = (Image.open(io.BytesIO(found[name])) for name in ("jpg", "other.png", "depth.png"))
    assert (image.format, image.size, image.getexif()[0x0112]) == ("JPEG", (100, 60), 6)
    assert abs(np.asarray(image, float) - np.asarray(WIDE.resize((100, 60), Image.LANCZOS))).mean() < 6
    assert np.array_equal(labels, LABELS.resize((100, 60), Image.NEAREST))
    assert np.array_equal(depth, np.asarray(labels).astype(np.uint16) * 257)
    assert (found["small.jpg"], found["det.json"]) == (members["small.jpg"], members["det.json"])


def test_a_quality_alone_saves_bytes_and_never_adds_any(tmp_path):
    members = {"jpg": encoded(WIDE, quality=98), "poor.jpg": encoded(WIDE, quality=20), "crop_settings.npy": b"?"}
    found = packed(tmp_path, members, quality=60)
    assert found["jpg"] == encoded(Image.open(io.BytesIO(members["jpg"])), quality=60)
    assert found["poor.jpg"] == members["poor.jpg"]


@pytest.mark.parametrize(
    "member",
    [
        {"crop_settings.npy": np.zeros((1, 5), int)},
        {"json": {"annotations": [{"bbox": [10, 20, 30, 40]}]}},
        {"det.json.gz": {"instances": [{"boxes": [10, 20, 30, 40]}]}},
        {"0.word": {"text": {"0": "a"}, "x": {"0": 15}}},
        {"human_poses.json": {"bbox_xyxy": [[1, 2, 30, 40]]}},
        {"xml": b"<annotation><bndbox><xmin>4</xmin></bndbox></annotation>"},
        {"sam_mask.npy": b"?"},
    ],
    ids=lambda member: next(iter(member)),
)
def test_boxes_or_crops_in_pixels_are_refused_and_never_skipped(tmp_path, member):
    with pytest.raises(DataError, match=f"in pixels, in its member '{next(iter(member))}'"):
        packed(tmp_path, {"jpg": WIDE} | member, max_side=100, on_error="skip")


def test_the_command_shrinks_and_then_adds_nothing_in_the_old_pixels(cli):
    for name, content in {
        "in/1.jpg": encoded(WIDE),
        "boxes/1.json": b"[[10, 20, 30, 40]]",
        "words/1.txt": b"a",
    }.items():
        Path(name).parent.mkdir()
        Path(name).write_bytes(content)
    assert cli("pack", "source=in", "out=out", "max_side=100", "quality=80")[0] == 0
    assert "overwrite" in cli("pack", "source=in", "out=out", "max_side=120")[1]
    assert "were shrunk to max_side=100" in cli("pack", "source=boxes", "out=out/train", "add=boxes")[1]
    assert cli("pack", "source=words", "out=out/train", "add=caption")[0] == 0
