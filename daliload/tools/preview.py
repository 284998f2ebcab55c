"""A batch as a picture, in which a misaligned data set shows at a glance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from daliload.base.arrays import leaves, nested
from daliload.base.errors import printable
from daliload.loader.gathering import map_tensors
from daliload.recipes.base import Recipe
from daliload.recipes.hooks.cards import FAINT, LINE, Card, Row, Words, font, words

_WIDTH, _GAP, _MOST_WORDS = 1300, 12, 110


def draw_batch(
    batch: Mapping[str, Any], recipe: Recipe, unmasked: Mapping[str, Any], classes: Sequence[str]
) -> Image.Image:
    """`batch` comes from a loader `with_info`, and so does the same one of the `unmasked` recipe."""
    batch, unmasked, cards = _in_numpy(batch), _in_numpy(unmasked), []
    for number, key in enumerate(batch["__key__"]):
        card = recipe.preview_card(Row(batch, number, _row(batch, number), classes, _row(unmasked, number)))
        key = key if isinstance(key, str) else ", ".join(key)
        card.lines.insert(0, ("key", words(f"{key} (a stand-in)" if batch["__filler__"][number] else key, FAINT)))
        cards.append(card)
    return _lay_out(cards, cards[0].legend)


def _in_numpy(batch: Mapping[str, Any]) -> dict[str, Any]:
    return map_tensors(lambda value: (value.float() if value.is_floating_point() else value).cpu().numpy(), batch)


def _row(batch: Mapping[str, Any], number: int) -> dict[str, Any]:
    columns = {path: value for path, value in leaves(batch) if isinstance(value, list) or np.ndim(value)}
    return nested({path: value[number] for path, value in columns.items() if len(value) == len(batch["__key__"])})


def _placed(cards: Sequence[Card], legend: Words) -> Iterator[tuple[int, int, Any]]:
    """Each picture and each (word, colour) with its place; and last the page's height, with None."""
    y = _GAP
    for card in [Card(lines=[("", legend)]), *cards] if legend else cards:
        x, tallest = _GAP, 0
        for title, image in card.pictures:
            width = max(image.width, int(font().getlength(title)))
            if x + width > _WIDTH:
                x, y, tallest = _GAP, y + tallest + _GAP // 2, 0
            yield x, y, (title, FAINT)
            yield x, y + LINE, image
            x, tallest = x + width + _GAP, max(tallest, LINE + image.height + 4)
        y += tallest
        for title, found in card.lines:
            x = _GAP
            shown = [*found[:_MOST_WORDS], ("...", FAINT)] if len(found) > _MOST_WORDS else found
            for word, color in [(f"{title}:", FAINT), *shown] if title else shown:
                width = round(font().getlength((word := printable(word[:80])) + " ")) + 1
                if x + width > _WIDTH:
                    x, y = 3 * _GAP, y + LINE
                yield x, y, (word, color)
                x += width
            y += LINE
        y += _GAP
    yield 0, y, None


def _lay_out(cards: Sequence[Card], legend: Words) -> Image.Image:
    *items, (_, height, _) = _placed(cards, legend)
    right = max(
        x + (item.width if isinstance(item, Image.Image) else int(font().getlength(item[0]))) for x, _, item in items
    )
    page = Image.new("RGB", (right + _GAP, height), "white")
    draw = ImageDraw.Draw(page)
    for x, y, item in items:
        if isinstance(item, Image.Image):
            page.paste(item, (x, y))
        else:
            draw.text((x, y), item[0], item[1], font())
    return page
