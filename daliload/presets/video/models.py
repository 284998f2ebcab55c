"""A tiny model for masked clips."""

import torch
from torch import nn

from daliload.presets.self_supervised.models import Inpainter
from daliload.presets.video.masked import VideoMae, VJepa2
from daliload.recipes.hooks.models import Batch, as_float


class TubeInpainter(nn.Module):
    """Guesses the colours of what is hidden, in the first frame of each step of time."""

    def __init__(self, recipe: VideoMae | VJepa2, width: int = 32) -> None:
        super().__init__()
        self._key, self._tubelet = next(iter(recipe.views)), recipe.tubelet_size
        self._patches, self.inpainter = recipe.steps * recipe.grid**2, Inpainter(recipe.grid, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        pixels = as_float(batch[self._key][:, :: self._tubelet])
        if (hidden := batch.get("bool_masked_pos")) is None:
            hidden = pixels.new_ones(len(pixels), self._patches, dtype=torch.bool)
            hidden = hidden.scatter(1, batch["context_mask"][0], False)
        pixels = pixels.flatten(0, 1)
        hidden = hidden.reshape(len(pixels), -1)
        return (self.inpainter.errors(pixels, hidden) * hidden).sum() / hidden.sum().clamp(min=1)
