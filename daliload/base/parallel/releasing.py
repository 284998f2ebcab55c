"""Closes what has threads when its owner goes, and keeps the collector from doing harm by that."""

import _thread
import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

_collecting: set[int] = set()  # the thread on which the collector is running
_collected_before_fork: list[bool] = []


def _follow_the_collector(phase: str, _: dict[str, int]) -> None:
    if phase == "start":
        _collecting.add(threading.get_ident())
    else:
        _collecting.clear()


def _before_fork() -> None:
    _collected_before_fork.append(gc.isenabled())
    gc.disable()


def _after_fork() -> None:
    if _collected_before_fork.pop():
        gc.enable()


def _in_the_fork() -> None:
    """Collecting inherited garbage could destroy a DALI pipeline whose threads did not survive the fork."""
    gc.freeze()
    _after_fork()


gc.callbacks.append(_follow_the_collector)
# For every fork, since the workers of the user's other DataLoaders would crash too.
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_the_fork)


def released_with(owner: object, close: Callable[[], None]) -> Callable[[], Any]:
    """Calls `close` once: when the result is called, when the owner is dropped, or when the program ends."""
    return weakref.finalize(owner, _outside_the_collector, close)


def _outside_the_collector(close: Callable[[], None]) -> None:
    """Closing waits for threads. The collector may have interrupted one of them, or one that holds a lock they need."""
    if threading.get_ident() not in _collecting:
        close()
        return
    # Starting a `Thread` takes such locks too. It is no daemon, so that the program's end waits for it.
    _thread.start_new_thread(lambda: threading.Thread(target=close, daemon=False).start(), ())
