"""One modality at a time, with everything in the input."""

import numpy as np
from PIL import Image

import daliload
from tests.builders import read, write_samples


def whole(tokenizer, *names, **overrides):
    alphas = {name: {"input_alphas": 1e4, "target_alphas": 0, "keep": "all"} for name in names}
    return daliload.preset(
        "fourm7", **{"tokenizer": tokenizer, "alphas": alphas, "input_tokens": 10**6, "target_tokens": 0, **overrides}
    )


def geometry(size=(224, 224), crop=(0, 0, 224, 224), flip=0):
    return {"rgb.png": Image.new("1", size[::-1]), "crop_settings.npy": np.array([[*crop, flip]])}


def spelt(tmp_path, tokenizer, name, samples, options=None, **overrides):
    """Each sample's whole sequence as words, without its [EOS]."""
    recipe = whole(tokenizer, name, **{"augmenter": "pretokenized", **overrides})
    source = daliload.Source(write_samples(tmp_path / "a.tar", samples), allow_pickle=True)
    found = read(source, recipe, on_error="raise", **options or {})
    rows = [
        ids[~unseen].tolist() for ids, unseen in zip(found[f"{name}/tensor"], found[f"{name}/input_mask"], strict=True)
    ]
    return [recipe.text_tokenizer.decode(row, False).removesuffix("[EOS]").split() for row in rows]
