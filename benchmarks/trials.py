"""One measurement, in a process of its own that has done the imports and nothing else."""

import importlib
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from benchmarks import data
from benchmarks.data import Bench
from benchmarks.works import WORKS
from daliload.tools.measure import measure

_running: list[Any] = []  # Tearing a peer down can hang, so each lives until its process is killed.


def isolated(function: Callable[..., Any], *arguments: Any, patience: float = math.inf) -> Any:
    """Raises RuntimeError if the function fails or its process dies."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.trials", "daliload.loader"])
    receiver, sender = context.Pipe(duplex=False)
    (process := context.Process(target=_serve, args=(sender, function, arguments))).start()
    sender.close()
    deadline = time.monotonic() + patience
    try:
        while not receiver.poll(0.2) and process.is_alive() and time.monotonic() < deadline:
            pass
        succeeded, result = receiver.recv() if receiver.poll() else (False, "its process died or hung")
    except EOFError:
        succeeded, result = False, "its process died"
    finally:
        # Some peers cannot be stopped in any other way.
        with suppress(psutil.NoSuchProcess):
            for own in (psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    own.kill()
        process.join()
    if not succeeded:
        raise RuntimeError(result)
    return result


def _serve(sender: Any, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    multiprocessing.set_start_method("fork", force=True)
    try:
        sender.send((True, function(*arguments)))
    except Exception as error:
        sender.send((False, f"{type(error).__name__}: {error}"))
    with suppress(EOFError, OSError):
        multiprocessing.parent_process().join()


def prepare(bench: Bench, work: str) -> None:
    """The work's data, and what its contenders make of that once."""
    if name := WORKS[work].data:
        data.prepare(bench, name)
    for contender in WORKS[work].contenders:
        if contender.prepare and contender.is_installed():
            contender.prepare(bench)


def trial(bench: Bench, work: str, number: int, seconds: float) -> dict[str, Any]:
    contender = WORKS[work].contenders[number]
    if contender.cores:
        if contender.cores > bench.cores:
            return {"not_run": f"it needs {contender.cores} cores"}
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: contender.cores])
        bench = replace(bench, cores=contender.cores)
    for module in contender.imports:
        try:
            importlib.import_module(module)
        except ImportError as error:
            return {"not_run": f"{error.name or module} is not installed"}

    def start() -> Any:
        _running.append(contender.start(bench))
        return _running[0]

    # The fork server holds this process's imports too, so its share of their pages is counted.
    return measure(start, seconds=seconds, warm_up=seconds / 2, gpu=bench.device != "cpu", root=os.getppid())._asdict()
