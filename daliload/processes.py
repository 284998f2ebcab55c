"""What this process may use of the machine, and pools that never outlive it."""

import gc
import math
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_task: Callable[[Any], Any]


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def settle_worker(_: int = 0) -> None:
    """The first call in a forked worker."""
    # Collecting inherited garbage could destroy a DALI pipeline whose threads did not survive the fork.
    gc.freeze()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"


def _start(task: Callable[[Any], Any], parent: int) -> None:
    global _task
    _task = task
    settle_worker()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def _run(item: Any) -> Any:
    return _task(item)


def parallel_map(task: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> Iterator[_Result]:
    """`map` over forked processes, in order, with few items in flight. `task` need not be picklable."""
    if workers <= 1 or multiprocessing.current_process().daemon:
        yield from map(task, items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (task, os.getpid()))
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(_run, item))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
