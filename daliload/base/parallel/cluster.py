"""The way to a Ray cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from daliload.base.errors import require

ENGINES = ("processes", "ray")


def connect() -> Any:
    """The `ray` module, connected: as the user's `ray.init` left it, else to $RAY_ADDRESS or this node's cluster."""
    ray = require("ray", "ray", 'engine="ray"')
    if not ray.is_initialized():
        try:
            ray.init(os.environ.get("RAY_ADDRESS", "auto"))
        except ConnectionError:
            raise ValueError(
                'engine="ray" found no cluster. Run `ray start`, set RAY_ADDRESS, or call ray.init() first.'
            ) from None
    return ray


def ray_map(
    task: Callable[[Any], Any], items: Iterable[Any], workers: int | None, options: Mapping[str, Any]
) -> Iterator[Any]:
    """`map` as Ray tasks, in order, with at most `workers` in flight. None: as many as the cluster has cores."""
    ray = connect()
    run, shared = ray.remote(**{"num_cpus": 1, **options})(_call), ray.put(task)
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(run.remote(shared, item))
            if len(pending) >= (workers or 2 * ray.cluster_resources().get("CPU", 1)):
                yield ray.get(pending.popleft())
        while pending:
            yield ray.get(pending.popleft())
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except KeyboardInterrupt:
        for promised in pending:
            ray.cancel(promised)
        raise
    finally:
        if pending:
            ray.wait(list(pending), num_returns=len(pending))  # They may be writing files.


def _call(task: Callable[[Any], Any], item: Any) -> Any:
    return task(item)
