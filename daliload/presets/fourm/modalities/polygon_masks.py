"""SAM's polygons as small masks, for training their tokenizer."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from daliload.base.arrays import Array
from daliload.base.draws import fold_each
from daliload.base.errors import check_count
from daliload.presets.fourm.modalities.base import Batch, Modality

_SMALLEST_SHARE = 0.0005


def _clipped(polygon: Array) -> Array:
    """The part of a polygon [n, 2] that lies in the unit square, cut one side at a time."""
    for axis, sign, limit in ((0, 1, 0), (0, -1, 1), (1, 1, 0), (1, -1, 1)):
        depth = sign * (polygon[:, axis] - limit)
        if (depth < 0).any():
            following, next_depth = np.roll(polygon, -1, axis=0), np.roll(depth, -1)
            crosses = (depth < 0) != (next_depth < 0)
            cuts = polygon + (following - polygon) * (depth / np.where(crosses, depth - next_depth, 1))[:, None]
            polygon = np.stack([polygon, cuts], axis=1)[np.stack([depth >= 0, crosses], axis=1)]
    return polygon


@dataclass(kw_only=True)
class PolygonMasks(Modality):
    needs_crop = True
    size: int = 0
    mask_size: int = 0
    max_instances: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for setting in ("size", "mask_size", "max_instances"):
            check_count(f"{setting} of {self.name}", getattr(self, setting))

    @property
    def vector_size(self) -> int:
        return self.mask_size**2

    def read(self, batch: Batch) -> dict[str, Array]:
        samples, geometry = batch.samples, batch.geometry
        chosen = samples.map(
            self.field, self._choose, samples.arrays(self.field), batch.random.keys(self.name).tolist()
        )
        masks = np.zeros((len(samples), self.max_instances, self.mask_size, self.mask_size), np.float32)
        boxes, valid = np.zeros((*masks.shape[:2], 4), np.float32), np.zeros(masks.shape[:2], bool)
        for row, (polygons, crop, flip) in enumerate(zip(chosen, geometry.boxes, geometry.flips, strict=True)):
            for stored in polygons:
                polygon = _clipped((stored - crop[[1, 0]]) / crop[[3, 2]])
                if len(polygon) < 3:
                    continue
                polygon = np.rint((polygon * (-1, 1) + (1, 0) if flip else polygon) * self.size)
                low, high = polygon.min(axis=0), polygon.max(axis=0)
                if (high - low).prod() >= _SMALLEST_SHARE * self.size**2:
                    canvas, slot = Image.new("L", (self.mask_size, self.mask_size)), valid[row].sum()
                    ImageDraw.Draw(canvas).polygon(
                        np.rint((polygon - low) / (high - low) * self.mask_size).ravel().tolist(), 1
                    )
                    masks[row, slot], boxes[row, slot], valid[row, slot] = (
                        np.asarray(canvas),
                        [*low[::-1], *high[::-1]],
                        True,
                    )
        return {"instance": masks, "bbox": boxes, "valid": valid}

    def _choose(self, stored: Array, key: int) -> list[Array]:
        instances = stored.reshape(-1)
        chosen = np.sort(fold_each(key, np.arange(len(instances))).argsort()[: self.max_instances])
        try:
            return [np.nan_to_num(np.asarray(instances[number]["points"], float)).reshape(-1, 2) for number in chosen]
        except (KeyError, IndexError, TypeError, ValueError):
            raise ValueError("it is not a list of dicts, each with the `points` of a polygon") from None
