"""Models for the recipes of whole images."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from daliload.recipes.fourm import FourMTokenizer
from daliload.recipes.images import ImageText
from daliload.recipes.loca import Loca

Batch = Mapping[str, Any]


def as_float(pixels: torch.Tensor) -> torch.Tensor:
    return pixels / 127.5 - 1 if pixels.dtype == torch.uint8 else pixels.float()


def class_loss(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    labels = batch["label"]
    if not labels.is_cuda and not 0 <= labels.min() <= labels.max() < logits.shape[1]:
        raise ValueError(f"The labels reach from {labels.min()} to {labels.max()}. Set model.classes above them all.")
    return functional.cross_entropy(logits, batch.get("target", labels))


def contrastive_loss(images: torch.Tensor, texts: torch.Tensor) -> torch.Tensor:
    logits = 10 * functional.normalize(images) @ functional.normalize(texts).T
    own = torch.arange(len(logits), device=logits.device)
    return (functional.cross_entropy(logits, own) + functional.cross_entropy(logits.T, own)) / 2


class PatchEncoder(nn.Sequential):
    """[B,C,H,W] to a feature map [B,width,H/16,W/16]."""

    def __init__(self, width: int, channels: int = 3) -> None:
        layers: list[nn.Module] = []
        for before, after, kernel, stride in (
            (channels, width // 4, 4, 4),
            (width // 4, width // 2, 3, 2),
            (width // 2, width, 3, 2),
            (width, width, 3, 1),
        ):
            layers += [nn.Conv2d(before, after, kernel, stride, kernel % 2), nn.GroupNorm(4, after), nn.GELU()]
        super().__init__(*layers)


class Classifier(nn.Module):
    def __init__(self, classes: int, width: int, recipe: Any = None) -> None:
        super().__init__()
        classes = getattr(recipe, "num_classes", None) or classes
        self.encoder, self.head = PatchEncoder(width), nn.Linear(width, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        return class_loss(self.head(self.encoder(as_float(batch["image"])).amax((2, 3))), batch)


class Contrastive(nn.Module):
    """Matches each image with its caption among the batch's, as CLIP does."""

    def __init__(self, recipe: ImageText, width: int) -> None:
        super().__init__()
        self.encoder, self.projection = PatchEncoder(width), nn.Linear(width, width)
        self.words = nn.Embedding(recipe.vocab_size, width)

    def forward(self, batch: Batch) -> torch.Tensor:
        images = self.projection(self.encoder(as_float(batch["image"])).mean((2, 3)))
        texts = (self.words(batch["input_ids"]) * batch["attention_mask"][..., None]).sum(1)
        return contrastive_loss(images, texts)


class Autoencoder(nn.Module):
    """Squeezes each float modality through a few rounded channels a patch, or a few numbers if it is no image."""

    def __init__(self, recipe: FourMTokenizer, width: int, code: int) -> None:
        super().__init__()
        self.coders = nn.ModuleDict()
        for name, modality in recipe.modality_table.items():
            if (view := recipe.views.get(name)) and view.channels != "gray":
                decoder = (
                    nn.Conv2d(code, width, 3, 1, 1),
                    nn.GELU(),
                    nn.ConvTranspose2d(width, view.channel_count, 16, 16),
                )
                self.coders[name] = nn.Sequential(
                    PatchEncoder(width, view.channel_count), nn.Conv2d(width, code, 1), _Rounded(), *decoder
                )
            elif size := modality.vector_size:
                self.coders[name] = nn.Sequential(
                    nn.Linear(size, width), nn.GELU(), nn.Linear(width, code), _Rounded(), nn.Linear(code, size)
                )

    def forward(self, batch: Batch) -> torch.Tensor:
        losses = []
        for name, coder in self.coders.items():
            value = batch[name]["instance"].flatten(2) if isinstance(batch[name], dict) else batch[name]
            value = value[:, None] / 128 if value.dtype == torch.int64 else as_float(value)
            rebuilt = coder(value)
            errors = ((functional.interpolate(rebuilt, value.shape[2:]) if value.ndim == 4 else rebuilt) - value) ** 2
            losses.append(
                (errors * batch["mask_valid"] if value.ndim == 4 and "mask_valid" in batch else errors).mean()
            )
        return torch.stack(losses).mean()


class _Rounded(nn.Module):
    """Finite scalar quantisation to seven levels; the gradient passes straight through."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        bounded = 3 * values.tanh()
        return (bounded + (bounded.round() - bounded).detach()) / 3


class Locator(nn.Module):
    """Predicts where each query patch lies in the reference, by comparing it with every patch there."""

    def __init__(self, recipe: Loca, width: int) -> None:
        super().__init__()
        self.encoder, self.projection = PatchEncoder(width), nn.Conv2d(width, width, 1)
        self._grids, self._interleaved = (
            {name: kind.grid for name, kind in recipe.kinds.items()},
            recipe.layout == "HWC",
        )

    def _patches(self, batch: Batch, name: str) -> torch.Tensor:
        pixels = as_float(batch[name]).flatten(0, -4)
        features = self.projection(self.encoder(pixels.permute(0, 3, 1, 2) if self._interleaved else pixels))
        return functional.normalize(functional.adaptive_avg_pool2d(features, self._grids[name]).flatten(2))

    def forward(self, batch: Batch) -> torch.Tensor:
        queries = [name for name in self._grids if name != "reference"]
        patches = torch.cat([self._patches(batch, name) for name in queries], dim=2)
        places = torch.cat([batch[f"{name}_mask"].reshape(len(patches), -1) for name in queries], dim=1).long()
        logits = 10 * self._patches(batch, "reference").transpose(1, 2) @ patches
        return functional.cross_entropy(logits, places, ignore_index=-1, reduction="sum") / (places >= 0).sum().clamp(
            min=1
        )
