"""A scene that drifts sideways, as a short video."""

from typing import Any

import numpy as np

from daliload.recipes.hooks.demo import labelled_scene
from daliload.sources.videos.encoding import encode_video


def moving_scene(number: int) -> dict[str, Any]:
    members = labelled_scene(number)
    pixels = np.asarray(members.pop("jpg").resize((96, 64)))
    return members | {"mp4": encode_video((np.roll(pixels, n, axis=1) for n in range(24)), 12)}
