"""Imports Numba, and has it compile each kernel once: for a node's processes together, and for all its callers."""

import builtins
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

from daliload.base.files import locked
from daliload.base.identity import digest
from daliload.base.parallel.processes import uncollected


def _imported() -> Any:
    """Numba's import fails once a script has replaced `print`, as many do to silence all ranks but one."""
    current = builtins.print

    def stand_in(*values: Any, **options: Any) -> None:
        current(*values, **options)

    # Numba looks for `print` in the module that the function names.
    stand_in.__module__, stand_in.__name__ = "builtins", "print"
    builtins.print = current if isinstance(current, BuiltinFunctionType) else stand_in
    try:
        return importlib.import_module("numba")
    finally:
        builtins.print = current


numba = _imported()
# A fork waits while another thread compiles or loads a kernel. Otherwise it would wait forever for Numba's lock.
_numbas_lock = numba.core.compiler_lock.global_compiler_lock
os.register_at_fork(
    before=_numbas_lock.acquire, after_in_parent=_numbas_lock.release, after_in_child=_numbas_lock.release
)


class _Announcer(numba.core.event.Listener):  # type: ignore[name-defined]
    """Hears of each pass of the compiler, and so of nothing that is only loaded."""

    def __init__(self) -> None:
        self.has_spoken = False

    def on_start(self, _: Any) -> None:
        if not self.has_spoken:
            self.has_spoken = True
            with suppress(OSError, AttributeError):  # A daemon may have no standard error.
                sys.stderr.write("daliload is compiling its kernels. That takes some seconds, and is done once.\n")

    def on_end(self, _: Any) -> None:
        pass


_announcer = _Announcer()


def has_compiled() -> bool:
    """Whether this process has missed a kernel on disk. Then it will likely miss others too."""
    return bool(_announcer.has_spoken)


@contextmanager
def compiling(dispatcher: Any) -> Iterator[None]:
    """For loading a function's machine code, or else compiling it. The node's other processes wait, and then load it.

    Each function has a lock of its own, so that they can load or compile others meanwhile.
    """
    # Numba's own lock comes first in every thread, or two could wait for each other.
    with numba.core.compiler_lock.global_compiler_lock, uncollected(), ExitStack() as stack:
        if cache_path := dispatcher.stats.cache_path:  # Otherwise each process has to compile for itself.
            with suppress(OSError):
                folder = Path(tempfile.gettempdir(), f"daliload-compiling-{os.getuid()}")
                folder.mkdir(mode=0o700, exist_ok=True)
                name = digest(cache_path, dispatcher.py_func.__module__, dispatcher.py_func.__qualname__)
                stack.enter_context(locked(folder / name))
        stack.enter_context(numba.core.event.install_listener("numba:run_pass", _announcer))
        yield


def once_for_a_node(dispatcher: Any) -> Any:
    """For a function that Numba compiles at its first call, and keeps on disk."""
    compile_for = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        with compiling(dispatcher):
            return compile_for(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


def once_for_all_constants(dispatcher: Any) -> Any:
    """Numba would compile a function anew for each constant that another kernel passes it."""
    template_for = dispatcher.get_call_template

    def template_for_any_value(arguments: Any, keywords: Any) -> Any:
        return template_for(tuple(map(numba.types.unliteral, arguments)), keywords)

    dispatcher.get_call_template = template_for_any_value
    return dispatcher
