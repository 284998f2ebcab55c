"""A tiny chat model."""

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.vlm.base import ChatPreset
from daliload.recipes.hooks.models import Batch
from daliload.sources.labels import IGNORED

_POOLED = 12  # numbers that stand for the pixels of one image token


class Chatter(nn.Module):
    """Predicts each token of an answer from the one before it, and from the mean of all of its own sample's so far."""

    def __init__(self, recipe: ChatPreset, width: int = 32) -> None:
        super().__init__()
        self._image_id, self._padded = recipe.image_id, bool(recipe.family.pieces.per_row)
        self.words, self.pixels = nn.Embedding(recipe.vocab_size, width), nn.Linear(_POOLED, width)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, recipe.vocab_size))

    def forward(self, batch: Batch) -> torch.Tensor:
        ids = batch["input_ids"]
        positions = batch.get("position_ids", torch.arange(ids.shape[1], device=ids.device).expand_as(ids))
        positions = positions[0] if positions.ndim == 3 else positions
        tokens, shown = self.words(ids), ids == self._image_id
        if "pixel_values" in batch:
            pixels = batch["pixel_values"].float()
            pixels = pixels[pixels.flatten(2).any(2)] if self._padded else pixels
            pooled = functional.adaptive_avg_pool1d(pixels.reshape(1, -1), int(shown.sum()) * _POOLED)
            tokens = tokens.masked_scatter(shown[..., None], self.pixels(pooled.view(-1, _POOLED)).to(tokens.dtype))
        sums = functional.pad(tokens.cumsum(1), (0, 0, 1, 0))
        starts = torch.arange(ids.shape[1], device=ids.device) - positions
        means = (sums[:, 1:] - sums.take_along_dim(starts[..., None], 1)) / (positions[..., None] + 1)
        labels = batch.get("labels", ids)[:, 1:]  # Prompts have none, and are learnt themselves.
        logits = self.head(torch.cat([tokens, means], 2)[:, :-1][labels != IGNORED])
        return functional.cross_entropy(logits, labels[labels != IGNORED])
