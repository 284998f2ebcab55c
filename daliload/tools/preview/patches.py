"""The cards of the recipes that mask an image's patches, or cut it into them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from daliload.base.arrays import Array
from daliload.pixels.views import View
from daliload.recipes.dino import GLOBAL_CROPS, Dino
from daliload.recipes.ijepa import IJepa
from daliload.recipes.masked_images import Mae, SimMim
from daliload.recipes.naflex import NaFlex
from daliload.tools.preview.sheet import BLUE, GREEN, ORANGE, RED, SIDE, Card, picture, shaded

Batch = Mapping[str, Any]  # of NumPy arrays
_MAE_KEEPS = 0.25


def masked_card(batch: Batch, row: int, recipe: Mae | SimMim) -> Card:
    image = picture(batch["pixel_values"][row], recipe.views["pixel_values"])
    if isinstance(recipe, Mae):
        masked = batch["noise"][row].argsort().argsort() >= int(_MAE_KEEPS * recipe.grid**2)
    else:
        masked = batch["bool_masked_pos"][row]
    return Card([("pixel_values", image), ("masked", shaded(image, [(masked.reshape(recipe.grid, -1), BLUE)]))])


def ijepa_card(batch: Batch, row: int, recipe: IJepa) -> Card:
    def patches(indices: Array) -> Array:
        return np.isin(np.arange(recipe.grid**2), indices).reshape(recipe.grid, -1)

    image = picture(batch["image"][row], recipe.views["image"])
    card = Card([("image", image), ("context", shaded(image, [(patches(batch["context"][0, row]), GREEN)]))])
    for number, target in enumerate(batch["targets"][:, row]):
        card.pictures.append((f"target {number}", shaded(image, [(patches(target), ORANGE)])))
    return card


def dino_card(batch: Batch, row: int, recipe: Dino) -> Card:
    card, view, count = Card(), recipe.views["global/0"], len(batch["collated_masks"]) // GLOBAL_CROPS
    crops = zip(batch["collated_global_crops"][row::count], batch["collated_masks"][row::count], strict=True)
    for number, (pixels, mask) in enumerate(crops):
        image = picture(pixels, view)
        card.pictures.append((f"global {number}", image))
        if mask.any():
            card.pictures.append(
                (f"its mask, {mask.mean():.0%}", shaded(image, [(mask.reshape(recipe.grid, -1), BLUE)]))
            )
    for number, pixels in enumerate(batch.get("collated_local_crops", [])[row::count]):
        card.pictures.append((f"local {number}", picture(pixels, view, SIDE // 3)))
    return card


def naflex_pictures(sample: Batch, recipe: NaFlex) -> list[tuple[str, Image.Image]]:
    rows, columns = sample["patch_coord"].max(axis=0) + 1 if recipe.format == "timm" else sample["spatial_shapes"]
    side, view = recipe.patch_size, recipe.views[recipe.patches_key]
    patches = sample[recipe.patches_key][: rows * columns].reshape(rows, columns, side, side, 3)
    pixels = patches.swapaxes(1, 2).reshape(rows * side, columns * side, 3)
    return [(f"{rows} x {columns} of {recipe.max_patches} patches", gridded(pixels, view, rows, columns))]


def gridded(pixels: Array, view: View, rows: int, columns: int) -> Image.Image:
    """An image, with the borders of its pieces."""
    image = picture(pixels, view, max(SIDE * min(3 * rows, columns) // columns, 8))
    draw = ImageDraw.Draw(image, "RGBA")
    for row in range(1, rows):
        draw.line((0, row * image.height // rows, image.width, row * image.height // rows), (*RED, 90))
    for column in range(1, columns):
        draw.line((column * image.width // columns, 0, column * image.width // columns, image.height), (*RED, 90))
    return image
