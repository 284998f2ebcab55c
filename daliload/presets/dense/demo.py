"""The scenes, with their shapes as objects or as a label map."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from daliload.recipes.hooks.scenes import SHAPES, Scene


def with_objects(number: int) -> dict[str, Any]:
    scene, objects = Scene(number), []
    for thing in scene.things:
        box = [*thing.box[:2], *(thing.box[2:] - thing.box[:2])]
        objects.append(
            {
                "bbox": np.round(box, 1),
                "category_id": list(SHAPES).index(thing.shape),
                "segmentation": _runs(thing.corners, scene.size),
            }
        )
    return {"jpg": scene.rgb, "json": {"objects": objects}}


def with_label_map(number: int) -> dict[str, Any]:
    scene = Scene(number)
    return {"jpg": scene.rgb, "seg.png": scene.labels}


def _runs(corners: Any, size: Any) -> dict[str, Any]:
    ImageDraw.Draw(mask := Image.new("L", size)).polygon(corners.ravel().tolist(), 1)
    flat = np.asarray(mask).T.ravel()
    changes = np.flatnonzero(np.diff(flat, prepend=0))
    return {"size": size[::-1], "counts": np.diff([0, *changes, len(flat)])}
