"""Sentences and document pages about the scenes."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer

from daliload.recipes.hooks.scenes import Scene, patch_codes

_PAGE = (480, 640)


def sentence_pair(tokenizer: Tokenizer, number: int) -> dict[str, Any]:
    scene = Scene(number)
    second = "then there is " + " then ".join(f"the {thing.color} {thing.shape}" for thing in scene.things)
    return {
        "input_ids.npy": np.array(tokenizer.encode(f"first the picture shows {scene.caption}", second).ids, np.int32)
    }


def labelled_pair(number: int) -> dict[str, Any]:
    """The label says whether the second sentence agrees with the first."""
    scene = Scene(number)
    agrees, thing = bool(scene.rng.integers(2)), scene.things[0]
    claim = f"it has {'a' if agrees else 'no'} {thing.color} {thing.shape}"
    return {"sentence1.txt": scene.caption, "sentence2.txt": claim, "label.txt": "agrees" if agrees else "contradicts"}


def document(number: int) -> dict[str, Any]:
    pages = list(range(1 + number % 2))
    members: dict[str, Any] = {"page_ids": pages}
    for page in pages:
        image, words = _page(1000 * number + 100 * page)
        codes = patch_codes(image, np.array([[0, 0, _PAGE[1], _PAGE[0], 0]]), 16)[0]
        members |= {f"{page}.png": image, f"{page}.word": words, f"{page}.image_tokens": codes.tolist()}
    return members


def _page(first: int) -> tuple[Image.Image, dict[str, dict[str, Any]]]:
    """Pictures of scenes, each beside its caption; and the words' table as pandas writes it."""
    image, font = Image.new("RGB", _PAGE, "white"), ImageFont.load_default(22)
    draw, rows = ImageDraw.Draw(image), []
    for slot in range(4):
        scene, x, y = Scene(first + slot), 160.0, 30 + 150 * slot
        image.paste(scene.rgb.resize((120, 120)), (24, y))
        for word in scene.caption.split():
            if x + font.getlength(word) > _PAGE[0] - 20:
                x, y = 160, y + 30
            draw.text((x, y), word, "black", font)
            rows.append(
                (word, *(1000 * np.array(draw.textbbox((x, y), word, font)) // (_PAGE * 2)).astype(int).tolist())
            )
            x += font.getlength(word + " ")
    return image, {
        name: {str(n): row[i] for n, row in enumerate(rows)} for i, name in enumerate(("text", "x", "y", "x2", "y2"))
    }
