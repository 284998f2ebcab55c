"""Runs a model over a recipe's batches, and writes a new set of what the recipe makes of its outputs."""

import itertools
import os
import re
from typing import Any

import torch

from daliload.base.identity import digest, identity, installed_code, is_ours
from daliload.building.job import Options, Split, write_splits
from daliload.loader.gathering import rows_of
from daliload.loader.loader import Loader, datasets_of
from daliload.loader.placement import find_rank
from daliload.planning.measuring.key import data_key
from daliload.recipes.abilities import Precomputable
from daliload.recipes.contract.signature import signature


def precompute_set(
    source: Any, model: Any, name: str, out: Any, recipe: Any, *, overwrite: bool, **options: Any
) -> str:
    if not isinstance(recipe, Precomputable):
        raise ValueError(f"{type(recipe).__name__} has no precomputed form. Leave `recipe` out.")
    if out is None or find_rank(None, None)[1] > 1:
        raise ValueError(
            "With a recipe, precompute needs `out`, and runs in one process. Give each GPU its own shards."
        )
    order: dict[str, Any] = {"shuffle": False, "drop_last": True, "with_info": True}
    with Loader(source, recipe.for_precomputing(), **order, **options) as loader:
        if isinstance(model, torch.nn.Module):
            model = model.to(loader.device).eval()
        rows = range(len(loader) * loader.batch_size)
        is_known = all(dataset.is_versioned for dataset in datasets_of(loader))
        split = Split.of(rows, _Examples(loader, recipe, model), is_known=is_known)
        write_splits({name: split}, out, Options(num_workers=0, shuffle=False, overwrite=overwrite))
    path = os.path.join(out, name)
    print(f"Read the set as {path}")
    return path


class _Examples:
    """From a row's number to its example. A stand-in or a repeat has none."""

    def __init__(self, loader: Loader, recipe: Precomputable, model: Any) -> None:
        self._loader = loader
        self._recipe = recipe
        self._model = model
        self._start = loader.state_dict()  # It has a digest of the rows.
        data = list(map(data_key, datasets_of(loader)))
        self._job = digest(self._start, data, _key_of(recipe), identity(model))
        self._step: int | None = None  # whose examples are at hand
        self._examples: dict[int, tuple[str, Any]] = {}

    def __reduce__(self) -> Any:
        """This is all that `pack` goes by, to tell whether a call is an earlier one."""
        return str, (self._job,)

    def __call__(self, row: int) -> tuple[str, Any] | None:
        step = row // self._loader.batch_size
        if step != self._step:
            self._examples = self._examples_of(step)
            self._step = step
        return self._examples.get(row)

    def _examples_of(self, step: int) -> dict[int, tuple[str, Any]]:
        first_row = step * self._loader.batch_size
        if self._step != step - 1:
            self._loader.load_state_dict(self._start | {"offset": first_row})
            self._batches = iter(self._loader)
        batch = next(self._batches)
        are_real = (~batch["__filler__"]).tolist()
        if not any(are_real):
            return {}
        with torch.no_grad():
            members = self._recipe.precomputed(rows_of(batch, are_real), self._model)
        real_rows = itertools.compress(enumerate(batch["__key__"], first_row), are_real)
        return {row: (_key(key, row), of_row) for (row, key), of_row in zip(real_rows, members, strict=True)}


def _key_of(recipe: Precomputable) -> object:
    if is_ours(type(recipe)):
        return signature(recipe)
    return identity(recipe), installed_code(type(recipe))


def _key(stored: str, row: int) -> str:
    """Several rows of a table may have one key."""
    return f"{row:09d}-" + re.sub(r"\W", "_", stored)[-60:]
