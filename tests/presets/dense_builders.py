"""Scenes in which each object has its own colour, and their annotations."""

import numpy as np
from PIL import Image
from pycocotools import mask as codes

COLORS = {1: (255, 0, 0), 3: (0, 255, 0), 7: (0, 0, 255)}  # by category id
CATEGORIES = [{"id": number, "name": name} for number, name in zip(COLORS, ("red", "green", "blue"), strict=True)]


def painted(seed, width=120, height=90):
    """An image with three rectangles side by side, and their annotations: a polygon, and both kinds of code."""
    rng, pixels, objects = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8), []
    for place, (category, color) in enumerate(COLORS.items()):
        x, y, w, h = (rng.integers([0, 0, 12, 15], [12, 40, 25, 50]) + np.array([40 * place, 0, 0, 0])).tolist()
        pixels[y : y + h, x : x + w] = color
        mask = np.asfortranarray((pixels == color).all(axis=2), np.uint8)
        runs = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel(), prepend=0)), mask.size]).tolist()
        shapes = (
            [[x, y, x + w, y, x + w, y + h, x, y + h]],
            *({"size": [height, width], "counts": own} for own in (codes.encode(mask)["counts"].decode(), runs)),
        )
        objects.append(
            {
                "id": 3 * seed + place + 1,
                "image_id": 10 + seed,
                "category_id": category,
                "bbox": [x, y, w, h],
                "area": w * h,
                "iscrowd": 0,
                "segmentation": shapes[place],
            }
        )
    return Image.fromarray(pixels), objects


def instances(count):
    """The files of a COCO folder."""
    scenes = [painted(seed) for seed in range(count)]
    images = [{"id": 10 + n, "file_name": f"{n}.png", "height": 90, "width": 120} for n in range(count)]
    coco = {
        "info": {},
        "images": images,
        "annotations": [one for _, own in scenes for one in own],
        "categories": CATEGORIES,
    }
    return {f"train2017/{n}.png": image for n, (image, _) in enumerate(scenes)} | {
        "annotations/instances_train2017.json": coco
    }


def label_map(seed):
    pixels = np.asarray(painted(seed)[0])
    return Image.fromarray((pixels > 0) @ np.uint8([1, 2, 3]))
