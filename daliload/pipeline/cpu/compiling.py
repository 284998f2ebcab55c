"""The first start compiles the operator on another core, while this one compiles what planning needs."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from daliload.base.arrays import address_of, is_loaded
from daliload.base.compiler import has_compiled
from daliload.base.parallel.processes import kill_tree, settle_worker
from daliload.pipeline.cpu.fused import functions_for
from daliload.pipeline.setup import Setup


@contextmanager
def compiling_ahead(setup: Setup) -> Iterator[None]:
    """A fork puts the machine code on disk. This process loads it from there, and does itself what the fork has not."""
    functions = functions_for(setup) if has_compiled() and not setup.gpu else []
    if all(is_loaded(*function) for function in functions):
        yield
        return
    parent = os.getpid()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        fork = os.fork()
    if not fork:
        try:
            settle_worker(parent)
            for function in functions:
                address_of(*function)
        finally:
            os._exit(0)  # This process meets the same errors, and reports them.
    try:
        yield
    finally:
        kill_tree(fork)
        with suppress(ChildProcessError):
            os.waitpid(fork, 0)
