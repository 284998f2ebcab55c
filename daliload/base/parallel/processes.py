"""What this process may use of the machine, and pools that never outlive it."""

import gc
import math
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from daliload.base.errors import DataError

# Slurm warns of a job's end with one of the last two, if it is asked to.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_ALWAYS_FITS = 2**27  # bytes
CGROUP = Path("/sys/fs/cgroup")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_task: Callable[[Any], Any]
_GIVE_UP = signal.SIGRTMIN  # from a pool to its workers
_worker = {"is busy": False, "has given up": False}


def usable_cores() -> int:
    """The cores that affinity and a container's CPU quota leave to this process."""
    return min(len(os.sched_getaffinity(0)), _quota())


def shared_cores() -> int:
    """The cores of this machine or container, which other processes may be bound to."""
    cores = os.cpu_count() or 1
    for name in ("cpuset.cpus.effective", "cpuset/cpuset.effective_cpus"):
        with suppress(OSError, ValueError):
            ranges = [piece.split("-") for piece in (CGROUP / name).read_text().split(",")]
            allowed = {core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)}
            if allowed >= os.sched_getaffinity(0):
                cores = len(allowed)
    return max(min(cores, _quota()), usable_cores())


def check_fits(size: int, subject: str, advice: str, *, copies: int) -> None:
    """For a batch's bytes, of which so many `copies` have to fit. No sample is to blame, so none is replaced."""
    if size > _ALWAYS_FITS and size > (limit := usable_memory() // copies):
        raise DataError(f"{subject} would take {size:,} bytes, and this memory allows {limit:,}. {advice}")


def usable_memory() -> int:
    """The bytes that the machine, a container and this process's own limits allow."""
    limits = [psutil.virtual_memory().total]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    with suppress(OSError, ValueError):
        limits.append(int((CGROUP / "memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def _quota() -> int:
    try:
        quota, period = (CGROUP / "cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return sys.maxsize


def settle_worker(parent: int) -> None:
    """The first call in a forked worker."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    # The parent's handlers save checkpoints, or requeue its job.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        kill_tree(os.getpid())

    threading.Thread(target=follow_parent, daemon=True).start()


def kill_tree(process: int) -> None:
    """Kill a process and all that it has started."""
    with suppress(psutil.NoSuchProcess):
        for member in (*psutil.Process(process).children(recursive=True), psutil.Process(process)):
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _start(task: Callable[[Any], Any], parent: int) -> None:
    global _task
    _task = task
    settle_worker(parent)
    signal.signal(_GIVE_UP, _give_up)


def _give_up(*_: object) -> None:
    """Only a task is interrupted, since half a result would leave the pool waiting for the rest."""
    _worker["has given up"] = True
    if _worker["is busy"]:
        raise KeyboardInterrupt


def _run(item: Any) -> Any:
    try:
        _worker["is busy"] = True
        return None if _worker["has given up"] else _task(item)
    finally:
        _worker["is busy"] = False


@contextmanager
def _pool(task: Callable[[Any], Any], workers: int) -> Iterator[ProcessPoolExecutor]:
    """After Ctrl-C, or if its results are no longer wanted, its tasks are interrupted. They may be in an outage."""
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (task, os.getpid()))
    pool.submit(int)  # This forks them all.
    processes = set(multiprocessing.active_children()) - others
    try:
        yield pool
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        for process in processes:
            if process.pid and process.is_alive():
                os.kill(process.pid, _GIVE_UP)
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(task: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> Iterator[_Result]:
    """`map` over forked processes, in order, with few items in flight. `task` need not be picklable."""
    if workers <= 1 or multiprocessing.current_process().daemon:
        yield from (task(item) for item in items)  # `map` would take a StopIteration from it for the end.
        return
    pending: deque[Future[_Result]] = deque()
    with ExitStack() as stack:
        pool = None
        for item in items:
            pool = pool or stack.enter_context(_pool(task, workers))
            pending.append(pool.submit(_run, item))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_a_fork(task: Callable[[], _Result]) -> _Result:
    """Whatever threads it starts stay out of this process, whose later forks would wait for them forever."""
    if multiprocessing.current_process().daemon:
        return task()
    with _pool(lambda _: task(), 1) as pool:
        return pool.submit(_run, None).result()


@contextmanager
def uncollected() -> Iterator[None]:
    """For making many small objects at once. With torch imported, each full collection takes a third of a second."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
