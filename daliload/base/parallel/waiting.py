"""Waiting for something that may have stalled."""

import logging
import time
from collections.abc import Callable

from daliload.base.errors import DataError, printable, spelt

TIMEOUT = 1800.0
_log = logging.getLogger("daliload")
_FIRST_WARNING = 60.0


def wait_for(
    ready: Callable[[float], object],
    timeout: float,
    subject: Callable[[], str],
    progress: Callable[[], object] = lambda: None,
    advice: str = "Check the storage, and resume the run.",
) -> None:
    """Until `ready(seconds)`, which waits that long at most, is true. Warns, and raises after `timeout` seconds.

    A change in what `progress()` returns starts the time anew.
    """
    interval = min(timeout / 4, 1.0)
    if ready(interval):
        return
    since, mark, warned = time.monotonic() - interval, progress(), False
    while not ready(interval):
        if (now := progress()) != mark:
            since, mark = time.monotonic(), now
        waited = time.monotonic() - since
        if waited >= min(_FIRST_WARNING, timeout / 2) and not warned:
            warned = True
            _log.warning("%s has stalled for %.0f s; giving up after %g s.", printable(subject()), waited, timeout)
        elif waited >= timeout:
            raise DataError(
                f"{subject()} has stalled for {waited:.0f} s. {advice} If it is only slow, raise {spelt('timeout')}."
            )
