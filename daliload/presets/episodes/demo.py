"""A dot that moves towards the middle of its image, where its actions take it."""

from typing import Any

import numpy as np

_SIDE = 48


def reaching(number: int) -> dict[str, Any]:
    place = np.random.default_rng(number).uniform(-1, 1, 2).astype(np.float32)
    steps = []
    for _ in range(4 + number % 3):
        image = np.full((_SIDE, _SIDE, 3), (30, 60, 120), np.uint8)
        left, top = ((place + 1) / 2 * (_SIDE - 10)).astype(int)
        image[top : top + 10, left : left + 10] = 250, 120, 20
        observation = {"image": image, "state": place}
        steps.append({"observation": observation, "action": -place / 3, "instruction": "go to the middle"})
        place = place * np.float32(2 / 3)
    return {"steps": steps}
