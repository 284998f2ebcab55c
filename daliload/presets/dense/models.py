"""Tiny models of objects and of label maps."""

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.dense.detection import Detection
from daliload.presets.dense.segmentation import Segmentation
from daliload.recipes.annotations.label_maps import IGNORE
from daliload.recipes.hooks.models import Batch, PatchEncoder, as_float


class Detector(nn.Module):
    """Tells which cells of an image hold the centre of an object."""

    def __init__(self, recipe: Detection, width: int = 32) -> None:
        super().__init__()
        if not recipe.transformers_format:
            raise ValueError(
                "The default model takes transformers' format. Name your own: model=custom model._target_=..."
            )
        self.layers = nn.Sequential(PatchEncoder(width), nn.Conv2d(width, 1, 3, padding=1))

    def forward(self, batch: Batch) -> torch.Tensor:
        logits = self.layers(as_float(batch["pixel_values"]))[:, 0]
        wanted = torch.zeros_like(logits)
        for cells, own in zip(wanted, batch["labels"], strict=True):
            rows, columns = (own["boxes"][:, [1, 0]] * own["size"] / 16).long().T
            cells[rows.clamp(max=len(cells) - 1), columns.clamp(max=cells.shape[1] - 1)] = 1
        return functional.binary_cross_entropy_with_logits(logits, wanted)


class Segmenter(nn.Module):
    def __init__(self, recipe: Segmentation, width: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(PatchEncoder(width), nn.Conv2d(width, recipe.num_classes or IGNORE, 1))

    def forward(self, batch: Batch) -> torch.Tensor:
        logits = self.layers(as_float(batch["pixel_values"]))
        labels = functional.interpolate(batch["labels"][:, None].float(), logits.shape[2:], mode="nearest-exact")[
            :, 0
        ].long()
        total = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="sum")
        return total / (labels != IGNORE).sum().clamp(min=1)
