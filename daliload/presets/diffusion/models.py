"""A tiny denoiser."""

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.diffusion.recipe import Diffusion
from daliload.recipes.hooks.models import Batch, as_float


class Denoiser(nn.Module):
    """Takes noise off the first three channels of an image or a latent."""

    def __init__(self, recipe: Diffusion, width: int = 16) -> None:
        super().__init__()
        self._key, self._shrink = ("latents", 1) if recipe.latents else ("pixel_values", 4)
        self.layers = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.GELU(), nn.Conv2d(width, 3, 3, padding=1))

    def forward(self, batch: Batch) -> torch.Tensor:
        clean = functional.avg_pool2d(as_float(batch[self._key][:, :3]), self._shrink)
        return functional.mse_loss(self.layers(clean + 0.3 * torch.randn_like(clean)), clean)
