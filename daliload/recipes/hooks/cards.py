"""How a sample looks in a preview: a card of pictures and coloured text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from daliload.base.arrays import Array, leaves
from daliload.base.errors import printable
from daliload.pixels.views import View

Color = tuple[int, int, int]
Words = list[tuple[str, Color]]
INK, FAINT = (30, 30, 30), (125, 125, 125)
BLUE, ORANGE, GREEN, RED = (20, 110, 235), (235, 110, 0), (0, 150, 70), (225, 30, 60)
SIDE, LINE = 168, 18


@cache
def font() -> Any:
    """Pillow's own has little more than ASCII."""
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 12)
    except OSError:
        return ImageFont.load_default(13)


class Row(NamedTuple):
    """The sample that a card shows. Tensors have become NumPy arrays."""

    batch: Mapping[str, Any]
    number: int  # of its row in the batch
    values: dict[str, Any]  # its own row of each of the batch's values that has one
    classes: Sequence[str]
    unmasked: dict[str, Any]  # its `values` from the recipe's `unmasked()` form


@dataclass
class Card:
    """One sample."""

    pictures: list[tuple[str, Image.Image]] = field(default_factory=list)
    lines: list[tuple[str, Words]] = field(default_factory=list)
    legend: Words = field(default_factory=list)  # what its colours mean; a page has it once

    def say(self, title: str, text: object) -> None:
        self.lines.append((title, words(str(text))))


def words(text: str, color: Color = INK) -> Words:
    return [(word, color) for word in text.split()]


def picture(pixels: Array, view: View, side: int = SIDE) -> Image.Image:
    """One sample of a view, with its normalisation undone."""
    if pixels.ndim == 2:
        return token_colors(pixels, side, zero_is_black=True)
    pixels = pixels.transpose(1, 2, 0) if view.layout == "CHW" else pixels
    if pixels.dtype == bool:
        levels = pixels.astype(float)
    elif view.finish or view.channels == "depth":
        levels = (pixels - pixels.min()) / max(np.ptp(pixels), 1e-6)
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
        place = (min(left + 2, image.width - font().getlength(label)), min(top + 1, image.height - LINE))
        draw.rectangle(draw.textbbox(place, label, font()), color)
        draw.text(place, label, "white", font())


def gridded(pixels: Array, view: View, rows: int, columns: int) -> Image.Image:
    """An image, with the borders of its pieces."""
    image = picture(pixels, view, max(SIDE * min(3 * rows, columns) // columns, 8))
    draw = ImageDraw.Draw(image, "RGBA")
    for row in range(1, rows):
        draw.line((0, row * image.height // rows, image.width, row * image.height // rows), (*RED, 90))
    for column in range(1, columns):
        draw.line((column * image.width // columns, 0, column * image.width // columns, image.height), (*RED, 90))
    return image


def filmstrip(pixels: Array, view: View, marks: Sequence[tuple[Array, Color]] = ()) -> list[tuple[str, Image.Image]]:
    """Up to eight frames of a row's first clip. Each of `marks` has bool [steps of time, grid, grid]."""
    frames, strip = pixels.reshape(-1, *pixels.shape[-4:])[0], []
    for number in range(0, len(frames), -(-len(frames) // 8)):
        image = picture(frames[number], view, 140)
        groups = [(patches[number * len(patches) // len(frames)], color) for patches, color in marks]
        strip.append((f"frame {number}", shaded(image, groups) if groups else image))
    return strip


def plain_card(row: Row, views: Mapping[str, View], tokenizer: Any) -> Card:
    """For any recipe: its views, its text, and its small values."""
    card = Card()
    for path, value in leaves(row.values):
        name = "/".join(path)
        if name in views and views[name].pieces:
            card.say(name, f"pieces {list(value.shape)}")
        elif name in views and views[name].frames:
            card.pictures += filmstrip(value, views[name])
        elif name in views:
            card.pictures.append((name, picture(value, views[name])))
        elif name == "input_ids" and "attention_mask" in row.values and tokenizer:
            card.say("text", tokenizer.decode(value[row.values["attention_mask"] > 0].tolist(), False))
        elif name in ("label", "class_idx") and np.ndim(value) == 0 and value in range(len(row.classes)):
            card.say(name, f"{value} ({row.classes[int(value)]})")
        elif not name.startswith("__") and name not in ("attention_mask", "token_type_ids"):
            if not isinstance(value, np.ndarray):
                card.say(name, value)
            elif value.ndim in (2, 3) and value.shape[-1] == value.shape[-2] > 5:
                grid = value.reshape(-1, *value.shape[-2:])[0]
                card.pictures.append((name, token_colors(grid, zero_is_black=True)))
            else:
                card.say(name, np.array2string(value, precision=2, threshold=12))
    return card
