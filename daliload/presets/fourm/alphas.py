"""The mixture of Dirichlet distributions that budgets are drawn from."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.config import CONF, names_in, read_yaml
from daliload.base.errors import check_choice, listed, suggestion

KEEP = ("random", "all", "binary")
_SETTINGS = ("input_alphas", "target_alphas", "keep")


class Alphas(NamedTuple):
    names: list[str]
    inputs: Array  # [components, modalities], as the next two
    targets: Array
    keep: Array  # places in KEEP
    edges: Array  # the cumulative share of each component


def read_alphas(alphas: Any) -> tuple[dict[str, Any], Any]:
    """Each modality's entry and the sampling weights, from a name in conf/alphas/, a YAML file or a mapping."""
    if isinstance(alphas, str | os.PathLike):
        path = CONF / "alphas" / f"{alphas}.yaml" if alphas in names_in("alphas") else Path(alphas).expanduser()
        if not path.exists():
            raise ValueError(f"alphas={str(alphas)!r} is neither a file nor one of {listed(names_in('alphas'))}.")
        alphas = read_yaml(path)
    entries = alphas.get("alphas_mixture", alphas) if isinstance(alphas, Mapping) else None
    if not isinstance(entries, Mapping):
        raise ValueError("alphas must be {modality: {input_alphas, target_alphas, keep}}, or the path of such a file.")
    return {name: entry for name, entry in entries.items() if name != "sampling_weights"}, alphas.get(
        "sampling_weights"
    )


def make_alphas(alphas: Any, sampling_weights: Sequence[float] | None) -> Alphas:
    entries, stored_weights = read_alphas(alphas)
    columns: dict[tuple[str, str], list[Any]] = {}
    for name, entry in entries.items():
        if not isinstance(entry, Mapping) or not entry.keys() >= set(_SETTINGS[:2]):
            raise ValueError(f"alphas: {name!r} needs input_alphas and target_alphas, and has {entry!r}.")
        for key in entry.keys() - set(_SETTINGS):
            raise ValueError(f"alphas: {name!r} has no setting {key!r}. {suggestion(key, _SETTINGS)}")
        for key in _SETTINGS:
            value = entry.get(key, "random")
            columns[name, key] = list(value) if isinstance(value, list | tuple) else [value]
    weights = stored_weights if sampling_weights is None else sampling_weights
    count = max(map(len, columns.values()), default=1)
    for (name, key), values in columns.items():
        if len(values) not in (1, count):
            raise ValueError(f"alphas: {key} of {name!r} has {len(values)} entries, and others have {count}.")
        values *= count // len(values)
        if key == "keep":
            for value in values:
                check_choice(f"keep of {name}", value, KEEP)
            values[:] = map(KEEP.index, values)
        else:
            _numbers(f"{key} of {name}", values)
    shares = np.ones(count) if weights is None else _numbers("sampling_weights", weights)
    if shares.shape != (count,) or not shares.any():
        raise ValueError(
            f"sampling_weights must be {count} numbers, one for each entry of the alphas, not {weights!r}."
        )
    inputs, targets, keep = (np.array([columns[name, key] for name in entries], float).T for key in _SETTINGS)
    return Alphas(list(entries), inputs, targets, keep, shares.cumsum() / shares.sum())


def _numbers(setting: str, values: Any) -> Array:
    try:
        numbers = np.array(values, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.ndim != 1 or not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise ValueError(f"{setting} must be a list of numbers of 0 or more, not {values!r}.")
    return numbers
