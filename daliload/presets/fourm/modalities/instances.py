"""SAM's polygons under some query points, as a sequence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel
from daliload.base.draws import fold_each
from daliload.base.errors import check_choice, check_count
from daliload.presets.fourm.modalities.base import Batch, Modality, Tokens
from daliload.presets.fourm.modalities.stored import check_crop_count
from daliload.presets.fourm.vocabulary import Vocabulary


@kernel
def polygons_holding(points: Array, corners: Array, bounds: Array) -> Array:
    """bool [points, polygons]: whether a point (x, y) lies in a polygon or on its border. `bounds` divide `corners`."""
    holds = np.zeros((len(points), len(bounds) - 1), np.bool_)
    for polygon in range(len(bounds) - 1):
        first, end = bounds[polygon], bounds[polygon + 1]
        for point in range(len(points)):
            x, y, inside = points[point, 0], points[point, 1], False
            for i in range(first, end):
                j = i - 1 if i > first else end - 1
                ax, ay, bx, by = corners[j, 0] - x, corners[j, 1] - y, corners[i, 0] - x, corners[i, 1] - y
                cross = ax * by - ay * bx
                if cross == 0 and ax * bx + ay * by <= 0:
                    inside = True
                    break
                if (ay > 0) != (by > 0) and (cross > 0) == (by > ay):
                    inside = not inside
            holds[point, polygon] = inside
    return holds


class _Entry(NamedTuple):
    corners: Array
    bounds: Array
    boxes: Array  # x0, y0, x1, y1
    codes: Array


def _entry(stored: Array, choice: int, crops: int) -> _Entry:
    check_crop_count(len(stored := stored.reshape(-1)), crops)
    try:
        entry = stored[choice]
        polygons = [np.asarray(polygon).reshape(-1, 2) for polygon in entry["points"]] if entry else []
        if not polygons:
            return _Entry(np.empty((0, 2)), np.zeros(1, np.int64), np.empty((0, 4)), np.empty((0, 0)))
        boxes = np.asarray(entry["bbox"], float).reshape(len(polygons), 4)[:, [1, 0, 3, 2]]
        codes = np.asarray(entry["token_ids"], np.int64).reshape(len(polygons), -1)
        return _Entry(
            np.concatenate(polygons, dtype=float), np.cumsum([0, *map(len, polygons)]), np.nan_to_num(boxes), codes
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"it lacks points, token_ids and bbox for each polygon ({error})") from None


@dataclass(kw_only=True)
class SamInstances(Modality):
    type = "seq"
    pretokenized = needs_values = True
    size: int = 0
    points: int = 0
    point_order: str = "random"  # or "grid", for `points` on each side

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(f"size of {self.name}", self.size)
        check_count(f"points of {self.name}", self.points)
        check_choice(f"point_order of {self.name}", self.point_order, ("random", "grid"))

    def read(self, batch: Batch) -> Tokens:
        samples, geometry = batch.samples, batch.geometry
        stored = samples.arrays(self.field)
        entries = samples.map(self.field, _entry, stored, geometry.choices.tolist(), geometry.stored_crops.tolist())
        if self.point_order == "random":
            points = batch.random.integers(f"{self.name} points", self.size, (self.points, 2))
        else:
            side = ((np.arange(self.points) + 0.5) * self.size / self.points).astype(np.int64)
            grid = np.stack(np.meshgrid(side, side), axis=2).reshape(-1, 2)
            points = grid[batch.random.permutation(f"{self.name} points", len(grid))]
        keys = batch.random.keys(f"{self.name} order").tolist()
        return Tokens(
            Ragged.of([self.spell(batch.vocabulary, *row) for row in zip(entries, points, keys, strict=True)])
        )

    def spell(self, vocabulary: Vocabulary, entry: _Entry, points: Array, key: int) -> list[int]:
        holds = polygons_holding(points.astype(float), entry.corners, entry.bounds)
        order = fold_each(key, np.arange(holds.size)).reshape(holds.shape).argsort(axis=1)
        spelt = np.hstack([vocabulary.of_values(np.arange(4), entry.boxes), vocabulary.of_codes(entry.codes)])
        places, ids, seen = vocabulary.of_values([0, 1], points[:, ::-1]).tolist(), [], set()
        for place, polygons, held in zip(places, order.tolist(), holds.tolist(), strict=True):
            if tuple(place) not in seen:
                seen.add(tuple(place))
                found = [
                    token for p in polygons if held[p] for token in (*vocabulary.word("polygon"), *spelt[p].tolist())
                ]
                ids += [*vocabulary.word("point"), *place, *(found or vocabulary.word("none"))]
        return ids
