"""The previews of objects and of label maps."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.pixels.views import View
from daliload.recipes.annotations.label_maps import IGNORE
from daliload.recipes.hooks.cards import Card, Row, outline, picture, token_colors

_SIDE = 320


def objects_card(row: Row, view: View, names: Sequence[str]) -> Card:
    if own := row.values.get("targets"):
        pixels, labels, corners = row.values["images"], own["labels"], own["boxes"] / own["size"][[1, 0, 1, 0]]
    else:
        own = row.values["labels"]
        pixels, labels = row.values["pixel_values"][:, : own["size"][0], : own["size"][1]], own["class_labels"]
        corners = np.column_stack([own["boxes"][:, :2] + side * own["boxes"][:, 2:] for side in (-0.5, 0.5)])
    image, colors = picture(pixels, view, _SIDE), list(map(_color, labels))
    for mask, color in zip(own.get("masks", ()), colors, strict=False):
        shown = Image.fromarray(mask[: pixels.shape[1], : pixels.shape[2]] * np.uint8(130))
        image.paste(color, mask=shown.resize(image.size))
    titles = [names[label] if label < len(names) else str(label) for label in labels.tolist()]
    for box, color, title in zip(corners, colors, titles, strict=True):
        outline(image, box, color, title)
    card = Card([("image", image)])
    card.say("objects", ", ".join(titles) or "none")
    return card


def labels_card(row: Row, view: View) -> Card:
    pixels, labels = row.values["pixel_values"], row.values["labels"]
    if "size" in row.values:
        (height, width), (lines, columns) = row.values["size"], row.values["orig_size"]
        pixels, labels = pixels[:, :height, :width], labels[:lines, :columns]
    image = picture(pixels, view, _SIDE)
    painted = token_colors(np.where(labels == IGNORE, 0, labels + 1), _SIDE, zero_is_black=True).resize(
        image.size, Image.Resampling.NEAREST
    )
    card = Card([("image", image), ("labels", painted), ("both", Image.blend(image, painted, 0.5))])
    present = [label for label in np.unique(labels).tolist() if label != IGNORE]
    card.lines.append(
        ("classes", [(row.classes[n] if n < len(row.classes) else str(n), _color(n + 1)) for n in present])
    )
    return card


def _color(label: Array | int) -> tuple[int, int, int]:
    red, green, blue = np.asarray(token_colors(np.array([[label]]), 1))[0, 0].tolist()
    return red, green, blue
