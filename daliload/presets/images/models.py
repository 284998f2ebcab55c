"""Models for the recipes of whole images."""

from typing import Any

import torch
from torch import nn

from daliload.presets.images.classification import Classification, ImageText
from daliload.presets.images.naflex import NaFlex
from daliload.recipes.hooks.models import Batch, PatchEncoder, as_float, class_results, contrastive_loss


def _features(encoder: PatchEncoder, pixels: torch.Tensor) -> torch.Tensor:
    """[batch, frames, width, rows, columns], where an image is one frame."""
    return encoder(as_float(pixels.flatten(0, -4))).unflatten(0, (len(pixels), -1))


class Classifier(nn.Module):
    def __init__(self, recipe: Classification, classes: int = 1000, width: int = 64) -> None:
        super().__init__()
        self.encoder, self.head = PatchEncoder(width), nn.Linear(width, recipe.num_classes or classes)
        self._key = next(iter(recipe.views))

    def forward(self, batch: Batch) -> dict[str, torch.Tensor]:
        return class_results(self.head(_features(self.encoder, batch[self._key]).amax((1, 3, 4))), batch)


class Contrastive(nn.Module):
    """Matches each image with its caption among the batch's, as CLIP does."""

    def __init__(self, recipe: ImageText, width: int = 64) -> None:
        super().__init__()
        self.encoder, self.projection = PatchEncoder(width), nn.Linear(width, width)
        self.words, self._key = nn.Embedding(recipe.vocab_size, width), next(iter(recipe.views))

    def forward(self, batch: Batch) -> torch.Tensor:
        images = self.projection(_features(self.encoder, batch[self._key]).mean((1, 3, 4)))
        ids = batch["input_ids"]
        texts = (self.words(ids) * batch.get("attention_mask", torch.ones_like(ids))[..., None]).sum(1)
        return contrastive_loss(images, texts)


class PatchClassifier(nn.Module):
    """Pools the valid patches, and then finds the label, or the caption among the batch's."""

    def __init__(self, recipe: NaFlex, classes: int = 1000, width: int = 64) -> None:
        super().__init__()
        self._key, self._captioned = recipe.patches_key, "caption" in recipe.fields
        self.encoder = nn.Sequential(nn.Linear(3 * recipe.patch_size**2, width), nn.GELU(), nn.Linear(width, width))
        self.head = nn.Embedding(recipe.vocab_size, width) if self._captioned else nn.Linear(width, classes)

    def forward(self, batch: Batch) -> Any:
        valid = batch["patch_valid"] if "patch_valid" in batch else batch["pixel_attention_mask"].bool()
        pooled = self.encoder(as_float(batch[self._key])).masked_fill(~valid[..., None], -torch.inf).amax(1)
        if self._captioned:
            return contrastive_loss(pooled, (self.head(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(1))
        return class_results(self.head(pooled), batch)
