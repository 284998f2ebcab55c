"""What Qwen's models take beside the tokens: grids of patches, and three rows of rotary positions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.presets.vlm.families import Picture, Qwen

PIXEL_KEYS = ("pixel_values", "image_grid_thw", "pixel_values_videos", "video_grid_thw", "second_per_grid_ts")


class Grid(NamedTuple):
    steps: int
    rows: int  # of patches
    columns: int
    seconds: float  # of a step; 0 for an image

    @classmethod
    def of(cls, picture: Picture, family: Qwen) -> "Grid":
        (height, width), pieces = picture.sizes[0], family.pieces
        return cls(
            len(picture.frames) // pieces.frames or 1, height // pieces.side, width // pieces.side, picture.seconds
        )


def rotary_positions(length: int, starts: Sequence[int], grids: Sequence[Grid], merge: int, per_second: float) -> Array:
    """[length, 3]. Text counts up in all three; a picture's tokens have its start, plus their time, row and column."""
    positions = np.tile(np.arange(length)[:, None], 3)
    for start, grid in zip(starts, grids, strict=True):
        own = np.indices((grid.steps, grid.rows // merge, grid.columns // merge)).reshape(3, -1).T
        if per_second:  # in float32, as the model has it
            own[:, 0] = own[:, 0].astype(np.float32) * (np.float32(per_second) * np.float32(grid.seconds))
        positions[start : start + len(own)] = positions[start, 0] + own
        positions[start + len(own) :] -= len(own) - own.max() - 1
    return positions


def pixel_keys(patches: Any, grids: Sequence[Grid], ids: Any, *, timed: bool) -> dict[str, Any]:
    """`patches` is [patches, 3, frames, side, side], in which every image and every frame is repeated."""
    import torch  # Only the training process needs it.

    found, frames = {}, patches.shape[2] if patches.ndim == 5 else 1
    stills, videos = [grid for grid in grids if not grid.seconds], [grid for grid in grids if grid.seconds]
    if videos:
        parts = patches.split([own.rows * own.columns * (own.steps * frames if own.seconds else 1) for own in grids])
        moving = []
        for part, grid in zip(parts, grids, strict=True):
            if grid.seconds:
                once = part.view(grid.steps, frames, grid.rows * grid.columns, 3, frames, -1)[:, :, :, :, 0]
                moving.append(once.permute(0, 2, 3, 1, 4).flatten(2).flatten(0, 1))
        patches = torch.cat([patches[:0], *(part for part, grid in zip(parts, grids, strict=True) if not grid.seconds)])
        found = {
            "pixel_values_videos": torch.cat(moving),
            "video_grid_thw": ids.new_tensor([own[:3] for own in videos]),
        }
        if timed:
            found["second_per_grid_ts"] = torch.tensor([own.seconds for own in videos], device=ids.device)
    if stills:
        found |= {"pixel_values": patches.flatten(1), "image_grid_thw": ids.new_tensor([own[:3] for own in stills])}
    return found
