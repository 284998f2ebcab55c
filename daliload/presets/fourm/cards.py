"""A sample of 4M: patches shaded by their masks, sequences with their sentinels, and boxes read back from tokens."""

import math
import re
from typing import Any

from PIL import Image, ImageOps

from daliload.recipes.base import Recipe
from daliload.recipes.hooks.cards import BLUE, INK, ORANGE, RED, Card, Words, outline, picture, shaded, token_colors

_LEGEND: Words = [
    ("Inputs are blue,", BLUE),
    ("targets orange.", ORANGE),
    ("Boxes are read back from the tokens.", RED),
]
_BOX = re.compile(r"v0=(\d+) v1=(\d+) v2=(\d+) v3=(\d+) ?((?:(?!v0=|\[).)*)")


def fourm_card(sample: dict[str, Any], whole: dict[str, Any], recipe: Any) -> Card:
    card, boxes = Card(legend=_LEGEND), []
    for name, modality in recipe.modality_table.items():
        parts = sample[name]
        if not modality.type or (unused := whole[name]["input_mask"] & whole[name]["target_mask"]).all():
            continue
        inputs, targets = ~parts["input_mask"], ~parts["target_mask"]
        if modality.type == "img":
            image = _image(name, whole[name]["tensor"], recipe)
            grid = math.isqrt(len(inputs))
            groups = [
                (mask[: grid**2].reshape(grid, grid), color) for mask, color in ((inputs, BLUE), (targets, ORANGE))
            ]
            if not card.pictures or f"{name}/tensor" in recipe.views:
                card.pictures.append((name, image))
            card.pictures.append((f"{name}: {inputs.sum()} in, {targets.sum()} out", shaded(image, groups)))
        elif modality.type == "seq_emb":
            card.say(name, f"{inputs.sum()} rows in")
        else:
            seen, wanted = (_spelt(parts["tensor"][mask], modality, recipe) for mask in (inputs, targets))
            text = " ".join(_spelt(whole[name]["tensor"][~unused], modality, recipe))
            card.lines.append(
                (name, [*((word, BLUE) for word in seen), ("|", INK), *((word, ORANGE) for word in wanted)])
            )
            boxes += [(name, match) for match in _BOX.findall(text)]
            if name == "caption":
                card.say("whole caption", re.sub(r"\[(S_\d+|EOS)\]", "", text))
    for name, (*corners, label) in boxes if card.pictures else ():
        if name != "sam_instance":
            title = "human" if name == "human_poses" else label.strip()
            outline(card.pictures[0][1], [int(n) / 999 for n in corners], RED, title)
    return card


def _image(name: str, tensor: Any, recipe: Recipe) -> Image.Image:
    if view := recipe.views.get(f"{name}/tensor"):
        return picture(tensor, view)
    grid = math.isqrt(len(tensor))
    return ImageOps.autocontrast(token_colors(tensor[: grid**2].reshape(grid, grid)).convert("L")).convert("RGB")


def _spelt(ids: Any, modality: Any, recipe: Any) -> list[str]:
    if modality.type == "seq_token":
        return list(map(str, ids))
    return " ".join(str(recipe.text_tokenizer.id_to_token(token)) for token in ids.tolist()).replace(" ##", "").split()
