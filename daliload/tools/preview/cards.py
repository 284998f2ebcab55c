"""What each recipe's sample looks like."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from daliload.base.arrays import leaves, nested
from daliload.loader.gathering import map_tensors
from daliload.recipes.bert import IGNORED, BertPretraining
from daliload.recipes.dino import Dino
from daliload.recipes.fourm import FourM, FourMTransfer
from daliload.recipes.ijepa import IJepa
from daliload.recipes.images import Classification
from daliload.recipes.layoutlmv3 import SCALE, LayoutLMv3
from daliload.recipes.loca import Loca
from daliload.recipes.masked_images import Mae, SimMim
from daliload.recipes.naflex import NaFlex
from daliload.recipes.vlm import Vlm
from daliload.tools.preview import fourm
from daliload.tools.preview.conversations import LEGEND, conversation_cards
from daliload.tools.preview.patches import dino_card, ijepa_card, masked_card, naflex_pictures
from daliload.tools.preview.sheet import (
    BLUE,
    FAINT,
    GREEN,
    INK,
    ORANGE,
    RED,
    SIDE,
    Card,
    Words,
    lay_out,
    outline,
    picture,
    token_colors,
    words,
)

Sample = dict[str, Any]
_BY_ROW: dict[type, Any] = {Mae: masked_card, SimMim: masked_card, IJepa: ijepa_card, Dino: dino_card}


def draw_batch(
    batch: Mapping[str, Any], recipe: Any, whole: Mapping[str, Any] | None = None, classes: Sequence[str] = ()
) -> Image.Image:
    """`batch` comes from a loader `with_info`. `whole` is the same batch from the `unmasked` recipe."""
    batch, whole = _in_numpy(batch), _in_numpy(whole or batch)
    legend: Words = []
    if isinstance(recipe, Vlm):
        cards, legend = conversation_cards(batch, recipe), LEGEND
    elif draw := next((draw for kind, draw in _BY_ROW.items() if isinstance(recipe, kind)), None):
        cards = [draw(batch, row, recipe) for row in range(len(batch["__key__"]))]
    else:
        cards, legend = _sample_cards(batch, whole, recipe, classes)
    for card, key, filler in zip(cards, batch["__key__"], batch["__filler__"], strict=True):
        key = key if isinstance(key, str) else ", ".join(key)
        card.lines.insert(0, ("key", words(f"{key} (a stand-in)" if filler else key, FAINT)))
    return lay_out(cards, legend)


def _in_numpy(batch: Mapping[str, Any]) -> dict[str, Any]:
    return map_tensors(lambda value: (value.float() if value.is_floating_point() else value).cpu().numpy(), batch)


def _sample_cards(
    batch: Mapping[str, Any], whole: Mapping[str, Any], recipe: Any, classes: Sequence[str]
) -> tuple[list[Card], Words]:
    cards, legend = [], []
    for sample, full in zip(_samples(batch), _samples(whole), strict=True):
        if isinstance(recipe, FourM | FourMTransfer):
            card, legend = fourm.fourm_card(sample, full, recipe), fourm.LEGEND
        elif isinstance(recipe, LayoutLMv3):
            card, legend = (
                _page(sample, recipe),
                [("Words are aligned,", GREEN), ("unaligned,", RED), ("or masked.", BLUE)],
            )
        elif isinstance(recipe, Loca):
            card, legend = (
                _queries(sample, recipe),
                [
                    ("Beside each query: its patches, placed where its mask says. Its overlap box is", INK),
                    ("valid", GREEN),
                    ("or not.", RED),
                ],
            )
        elif isinstance(recipe, BertPretraining):
            card, legend = (
                _masked_sentence(sample, recipe),
                [("A chosen token,", BLUE), ("(and its original).", ORANGE)],
            )
        else:
            card = _plain(sample, recipe, classes)
        cards.append(card)
    return cards, legend


def _samples(batch: Mapping[str, Any]) -> list[Sample]:
    """Without the values that have no row for each sample."""
    count, columns = len(batch["__key__"]), {}
    for path, value in leaves(batch):
        if (isinstance(value, list) or np.ndim(value)) and len(value) == count:
            columns[path] = value
        elif isinstance(value, np.ndarray) and value.ndim > 1 and value.shape[0] * value.shape[1] == count:
            columns[path] = value.reshape(count, *value.shape[2:])  # LOCA's device axis
    return [nested({path: column[row] for path, column in columns.items()}) for row in range(count)]


def _plain(sample: Sample, recipe: Any, classes: Sequence[str]) -> Card:
    """For any recipe: its views, its text, and its small values."""
    card = Card()
    for path, value in leaves(sample):
        name = "/".join(path)
        if isinstance(recipe, NaFlex) and name.startswith(("pixel_", "patch", "spatial_")):
            card.pictures = naflex_pictures(sample, recipe)
        elif name in recipe.views and recipe.views[name].pieces:
            card.say(name, f"pieces {list(value.shape)}")
        elif name == "target" and isinstance(recipe, Classification):
            likely = np.argsort(-value)[:2].tolist()
            card.say(name, ", ".join(f"{label}: {value[label]:.2f}" for label in likely if value[label] > value.min()))
        elif name in recipe.views:
            card.pictures.append((name, picture(value, recipe.views[name])))
        elif name == "input_ids" and "attention_mask" in sample and hasattr(recipe, "text_tokenizer"):
            card.say("text", recipe.text_tokenizer.decode(value[sample["attention_mask"] > 0].tolist(), False))
        elif name in ("label", "class_idx") and np.ndim(value) == 0 and value in range(len(classes)):
            card.say(name, f"{value} ({classes[int(value)]})")
        elif np.ndim(value) in (2, 3) and value.shape[-1] == value.shape[-2] > 5:
            card.pictures.append((name, token_colors(value.reshape(-1, *value.shape[-2:])[0], zero_is_black=True)))
        elif not name.startswith("__") and name not in ("attention_mask", "token_type_ids"):
            card.say(
                name, value if isinstance(value, str) else np.array2string(np.asarray(value), precision=2, threshold=12)
            )
    return card


def _pieces(ids: Any, recipe: Any) -> list[str]:
    return [recipe.text_tokenizer.decode([token], False).strip() for token in ids.tolist()]


def _masked_sentence(sample: Sample, recipe: BertPretraining) -> Card:
    ids, labels = sample["input_ids"], sample.get("labels", np.full(recipe.max_length, IGNORED))
    if "labels" not in sample:
        chosen = sample["masked_lm_weights"] > 0
        labels[sample["masked_lm_positions"][chosen]] = sample["masked_lm_ids"][chosen]
    line: Words = []
    for token, piece, label, original in zip(
        ids, _pieces(ids, recipe), labels, _pieces(labels.clip(0), recipe), strict=True
    ):
        if label != IGNORED:
            line += [(piece, BLUE), (f"({original})", ORANGE)]
        elif token != recipe.pad_id:
            line.append((piece, INK))
    return Card(lines=[("swapped" if sample["next_sentence_label"] else "in order", line)])


def _page(sample: Sample, recipe: LayoutLMv3) -> Card:
    page = picture(sample["pixel_values"], recipe.views["pixel_values"], 448)
    used = sample["bbox"].any(axis=1)
    colors = [{0: GREEN, 1: RED, IGNORED: BLUE}[label] for label in sample["wpa_labels"][used].tolist()]
    for box, color in zip(sample["bbox"][used], colors, strict=True):
        outline(page, box / SCALE, color)
    labels = token_colors((sample["image_labels"][1:] + 1).clip(0).reshape(recipe.grid, -1), 448, zero_is_black=True)
    line = list(zip(_pieces(sample["input_ids"][used], recipe), colors, strict=True))
    return Card([("pixel_values", page), ("image_labels", labels)], [("text", line)])


def _queries(sample: Sample, recipe: Loca) -> Card:
    reference, cells = picture(sample["reference"], recipe.views["reference"]), recipe.kinds["reference"].grid
    card, step = Card([("reference", reference.copy())]), SIDE / cells
    for name, kind in list(recipe.kinds.items())[1:]:
        query, size = picture(sample[name], recipe.views[name], 12 * kind.grid), 12
        upright = query
        placed, mask = (
            Image.blend(reference, Image.new("RGB", reference.size, "white"), 0.65),
            sample[f"{name}_mask"][..., 0],
        )
        if (np.diff(mask)[(mask[:, 1:] >= 0) & (mask[:, :-1] >= 0)] < 0).any():  # The query is flipped.
            upright, mask = ImageOps.mirror(query), mask[:, ::-1]
        for row, column in np.argwhere(mask >= 0).tolist():
            y, x = divmod(int(mask[row, column]), cells)
            patch = upright.crop((size * column, size * row, size * (column + 1), size * (row + 1)))
            placed.paste(patch.resize((round(step), round(step))), (round(x * step), round(y * step)))
        valid, y, x, height, width = sample[f"{name}_box"]
        if height and width:
            outline(placed, (x, y, x + width, y + height), GREEN if valid else RED)
        pair = Image.new("RGB", (query.width + 4 + SIDE, max(query.height, SIDE)), "white")
        pair.paste(query)
        pair.paste(placed, (query.width + 4, 0))
        card.pictures.append((name, pair))
    return card
