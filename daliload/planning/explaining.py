"""What `Loader.explain` and `with_info` tell of a draft's rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daliload.pixels.views import Crops, View
from daliload.planning.drafts import Draft


def keys_by_row(draft: Draft, *, packs: bool) -> list[Any]:
    """Each row's key; or if any part `packs`, a list of them."""
    if not packs:
        return draft.samples.keys
    keys: list[list[str]] = [[] for _ in draft.attempts]
    for row, key in zip(draft.seats.rows.tolist(), draft.samples.keys, strict=True):
        keys[row].append(key)
    return keys


def described_rows(draft: Draft, views: Mapping[str, View], *, packs: bool) -> list[dict[str, Any]]:
    crops = {name: _crops_by_row(draft, name, view) for name, view in views.items()}
    return [
        {
            "key": key,
            "shard": draft.samples.shard(int(draft.seats.rows.searchsorted(row))),
            "crops": {name: by_row[row] for name, by_row in crops.items()},
            "stand_in": bool(draft.attempts[row]),
            **({} if draft.seats.spans is None else {"span": int(draft.seats.spans[row])}),
        }
        for row, key in enumerate(keys_by_row(draft, packs=packs))
    ]


def _crops_by_row(draft: Draft, name: str, view: View) -> list[Any]:
    """For each row its crop or None; or a list of them, if the view shows several."""
    crops = draft.crops[name]
    present = np.broadcast_to(crops.present, len(crops.box))
    by_row: list[list[dict[str, Any]]] = [[] for _ in draft.attempts]
    for number, row in enumerate(draft.seats.rows[draft.owners(crops, view.field)].tolist()):
        if present[number]:
            by_row[row].append(_described(crops, number))
    if view.pieces or view.clips > 1:
        return by_row
    return [next(iter(of_row), None) for of_row in by_row]


def _described(crops: Crops, number: int) -> dict[str, Any]:
    flips = np.broadcast_to(crops.flip, len(crops.box))
    described = {"box": crops.box[number].tolist(), "flip": bool(flips[number])}
    for name, values in (("size", crops.size), ("frames", crops.frames)):
        if values is not None:
            described[name] = values[number].tolist()
    return described
