"""Models for the recipes that need no label."""

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.self_supervised.dino import GLOBAL_CROPS, Dino
from daliload.presets.self_supervised.ijepa import IJepa
from daliload.presets.self_supervised.loca import Loca
from daliload.presets.self_supervised.masked import KEPT, Mae, SimMim
from daliload.recipes.hooks.models import Batch, PatchEncoder, as_float

_TEMPERATURE = 0.2


def _hidden(pixels: torch.Tensor, masked: torch.Tensor, grid: int) -> torch.Tensor:
    """`masked` is bool [batch, patches]."""
    return pixels * functional.interpolate((~masked).view(-1, 1, grid, grid).to(pixels.dtype), pixels.shape[2:])


class Inpainter(nn.Module):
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


class MaskedAutoencoder(Inpainter):
    def __init__(self, recipe: Mae | SimMim, width: int = 32) -> None:
        super().__init__(recipe.grid, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        if "noise" in batch:
            masked = batch["noise"].argsort(1).argsort(1) >= KEPT * self.grid**2
        else:
            masked = batch["bool_masked_pos"]
        return (self.errors(as_float(batch["pixel_values"]), masked) * masked).sum() / masked.sum().clamp(min=1)


class Predictor(Inpainter):
    """Sees the context, and guesses the targets. Colours stand in for a second encoder's features."""

    def __init__(self, recipe: IJepa, width: int = 32) -> None:
        super().__init__(recipe.grid, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        pixels = as_float(batch["image"])
        masked = pixels.new_ones(len(pixels), self.grid**2, dtype=torch.bool).scatter(1, batch["context"][0], False)
        return self.errors(pixels, masked).gather(1, batch["targets"].transpose(0, 1).flatten(1)).mean()


class Distiller(nn.Module):
    """Matches every other crop, masked or local, with its image's first global crop among the batch's."""

    def __init__(self, recipe: Dino, width: int = 32) -> None:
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


class Locator(nn.Module):
    """Predicts where each query patch lies in the reference, by comparing it with every patch there."""

    def __init__(self, recipe: Loca, width: int = 32) -> None:
        super().__init__()
        self.encoder, self.projection = PatchEncoder(width), nn.Conv2d(width, width, 1)
        self._grids = {name: kind.grid for name, kind in recipe.kinds.items()}
        self._interleaved = recipe.layout == "HWC"

    def _patches(self, batch: Batch, name: str) -> torch.Tensor:
        pixels = as_float(batch[name]).flatten(0, -4)
        features = self.projection(self.encoder(pixels.permute(0, 3, 1, 2) if self._interleaved else pixels))
        return functional.normalize(functional.adaptive_avg_pool2d(features, self._grids[name]).flatten(2))

    def forward(self, batch: Batch) -> torch.Tensor:
        queries = [name for name in self._grids if name != "reference"]
        patches = torch.cat([self._patches(batch, name) for name in queries], dim=2)
        places = torch.cat([batch[f"{name}_mask"].reshape(len(patches), -1) for name in queries], dim=1).long()
        logits = 10 * self._patches(batch, "reference").transpose(1, 2) @ patches
        total = functional.cross_entropy(logits, places, ignore_index=-1, reduction="sum")
        return total / (places >= 0).sum().clamp(min=1)
