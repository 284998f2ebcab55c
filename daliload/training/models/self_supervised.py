"""Models for the recipes that need no label."""

import torch
from torch import nn
from torch.nn import functional

from daliload.recipes.dino import GLOBAL_CROPS, Dino
from daliload.recipes.ijepa import IJepa
from daliload.recipes.masked_images import Mae, SimMim
from daliload.training.models.images import Batch, PatchEncoder, as_float

_KEPT = 0.25  # MAE's share of visible patches
_TEMPERATURE = 0.2


def _hidden(pixels: torch.Tensor, masked: torch.Tensor, grid: int) -> torch.Tensor:
    """`masked` is bool [batch, patches]."""
    return pixels * functional.interpolate((~masked).view(-1, 1, grid, grid).to(pixels.dtype), pixels.shape[2:])


class _Inpainter(nn.Module):
    """Guesses each patch's mean colour from the image with some patches hidden."""

    def __init__(self, grid: int, width: int) -> None:
        super().__init__()
        self.grid, self.encoder = grid, PatchEncoder(width)
        self.local, self.overall = nn.Conv2d(width, 3, 5, padding=2), nn.Linear(width, 3)

    def errors(self, pixels: torch.Tensor, masked: torch.Tensor) -> torch.Tensor:
        """[batch, patches]"""
        features = self.encoder(_hidden(pixels, masked, self.grid))
        guesses = self.local(features) + self.overall(features.mean((2, 3)))[..., None, None]
        wanted = functional.adaptive_avg_pool2d(pixels, self.grid)
        return ((functional.interpolate(guesses, self.grid) - wanted) ** 2).mean(1).flatten(1)


class MaskedAutoencoder(_Inpainter):
    def __init__(self, recipe: Mae | SimMim, width: int) -> None:
        super().__init__(recipe.grid, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        if "noise" in batch:
            masked = batch["noise"].argsort(1).argsort(1) >= _KEPT * self.grid**2
        else:
            masked = batch["bool_masked_pos"]
        return (self.errors(as_float(batch["pixel_values"]), masked) * masked).sum() / masked.sum().clamp(min=1)


class Predictor(_Inpainter):
    """Sees the context, and guesses the targets. Colours stand in for a second encoder's features."""

    def __init__(self, recipe: IJepa, width: int) -> None:
        super().__init__(recipe.grid, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        pixels = as_float(batch["image"])
        masked = pixels.new_ones(len(pixels), self.grid**2, dtype=torch.bool).scatter(1, batch["context"][0], False)
        return self.errors(pixels, masked).gather(1, batch["targets"].transpose(0, 1).flatten(1)).mean()


class Distiller(nn.Module):
    """Matches every other crop, masked or local, with its image's first global crop among the batch's."""

    def __init__(self, recipe: Dino, width: int) -> None:
        super().__init__()
        self.grid, self.encoder, self.head = recipe.grid, PatchEncoder(width), nn.Linear(width, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        crops = [_hidden(as_float(batch["collated_global_crops"]), batch["collated_masks"], self.grid)]
        if "collated_local_crops" in batch:
            crops.append(as_float(batch["collated_local_crops"]))
        features = functional.normalize(torch.cat([self.head(self.encoder(own).mean((2, 3))) for own in crops]))
        count = len(crops[0]) // GLOBAL_CROPS
        images = torch.arange(count, len(features), device=features.device) % count
        return functional.cross_entropy(features[count:] @ features[:count].T / _TEMPERATURE, images)
