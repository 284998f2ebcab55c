"""Pictures and coloured text, laid out on a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from daliload.base.arrays import Array
from daliload.base.errors import printable
from daliload.pixels.views import View

Color = tuple[int, int, int]
Words = list[tuple[str, Color]]
INK, FAINT, BLUE, ORANGE, GREEN, RED = (
    (30, 30, 30),
    (125, 125, 125),
    (20, 110, 235),
    (235, 110, 0),
    (0, 150, 70),
    (225, 30, 60),
)
SIDE = 168
_WIDTH, _GAP, _LINE, _MOST_WORDS = 1300, 12, 18, 110


def _font() -> Any:
    """Pillow's own has little more than ASCII."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 12)
    except OSError:
        return ImageFont.load_default(13)


FONT = _font()


@dataclass
class Card:
    """One sample."""

    pictures: list[tuple[str, Image.Image]] = field(default_factory=list)
    lines: list[tuple[str, Words]] = field(default_factory=list)

    def say(self, title: str, text: object) -> None:
        self.lines.append((title, words(str(text))))


def words(text: str, color: Color = INK) -> Words:
    return [(word, color) for word in text.split()]


def picture(pixels: Array, view: View, side: int = SIDE) -> Image.Image:
    """One sample of a view, with its normalisation undone."""
    if pixels.ndim == 2:
        return token_colors(pixels, side, zero_is_black=True)
    pixels = pixels.transpose(1, 2, 0) if view.layout == "CHW" else pixels
    if view.finish or view.channels == "depth":
        levels = (
            np.ones_like(pixels, float) * pixels
            if pixels.dtype == bool
            else (pixels - pixels.min()) / max(np.ptp(pixels), 1e-6)
        )
    else:
        levels = pixels / 255 if pixels.dtype == np.uint8 else pixels * view.std + view.mean
    image = Image.fromarray(
        np.rint(255 * np.broadcast_to(levels, (*pixels.shape[:2], 3))).clip(0, 255).astype(np.uint8)
    )
    return image.resize((side * image.width // image.height, side), Image.Resampling.BICUBIC)


def token_colors(ids: Array, side: int = SIDE, *, zero_is_black: bool = False) -> Image.Image:
    """A grid of ids, each in a colour of its own."""
    colors = 60 + (ids[..., None].astype(np.int64) + 1) * np.array([7919, 104729, 1299709]) % 181
    colors = np.where(ids[..., None] == 0, 0, colors) if zero_is_black else colors
    return Image.fromarray(colors.astype(np.uint8)).resize((side, side), Image.Resampling.NEAREST)


def shaded(image: Image.Image, groups: Sequence[tuple[Array, Color]]) -> Image.Image:
    """Each group's patches (bool [grid, grid]) in its colour, over a faded image."""
    out, grid = Image.blend(image, Image.new("RGB", image.size, "white"), 0.5), len(groups[0][0])
    for patches, color in groups:
        tinted = Image.blend(image.convert("L").convert("RGB"), Image.new("RGB", image.size, color), 0.7)
        for row, column in np.argwhere(patches).tolist():
            box = (
                column * image.width // grid,
                row * image.height // grid,
                (column + 1) * image.width // grid,
                (row + 1) * image.height // grid,
            )
            out.paste(tinted.crop(box), box)
    return out


def outline(image: Image.Image, box: Any, color: Color, label: str = "") -> None:
    """`box` is x0, y0, x1, y1, from 0 to 1."""
    corners = np.asarray(box, float).reshape(2, 2) * (image.width - 1, image.height - 1)
    (left, top), (right, bottom), draw = corners.min(axis=0), corners.max(axis=0), ImageDraw.Draw(image)
    draw.rectangle((left, top, right, bottom), outline=color, width=2 if label else 1)
    if label := printable(label):
        place = (min(left + 2, image.width - FONT.getlength(label)), min(top + 1, image.height - _LINE))
        draw.rectangle(draw.textbbox(place, label, FONT), color)
        draw.text(place, label, "white", FONT)


def _placed(cards: Sequence[Card], legend: Words) -> Iterator[tuple[int, int, Any]]:
    """Each picture and each (word, colour) with its place; and last the page's height, with None."""
    y = _GAP
    for card in [Card(lines=[("", legend)]), *cards] if legend else cards:
        x, tallest = _GAP, 0
        for title, image in card.pictures:
            width = max(image.width, int(FONT.getlength(title)))
            if x + width > _WIDTH:
                x, y, tallest = _GAP, y + tallest + _GAP // 2, 0
            yield x, y, (title, FAINT)
            yield x, y + _LINE, image
            x, tallest = x + width + _GAP, max(tallest, _LINE + image.height + 4)
        y += tallest
        for title, found in card.lines:
            x = _GAP
            shown = [*found[:_MOST_WORDS], ("...", FAINT)] if len(found) > _MOST_WORDS else found
            for word, color in [(f"{title}:", FAINT), *shown] if title else shown:
                width = round(FONT.getlength((word := printable(word[:80])) + " ")) + 1
                if x + width > _WIDTH:
                    x, y = 3 * _GAP, y + _LINE
                yield x, y, (word, color)
                x += width
            y += _LINE
        y += _GAP
    yield 0, y, None


def lay_out(cards: Sequence[Card], legend: Words) -> Image.Image:
    *items, (_, height, _) = _placed(cards, legend)
    right = max(
        x + (item.width if isinstance(item, Image.Image) else int(FONT.getlength(item[0]))) for x, _, item in items
    )
    page = Image.new("RGB", (right + _GAP, height), "white")
    draw = ImageDraw.Draw(page)
    for x, y, item in items:
        if isinstance(item, Image.Image):
            page.paste(item, (x, y))
        else:
            draw.text((x, y), item[0], item[1], FONT)
    return page
