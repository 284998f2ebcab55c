"""The way to a Ray cluster."""

import os
from typing import Any

from daliload.errors import require

ENGINES = ("processes", "ray")


def connect() -> Any:
    """The `ray` module, connected: as the user's own `ray.init` left it, else to $RAY_ADDRESS or this node's cluster."""
    ray = require("ray", "ray", 'engine="ray"')
    if not ray.is_initialized():
        try:
            ray.init(os.environ.get("RAY_ADDRESS", "auto"))
        except ConnectionError:
            raise ValueError(
                'engine="ray" found no cluster. Run `ray start`, set RAY_ADDRESS, or call ray.init() first.'
            ) from None
    return ray
