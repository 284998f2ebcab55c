"""Images that reach the graph as pixels give what their files give, and only their regions travel."""

import io
import logging

import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import Crops, Field, View
from daliload.loader import placement
from daliload.pipeline.runner import Runner
from tests.builders import assert_same, encoded, photo, read, small, with_stand_ins
from tests.pipeline.back_ends import BACK_ENDS


class Cropped(daliload.Recipe):
    fields = {"image": Field.image()}

    def __init__(self, **settings):
        self.views = {"image": View(size=(12, 10), **{"exif_transpose": True} | settings)}

    def plan(self, samples, random):
        corners = random.integers("corner", 30, (2,)) - 5
        return {"image": Crops(np.column_stack([corners, np.full_like(corners, 20)]), flip=random.chance("flip", 0.5))}


def in_every_mode():
    image, rng = photo(0), np.random.default_rng(0)
    see_through = image.convert("RGBA")
    see_through.putalpha(photo(1).convert("L"))
    yield from (image, see_through, see_through.convert("LA"), *(image.convert(mode) for mode in ("L", "P", "1")))
    yield Image.fromarray(rng.integers(0, 65536, (40, 48), np.uint16))
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        yield Image.open(io.BytesIO(encoded(image, "PNG", exif=exif)))


def as_file(image):
    return encoded(image, "PNG", exif=image.info.get("exif", b""))


FORMS = {
    "rgb": ({}, 0),
    "on white": ({"on_white": True}, 0),
    "grey": ({"channels": "gray"}, 2.01 / 255),  # Pillow and DALI round a grey level otherwise, and a GPU rounds again.
    "depth": ({"channels": "depth"}, 1.01 / 255),
    "labels": ({"channels": "index", "interpolation": "nearest", "padding": 255}, 0),
    "labels in green": ({"channels": "index", "interpolation": "nearest", "channel": 1}, 0),
}


@BACK_ENDS
@pytest.mark.parametrize("form", FORMS)
def test_pillow_images_give_what_their_files_give_alone_or_among_files(options, form):
    (settings, tolerance), options = FORMS[form], options | {"on_error": "raise", "batch_size": 4}
    images = [image for image in in_every_mode() if image.mode != "I;16" or "labels" not in form]
    files = list(map(as_file, images))
    expected = read([{"image": content} for content in files], Cropped(**settings), **options)["image"].cpu()
    mixed = list(files)
    mixed[5::2] = images[5::2]
    for items in (images, mixed):
        found = read([{"image": item} for item in items], Cropped(**settings), **options)["image"].cpu()
        assert torch.allclose(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("form", [lambda image: image, np.asarray, lambda image: encoded(image, "BMP")])
def test_only_the_region_reaches_the_graph_and_nothing_is_encoded(monkeypatch, form, workers):
    items = [{"image": form(photo(n, 300, 200))} for n in range(4)]
    shapes, feed = [], Runner.feed

    def watched(runner, bundle, table, images, own_feeds):
        shapes.extend(image.shape for own in images.values() for image in own)
        feed(runner, bundle, table, images, own_feeds)

    monkeypatch.setattr(Runner, "feed", watched)
    monkeypatch.setattr(Image.Image, "save", None)
    read(items, Cropped(), num_workers=workers, on_error="raise")
    assert shapes and all(15 <= height <= 20 and 15 <= width <= 20 and deep == 3 for height, width, deep in shapes)


class Bytes(daliload.Recipe):
    fields = {"image": Field.image()}

    def plan(self, samples, random):
        return {"content": samples.bytes("image")}


def cut_off():
    return Image.open(io.BytesIO(encoded(photo(0), "PNG")[:200]))


def test_a_recipe_that_asks_for_their_bytes_gets_pngs():
    found = with_stand_ins([{"image": image} for image in (photo(0), np.asarray(photo(1)), cut_off())], Bytes())
    assert found["__filler__"].tolist() == [False, False, True]
    for number in range(2):
        assert np.array_equal(Image.open(io.BytesIO(found["content"][number]), formats=["PNG"]), photo(number))


def test_an_image_that_is_cut_off_empty_or_too_large_is_a_bad_sample():
    images = [photo(0), cut_off(), np.zeros((0, 5, 3), np.uint8), photo(1, 100, 100), photo(2)]
    source = daliload.Source([{"image": image} for image in images], max_pixels=5000)
    assert with_stand_ins(source, Cropped())["__filler__"].tolist() == [False, True, True, True, False]


def test_a_recipe_may_use_an_array_again_after_showing_it():
    class Reusing(daliload.Recipe):
        fields = {"image": Field.image()}
        views = {"image": View(size=2, dtype="uint8")}
        canvas = np.zeros((2, 2, 3), np.uint8)

        def plan(self, samples, random):
            self.canvas[:] = samples.numbers[0]
            return {"image": samples.show("image", [self.canvas])}

    found = read([{"image": photo(0)}] * 8, Reusing(), batch_size=1)["image"]
    assert found[:, 0, 0, 0].tolist() == list(range(8))


def test_a_data_set_may_fill_one_array_for_every_item():
    class Refilling:
        canvas = np.zeros((2, 2, 3), np.uint8)

        def __len__(self):
            return 16

        def __getitem__(self, number):
            self.canvas[:] = number
            return self.canvas, 0

    found = read(Refilling(), small(size=2, crop="none", dtype="uint8"), batch_size=1)["image"]
    assert found[:, 0, 0, 0].tolist() == list(range(16))


def test_workers_that_decode_are_one_for_each_core(monkeypatch, caplog, shards):
    monkeypatch.setattr(placement, "cores_of_rank", lambda *_: 3)
    pairs = [(photo(n), n) for n in range(8)]
    with caplog.at_level(logging.INFO, "daliload"):
        read(shards, num_workers=None)
        read(pairs, num_workers=1)
        assert "The workers decode" not in caplog.text
        assert_same(read(pairs, num_workers=None), read(pairs))
    assert "The workers decode the images, so num_workers=3" in caplog.text
