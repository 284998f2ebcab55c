"""What a recipe of one's own relies on."""

import numpy as np
import pytest

import daliload
from daliload import Crops, DataError, Field, Mixture, Part, Source, View
from daliload.recipes.text.tokenizer import clipped, load_tokenizer
from tests.builders import (
    Numbers,
    encoded,
    keys,
    labelled,
    load,
    npy,
    photo,
    put,
    read,
    write_samples,
    write_tar,
)


class Optional(Numbers):
    fields = Numbers.fields | {"image": Field(extensions="jpg", required=False)}
    views = {"image": View(size=8)}
    careful = True

    def plan(self, samples, random):
        boxes = daliload.center_crop(samples.sizes("image"))
        return {"image": Crops(boxes, present=samples.has("image") if self.careful else True)}


def test_an_optional_image_may_be_absent_where_it_is_not_shown(tmp_path):
    path = write_samples(tmp_path / "a.tar", [{"cls": 0, "jpg": photo(0)}, {"cls": 1}])
    recipe = Optional()
    assert read(path, recipe, on_error="raise")["image"].flatten(1).any(1).tolist() == [True, False]
    recipe.careful = False
    with pytest.raises(DataError, match="the field is missing"):
        keys(path, recipe)


class Pages(daliload.Recipe):
    fields = {"image": Field(extensions=".jpg", parts=True)}
    views = {"image": View(size=8)}

    def plan(self, samples, random):
        first, second = (samples.sizes("image", [part] * len(samples)) for part in "ab")
        return {"first": first, "second": second, "image": Crops(daliload.center_crop(second))}


def test_each_part_has_its_own_size_in_tars_and_folders(tmp_path):
    files = {"0.a.jpg": encoded(photo(0, 8, 16)), "0.b.jpg": encoded(photo(0, 24, 32))}
    for source in (write_tar(tmp_path / "a.tar", files), put(tmp_path / "loose", files)):
        found = read(source, Pages(), on_error="raise")
        assert (found["first"].tolist(), found["second"].tolist()) == ([[16, 8]], [[32, 24]])


def test_values_unpickle_only_with_leave(tmp_path):
    class Values(daliload.Recipe):
        fields = {"x": Field(extensions="npy")}

        def plan(self, samples, random):
            return {"x": [value.item() for value in samples.values("x")]}

    path = write_tar(tmp_path / "a.tar", {"0.npy": npy(np.array({"a": 1}), allow_pickle=True)})
    assert read(Source(path, allow_pickle=True), Values())["x"] == [{"a": 1}]
    with pytest.raises(DataError, match="allow_pickle"):
        keys(path, Values())


def test_the_loaders_recipe_is_its_own_whichever_part_comes_first(tmp_path):
    path, own, shared = write_tar(tmp_path / "a.tar", labelled(range(4))), Numbers(), Numbers()
    assert load(Mixture([Part(path, recipe=own), Part(path)]), shared, epoch_size=8).recipe is shared


@pytest.mark.parametrize(("top", "end", "cause"), [(100, 1, "wholly outside"), (0, 30, "in pixels")])
def test_a_crop_outside_its_image_and_boxes_in_pixels_are_bad(tmp_path, tokenizer, top, end, cause):
    sample = {
        "rgb.jpg": photo(0),
        "crop_settings.npy": np.array([[top, 0, 20, 20, 0]]),
        "tok_rgb@224.npy": np.zeros((1, 196), int),
        "det.json": {"instances": [{"boxes": [0, 0, end, end], "class_name": "a"}]},
    }
    alphas = {name: {"input_alphas": 1, "target_alphas": 1} for name in ("rgb@224", "det", "tok_rgb@224")}
    recipe = daliload.preset("fourm7", tokenizer=tokenizer, alphas=alphas)
    with pytest.raises(daliload.DataError, match=cause):
        read(write_samples(tmp_path / "a.tar", [sample] * 4), recipe, on_error="raise")


@pytest.mark.parametrize(
    "text", ["a red circle " * 100_000, " " * 30_000 + "a red circle " * 100_000], ids=["words", "spaces first"]
)
def test_a_long_text_is_cut_before_it_is_tokenized_and_gives_the_same_tokens(tokenizer, text):
    (short,) = clipped(loaded := load_tokenizer(tokenizer), [text], 77)
    assert len(short) < len(text) / 10
    assert loaded.encode(short).ids[:77] == loaded.encode(text[:200_000]).ids[:77]
