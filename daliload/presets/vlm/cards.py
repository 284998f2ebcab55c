"""The cards of packed conversations: a row's tiles, and then a line for each of its samples."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.recipes.hooks.cards import BLUE, FAINT, GREEN, INK, SIDE, Card, Row, Words, gridded, picture, words
from daliload.sources.labels import IGNORED

_LEGEND: Words = [("Tokens that carry loss,", GREEN), ("tokens that do not,", INK), ("and an image's tokens.", BLUE)]


def conversation_card(row: Row, recipe: Any) -> Card:
    batch, count = row.batch, len(row.batch["__key__"])
    card, ids = Card(legend=_LEGEND), batch["input_ids"]
    labels = batch.get("labels", np.full_like(ids, IGNORED))
    if "position_ids" in batch:
        ids, labels = ids.reshape(count, -1), labels.reshape(count, -1)[row.number]
        positions, keys = batch["position_ids"].reshape(-1, *ids.shape)[0, row.number], row.values["__key__"]
        bounds = [*(positions == 0).nonzero()[0].tolist(), ids.shape[1]]
        for key, start, end in zip(keys, bounds, bounds[1:], strict=False):
            line = _line(ids[row.number, start:end], labels[start:end], recipe)
            card.lines.append((f"{key}, tokens {start} to {end - 1}", line))
        card.lines.append(("padding", [(f"{ids.shape[1] - bounds[len(keys)]} tokens", FAINT)]))
    else:
        for number in range(row.number, len(ids), count):
            used = batch["attention_mask"][number] > 0
            card.lines.append((f"row {number}", _line(ids[number, used], labels[number, used], recipe)))
        if "answer" in batch:
            card.say("answer", row.values["answer"])
    for token, pictures in ((recipe.image_id, _pictures(batch, recipe)), (recipe.video_id, _steps(batch, recipe))):
        passed, (first, last) = 0, [(ids[:rows] == token).sum() for rows in (row.number, row.number + 1)]
        for tokens, title, image in pictures if last > first else ():
            if first <= passed < last:
                card.pictures.append((title, image))
            passed += tokens
    return card


def _line(ids: Array, labels: Array, recipe: Any) -> Words:
    line: Words = []
    colors = [
        BLUE if token in (recipe.image_id, recipe.video_id) else INK if label == IGNORED else GREEN
        for token, label in zip(ids, labels, strict=True)
    ]
    for color, run in groupby(zip(colors, ids.tolist(), strict=True), key=lambda pair: pair[0]):
        tokens = [token for _, token in run]
        line += (
            [(f"[{len(tokens)}]", BLUE)] if color == BLUE else words(recipe.text_tokenizer.decode(tokens, False), color)
        )
    return line


def _pictures(batch: Mapping[str, Any], recipe: Any) -> Iterator[tuple[int, str, Image.Image]]:
    """Each tile or image in turn, with the number of its tokens and a title."""
    view, pieces, pixels = recipe.views["pixel_values"], recipe.family.pieces, batch["pixel_values"]
    side = pieces.side
    if "image_grid_thw" not in batch:
        tiles = [tile for tile in pixels.reshape(-1, 3, side, side) if tile.any()]
        tokens = int((batch["input_ids"] == recipe.image_id).sum()) // len(tiles)
        yield from ((tokens, "", picture(tile, view, SIDE // 2)) for tile in tiles)
        return
    yield from _grids(pixels, batch["image_grid_thw"], recipe)


def _steps(batch: Mapping[str, Any], recipe: Any) -> Iterator[tuple[int, str, Image.Image]]:
    """Of Qwen's videos: the first frame of each step of time."""
    yield from _grids(batch["pixel_values_videos"], batch["video_grid_thw"], recipe)


def _grids(pixels: Array, grids: Array, recipe: Any) -> Iterator[tuple[int, str, Image.Image]]:
    view, pieces = recipe.views["pixel_values"], recipe.family.pieces
    side, merge = pieces.side, pieces.merge
    for _, height, width in grids.repeat(grids[:, 0], axis=0).tolist():
        own, pixels = np.split(pixels, [height * width])
        blocks = own.reshape(height // merge, width // merge, merge, merge, 3, pieces.frames, side, side)
        image = blocks[:, :, :, :, :, 0].transpose(4, 0, 2, 5, 1, 3, 6).reshape(3, height * side, width * side)
        rows, columns = height // merge, width // merge
        yield rows * columns, f"{rows} x {columns} tokens", gridded(image, view, rows, columns)
