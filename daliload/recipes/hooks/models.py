"""What the tiny models share. Each takes a batch, and returns its loss, alone or beside other metrics."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from daliload.base.arrays import leaves

Batch = Mapping[str, Any]


def as_float(pixels: torch.Tensor) -> torch.Tensor:
    return pixels / 127.5 - 1 if pixels.dtype == torch.uint8 else pixels.float()


def class_results(logits: torch.Tensor, batch: Batch) -> dict[str, torch.Tensor]:
    """The loss, and the accuracy where a sample has one class."""
    labels = batch["label"]
    if labels.ndim > 1:
        return {
            "loss": functional.binary_cross_entropy_with_logits(
                logits[:, : labels.shape[1]], batch.get("target", labels)
            )
        }
    if not labels.is_cuda and not 0 <= labels.min() <= labels.max() < logits.shape[1]:
        raise ValueError(f"The labels reach from {labels.min()} to {labels.max()}. Set model.classes above them all.")
    loss = functional.cross_entropy(logits, batch.get("target", labels))
    return {"loss": loss, "accuracy": (logits.argmax(1) == labels).float().mean()}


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


class Probe(nn.Module):
    """For any recipe: rebuilds each view that a batch has from a few features of each patch."""

    def __init__(self, recipe: Any, width: int = 32) -> None:
        super().__init__()
        self._views = {name: view for name, view in recipe.views.items() if not view.pieces and not view.finish}
        channels = [view.channel_count for view in self._views.values()]
        self.coders = nn.ModuleList(nn.Sequential(PatchEncoder(width, n), nn.Conv2d(width, n, 1)) for n in channels)

    def forward(self, batch: Batch) -> torch.Tensor:
        found, losses = {"/".join(path): value for path, value in leaves(batch)}, []
        for (name, view), coder in zip(self._views.items(), self.coders, strict=True):
            if name in found:
                images = found[name].flatten(0, -4)
                pixels = as_float(images.permute(0, 3, 1, 2) if view.layout == "HWC" else images)
                losses.append(functional.mse_loss(functional.interpolate(coder(pixels), pixels.shape[2:]), pixels))
        if not losses:
            raise ValueError("The default model needs an image view. Name your own: model=custom model._target_=...")
        return torch.stack(losses).mean()
