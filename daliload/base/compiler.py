"""Imports Numba, whose import fails once a script has replaced `print`, as many do to silence all ranks but one."""

import builtins
import importlib
from types import BuiltinFunctionType
from typing import Any


def _imported() -> Any:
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
