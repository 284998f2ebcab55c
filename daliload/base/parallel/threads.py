"""Threads for work that may hang, such as a download. Neither Ctrl-C nor a program's end waits for them."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, Self, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_here = threading.local()


class Threads:
    """Like a `ThreadPoolExecutor`, whose threads Python would wait for when it exits."""

    def __init__(self, count: int, name: str) -> None:
        self._count = count
        self._name = name
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_closed = False
        self._maker: Threads | None = getattr(_here, "threads", None)

    def submit(self, function: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        if self._is_closed:
            raise RuntimeError(f"The threads {self._name} have been closed.")
        future: Future[_Result] = Future()
        self._tasks.put((future, partial(function, *arguments)))
        if len(self._threads) < self._count:
            self._threads.append(threading.Thread(target=self._work, name=self._name, daemon=True))
            self._threads[-1].start()
        return future

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        futures = [self.submit(function, item) for item in items]
        return (future.result() for future in futures)

    def close(self, seconds: float | None = 0) -> None:
        """Drops the tasks that have not begun, and waits so long for each of the others."""
        self._is_closed = True
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(seconds)

    @property
    def is_abandoned(self) -> bool:
        return self._is_closed or bool(self._maker and self._maker.is_abandoned)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        """Unless an error has come, no thread is left for a fork to lack."""
        self.close(0 if kind else None)

    def _work(self) -> None:
        _here.threads = self
        while self._run(self._tasks.get()):
            pass

    def _run(self, entry: tuple[Future[Any], Callable[[], Any]] | None) -> bool:
        """False if there is nothing more to do. An idle thread keeps no task alive."""
        if entry is None:
            return False
        future, task = entry
        try:
            check_wanted()
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
        return True


def check_wanted() -> None:
    """For a long task: raises `CancelledError` in a thread whose `Threads` have been closed."""
    threads = getattr(_here, "threads", None)
    if threads and threads.is_abandoned:
        raise CancelledError


def is_in_background() -> bool:
    """Whether this thread is one of any `Threads`."""
    return hasattr(_here, "threads")
