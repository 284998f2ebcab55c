"""Runs a model over a recipe's batches, and writes a new set of what the recipe makes of its outputs."""

import itertools
import os
import re
from typing import Any

import torch

from daliload.base.identity import digest, identity
from daliload.building.job import Options, Split, write_splits
from daliload.loader import Loader
from daliload.loader.gathering import rows_of
from daliload.loader.placement import find_rank
from daliload.recipes.signature import signature
from daliload.sources.locating.walk import files_version
from daliload.sources.source import Source
from daliload.sources.storage.storage import Storage


def precompute_set(
    source: Any, model: Any, name: str, out: Any, recipe: Any, *, overwrite: bool, **options: Any
) -> str:
    if not hasattr(recipe, "precomputed"):
        raise ValueError(f"{type(recipe).__name__} has no precomputed form. Leave `recipe` out.")
    if out is None or find_rank(None, None)[1] > 1:
        raise ValueError(
            "With a recipe, precompute needs `out`, and runs in one process. Give each GPU its own shards."
        )
    order: dict[str, Any] = {"shuffle": False, "drop_last": True, "with_info": True}
    with Loader(source, recipe.for_precomputing(), **order, **options) as loader:
        model = model.to(loader.device).eval() if isinstance(model, torch.nn.Module) else model
        examples = _Examples(loader, recipe, model)
        rows = range(len(loader) * loader.batch_size)
        split = Split.of(rows, examples, is_known=True)
        write_splits({name: split}, out, Options(num_workers=0, shuffle=False, overwrite=overwrite))
    print(f"Read the set as {(path := os.path.join(out, name))}")
    return path


class _Examples:
    """From a row's number to its example. A stand-in or a repeat has none."""

    def __init__(self, loader: Loader, recipe: Any, model: Any) -> None:
        self._loader, self._recipe, self._model, self._start = loader, recipe, model, loader.state_dict()
        layout = loader.layout
        roots = [path for root in layout.roots for path in root.paths]
        edits = roots and files_version(Storage(Source(roots)), roots, images=True)
        self._job = digest(self._start, layout.shards, edits, signature(recipe), identity(model))
        self._step, self._found = -2, dict[int, tuple[str, Any]]()

    def __reduce__(self) -> Any:
        """This is all that `pack` goes by, to tell whether a call is an earlier one."""
        return str, (self._job,)

    def __call__(self, number: int) -> tuple[str, Any] | None:
        step, size = number // self._loader.batch_size, self._loader.batch_size
        if step != self._step:
            if step != self._step + 1:
                self._loader.load_state_dict(self._start | {"offset": step * size})
                self._batches = iter(self._loader)
            batch = next(self._batches)
            real = (~batch["__filler__"]).tolist()
            with torch.no_grad():
                members = self._recipe.precomputed(rows_of(batch, real), self._model) if any(real) else []
            rows = itertools.compress(enumerate(batch["__key__"], step * size), real)
            self._step, self._found = (
                step,
                {row: (_key(key, row), own) for (row, key), own in zip(rows, members, strict=True)},
            )
        return self._found.get(number)


def _key(stored: str, row: int) -> str:
    """Several rows of a table may have one key."""
    return f"{row:09d}-" + re.sub(r"\W", "_", stored)[-60:]
