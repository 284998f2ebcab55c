"""Models for the recipes whose images are sequences of pieces."""

import torch
from torch import nn
from torch.nn import functional

from daliload.recipes.naflex import NaFlex
from daliload.recipes.vlm import Vlm
from daliload.recipes.vlm.recipe import IGNORED
from daliload.training.models.images import Batch, as_float, class_loss, contrastive_loss

_POOLED = 12  # numbers that stand for the pixels of one image token


class PatchClassifier(nn.Module):
    """Pools the valid patches, and then finds the label, or the caption among the batch's."""

    def __init__(self, recipe: NaFlex, classes: int, width: int) -> None:
        super().__init__()
        self._key, self._captioned = recipe.patches_key, "caption" in recipe.fields
        self.encoder = nn.Sequential(nn.Linear(3 * recipe.patch_size**2, width), nn.GELU(), nn.Linear(width, width))
        self.head = nn.Embedding(recipe.vocab_size, width) if self._captioned else nn.Linear(width, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        valid = batch["patch_valid"] if "patch_valid" in batch else batch["pixel_attention_mask"].bool()
        pooled = self.encoder(as_float(batch[self._key])).masked_fill(~valid[..., None], -torch.inf).amax(1)
        if self._captioned:
            return contrastive_loss(pooled, (self.head(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(1))
        return class_loss(self.head(pooled), batch)


class Chatter(nn.Module):
    """Predicts each token of an answer from the one before it, and from the mean of all of its own sample's so far."""

    def __init__(self, recipe: Vlm, width: int) -> None:
        super().__init__()
        self._image_id, self._padded = recipe.image_id, bool(recipe.family.pieces.per_row)
        self.words, self.pixels = nn.Embedding(recipe.vocab_size, width), nn.Linear(_POOLED, width)
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, recipe.vocab_size))

    def forward(self, batch: Batch) -> torch.Tensor:
        ids, positions = batch["input_ids"], batch["position_ids"]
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
        labels = batch["labels"][:, 1:]
        logits = self.head(torch.cat([tokens, means], 2)[:, :-1][labels != IGNORED])
        return functional.cross_entropy(logits, labels[labels != IGNORED])
