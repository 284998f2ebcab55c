"""CLIP's and SigLIP's pixels, beside open_clip's and transformers'."""

import json
import shutil

import open_clip
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import daliload
from tests.builders import Captions, photo, put, read

PHOTOS = [photo(0, 71, 50), photo(1, 45, 90)]
ITEMS = [{"image": image, "caption": "a red circle"} for image in PHOTOS]


def test_clip_has_open_clips_settings_and_evaluation_crop(tokenizer):
    recipe = daliload.preset("clip", tokenizer=tokenizer, size=32)
    cropping, *rest = open_clip.image_transform(32, is_train=True).transforms
    assert (tuple(recipe.scale), recipe.flip, recipe.interpolation) == (cropping.scale, 0, cropping.interpolation.value)
    assert not any("Flip" in type(step).__name__ for step in rest)
    wanted = torch.stack(list(map(open_clip.image_transform(32, is_train=False), PHOTOS)))
    assert (read(ITEMS, recipe, evaluation=True)["image"] - wanted).abs().mean() < 0.01


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("clip", transformers.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32})),
        ("siglip", transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2)),
    ],
)
def test_a_checkpoints_own_settings_hold(tmp_path, tokenizer, name, images):
    images.save_pretrained(tmp_path)
    shutil.copy(tokenizer, put(tmp_path, {"config.json": {"text_config": {"max_position_embeddings": 12}}}))
    batch = read(ITEMS, daliload.preset(name, checkpoint=tmp_path, transformers_format=True), evaluation=True)
    assert (batch["pixel_values"] - images(PHOTOS, return_tensors="pt")["pixel_values"]).abs().mean() < 0.01
    assert (batch["input_ids"].shape, "attention_mask" in batch) == ((2, 12), name == "clip")


def test_karpathys_split_trains_on_restval_too(tmp_path):
    splits = {"a": "train", "b": "restval", "c": "val", "d": "test"}
    images = [
        {"filepath": "val2014", "filename": f"{name}.jpg", "split": split, "sentences": [{"raw": name, "tokens": []}]}
        for name, split in splits.items()
    ]
    files = {f"val2014/{name}.jpg": None for name in splits}
    path = put(tmp_path, {"dataset_coco.json": {"images": images, "dataset": "coco"}, **files}) / "dataset_coco.json"
    found = {split: read(daliload.Source(path, split=split), Captions())["caption"] for split in ("train", "test")}
    assert found == {"train": [["a"], ["b"]], "test": [["d"]]}


CAPTIONS = ["A Dog!", "fish &amp;amp; chips", "  two\tspaces, a_b ", "cafÃ© (really)", "", "word " * 90]


def ids_of(recipe):
    return read([{"image": PHOTOS[0], "caption": caption} for caption in CAPTIONS], recipe)["input_ids"].tolist()


def test_the_ids_of_a_real_siglip_are_open_clips(tmp_path):
    name = "timm/ViT-B-16-SigLIP"
    for file in ("open_clip_config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(name, file), tmp_path)
    theirs = open_clip.get_tokenizer(f"local-dir:{tmp_path}")
    assert ids_of(daliload.preset("siglip", checkpoint=name)) == theirs(CAPTIONS).tolist()


def open_clip_checkpoint(folder, texts, images=None):
    texts = {"context_length": 16, "hf_tokenizer_name": "google-bert/bert-base-cased", **texts}
    config = {"model_cfg": {"vision_cfg": {"image_size": 32}, "text_cfg": texts}, "preprocess_cfg": images or {}}
    return put(folder, {"open_clip_config.json": json.dumps(config)})


@pytest.mark.parametrize("options", [{}, {"clean": "lower"}, {"clean": "canonicalize"}, {"strip_sep_token": True}])
def test_each_option_of_open_clips_tokenizer_holds(tmp_path, options):
    recipe = daliload.preset("clip", checkpoint=open_clip_checkpoint(tmp_path, {"tokenizer_kwargs": options}))
    theirs = open_clip.tokenizer.HFTokenizer("google-bert/bert-base-cased", 16, **options)
    assert ids_of(recipe) == theirs(CAPTIONS).tolist()


@pytest.mark.parametrize(
    ("texts", "images", "cause"),
    [
        ({"tokenizer_kwargs": {"reduction_mask": "syntax"}}, {}, "reduction_mask"),
        ({"tokenizer_mode": "clips"}, {}, "tokenizer_mode"),
        ({}, {"resize_mode": "longest"}, "resize_mode"),
    ],
)
def test_a_checkpoints_setting_that_cannot_be_honoured_is_refused(tmp_path, texts, images, cause):
    with pytest.raises(ValueError, match=cause):
        daliload.preset("clip", checkpoint=open_clip_checkpoint(tmp_path, texts, images))


def test_a_checkpoint_for_both_libraries_cleans_as_open_clip_unless_the_batch_is_for_transformers(tmp_path, tokenizer):
    transformers.CLIPImageProcessor().save_pretrained(tmp_path)
    shutil.copy(tokenizer, open_clip_checkpoint(tmp_path, {"tokenizer_kwargs": {"clean": "canonicalize"}}))
    recipes = [daliload.preset("clip", checkpoint=tmp_path, transformers_format=flag) for flag in (False, True)]
    assert [recipe.clean for recipe in recipes] == ["canonicalize", None]
