"""A tiny policy."""

import math

import torch
from torch import nn
from torch.nn import functional

from daliload.presets.episodes.recipe import Episodes
from daliload.recipes.hooks.models import Batch, PatchEncoder, as_float
from daliload.sources.formats.episodes.description import Form

_ACTION = "action"


class Policy(nn.Module):
    """Guesses the actions from the cameras and from the numbers that are named `observation`."""

    def __init__(self, recipe: Episodes, width: int = 32) -> None:
        super().__init__()
        window = recipe.window or {}
        sizes = {
            name: math.prod(feature.shape) * len(window.get(name, [0]))
            for name, feature in recipe.read.items()
            if feature.form == Form.NUMBERS
        }
        if _ACTION not in sizes:
            raise ValueError(
                "The default model needs a feature `action`. Name your own: model=custom model._target_=..."
            )
        self._cameras = list(recipe.views)
        self._states = [name for name in sizes if name.startswith("observation")]
        self.eyes = PatchEncoder(width)
        inputs = 1 + 4 * width * len(self._cameras) + sum(sizes[name] for name in self._states)
        self.head = nn.Sequential(nn.Linear(inputs, 4 * width), nn.GELU(), nn.Linear(4 * width, sizes[_ACTION]))

    def forward(self, batch: Batch) -> torch.Tensor:
        actions = batch[_ACTION].float()
        rows = len(actions)
        inputs = [actions.new_ones(rows, 1), *(batch[name].float().reshape(rows, -1) for name in self._states)]
        for name in self._cameras:
            last_frames = batch[name][:, -1] if batch[name].ndim == 5 else batch[name]
            inputs.append(functional.adaptive_avg_pool2d(self.eyes(as_float(last_frames)), 2).flatten(1))
        errors = (self.head(torch.cat(inputs, 1)).view_as(actions) - actions).abs()
        is_pad = batch.get(f"{_ACTION}_is_pad")
        return (errors if is_pad is None else errors[~is_pad]).mean()
