"""A scene as 4M's modalities. The tokens are coarse codes of each patch, standing in for a learned tokenizer's."""

import zlib
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.recipes.hooks.scenes import COLORS, GROUNDS, Scene, Thing, patch_codes

EMBEDDING = 32
_CROPS = 3


def crop_settings(size: tuple[int, ...], rng: np.random.Generator) -> Array:
    """The centre, and then random crops. `size` is width, height."""
    (width, height), side = size, min(size)
    rows = [((height - side) // 2, (width - side) // 2, side, side, 0)]
    for _ in range(_CROPS - 1):
        h, w = (max(1, int(extent * rng.uniform(0.7, 1))) for extent in (height, width))
        rows.append((int(rng.integers(height - h + 1)), int(rng.integers(width - w + 1)), h, w, int(rng.integers(2))))
    return np.array(rows)


def seven(number: int) -> dict[str, Any]:
    scene = Scene(number)
    crops = crop_settings(scene.size, scene.rng)
    colors, labels = patch_codes(scene.rgb, crops), patch_codes(scene.labels, crops)
    instances = [
        {"boxes": (thing.box / (scene.size * 2)).round(4), "class_name": thing.shape, "score": 0.9}
        for thing in scene.things
    ]
    return {
        "rgb.jpg": scene.rgb,
        "caption.txt": scene.caption,
        "det.json": {"instances": instances},
        "crop_settings.npy": crops,
        "tok_rgb@224.npy": colors,
        "tok_depth@224.npy": patch_codes(scene.depth, crops),
        "tok_normal@224.npy": patch_codes(scene.normal, crops),
        "tok_semseg@224.npy": labels,
        "tok_clip@224.npy": labels * 64 + colors % 61,
    }


def twenty_one(number: int) -> dict[str, Any]:
    scene, members = Scene(number), seven(number)
    crops, levels = members["crop_settings.npy"], np.asarray(scene.rgb.convert("L"))
    words = [np.random.default_rng(zlib.crc32(word.encode())).normal(size=EMBEDDING) for word in scene.caption.split()]
    colors = [GROUNDS[scene.ground], *(COLORS[thing.color] for thing in scene.things)] * 4
    return members | {
        **{f"tok_{name}_edge@224.npy": patch_codes(scene.edges, crops) for name in ("canny", "sam")},
        "tok_dinov2@224.npy": patch_codes(scene.labels, crops, 16),
        "tok_imagebind@224.npy": patch_codes(scene.rgb, crops, 16),
        "tok_dinov2_global.npy": patch_codes(scene.labels, crops, 4),
        "tok_imagebind_global.npy": patch_codes(scene.rgb, crops, 4),
        "t5_caption.npz": {"emb": np.array([words], np.float32), "mask_valid": np.ones((1, len(words)), bool)},
        "metadata.json": {
            "original_width": scene.size[0],
            "original_height": scene.size[1],
            "caption_n_chars": len(scene.caption),
            "caption_n_words": len(words),
            "n_coco_instances": len(scene.things),
            "brightness": levels.mean(),
            "contrast": levels.std(),
        },
        "human_poses.json": _poses(scene),
        "color_palette.json": [{str(count): colors[:count] for count in range(1, 8)}],
        "sam_instance.npy": np.array([_instances(scene.things, crop) for crop in crops]),
    }


def dense(number: int) -> dict[str, Any]:
    scene = Scene(number)
    return {
        "rgb.jpg": scene.rgb,
        "depth.png": scene.depth,
        "normal.png": scene.normal,
        "semseg_coco.png": scene.labels,
        "canny_edge.png": scene.edges,
        "mask_valid.png": scene.edges.point(lambda level: 255 - level),
        "human_poses.json": _poses(scene),
        "sam_mask.npy": np.array([{"points": thing.corners.round().astype(int)[:, None]} for thing in scene.things]),
        "caption.txt": scene.caption,
    }


def _poses(scene: Scene) -> dict[str, Any]:
    """The triangles stand in for people."""
    people = [thing for thing in scene.things if thing.shape == "triangle"]
    codes = [list(COLORS).index(thing.color) for thing in people]
    return {
        "bbox_xyxy": [thing.box for thing in people],
        "pose_tokenized": [170 * code + np.arange(8) for code in codes],
        "pred_cam": [[1.0, *(thing.corners.mean(axis=0) / scene.size)] for thing in people],
        "pred_smpl_params": {
            "global_orient": [[np.eye(3)]] * len(people),
            "betas": [np.full(10, code / 6) for code in codes],
            "body_pose": [np.tile(np.eye(3), (23, 1, 1))] * len(people),
        },
    }


def _instances(things: list[Thing], crop: Array) -> dict[str, Any]:
    polygons = [(thing.corners - crop[[1, 0]]) / crop[[3, 2]] for thing in things]
    polygons = [(223 * (abs(crop[4] * np.array([1, 0]) - p.clip(0, 1)))).round().astype(np.int32) for p in polygons]
    return {
        "points": [polygon[None, :, None] for polygon in polygons],
        "token_ids": np.array([40 * len(polygon) + np.arange(16) for polygon in polygons]),
        "bbox": np.array(
            [[*polygon.min(axis=0)[::-1], *polygon.max(axis=0)[::-1]] for polygon in polygons], np.float32
        ),
    }
