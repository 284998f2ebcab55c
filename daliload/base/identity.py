"""The name of whatever is cached or resumed: a digest of all that it depends on, the same in every process."""

import argparse
import dis
import hashlib
import os
import re
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_ONLY_WRITES = {"append", "add", "extend"}
_NO_BEHAVIOUR = ("__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")
_VOLATILE = re.compile(r"(?<=^cuda):\d+$| at 0x[0-9a-f]+")  # Each rank has its own device, and its own addresses.


def digest(*things: object) -> str:
    """Of plain values, whose `repr` says all. It gives away nothing of the URLs that went into it."""
    return hashlib.blake2b(repr(things).encode(), digest_size=16).hexdigest()


def identity(*things: object) -> str:
    """Of any objects. It covers the user's own code, with the constants, closures, globals and weights that it reads.

    What is installed as a library is known by its name, and a function of it by its own code too.
    A pickle would not do: it names a script's functions without
    their code, and its bytes depend on line numbers, on the order of sets and on which objects are shared.
    """
    return digest(_Walk().of(things))


class _Walk:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # each with the object, so that its id stays its own

    def of(self, thing: Any) -> Any:
        if type(thing) in (int, float, complex, bool, type(None), range):
            return thing
        if isinstance(thing, str | os.PathLike):
            return _VOLATILE.sub("", os.fsdecode(thing))
        if id(thing) not in self._known:
            self._known[id(thing)] = thing, "itself"
            self._known[id(thing)] = thing, digest(*map(self.of, self._parts(thing)))
        return self._known[id(thing)][1]

    def _parts(self, thing: Any) -> Any:
        torch = sys.modules.get("torch")
        if isinstance(thing, bytes | bytearray):
            return [_hashed(np.frombuffer(thing, np.uint8))]
        if type(thing) in (list, tuple):
            return thing
        if isinstance(thing, set | frozenset):
            return sorted(repr(self.of(item)) for item in thing)
        if type(thing) is dict:
            return [part for item in thing.items() for part in item]
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return thing.dtype.str, thing.shape, _hashed(thing)
        if torch and isinstance(thing, torch.Tensor):
            plain = thing.dequantize() if thing.is_quantized else thing.detach().to_dense()
            return str(thing.dtype), *thing.shape, _hashed(plain.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        if torch and isinstance(thing, torch.device):
            return [thing.type]
        if torch and isinstance(thing, torch.nn.Module):  # Its hooks are numbered by the process.
            state = {name: own for name, own in vars(thing).items() if name != "training"}
            return type(thing), [
                (n, list(own.values()) if "_hooks" in n and isinstance(own, dict) else own) for n, own in state.items()
            ]
        if isinstance(thing, ModuleType | type | FunctionType | MethodType | CodeType):
            return _of_code(thing)
        if isinstance(thing, staticmethod | classmethod | property | cached_property):
            return [getattr(thing, name, None) for name in ("__func__", "fget", "func")]
        if wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):  # by a cache, or a compiler
            return [wrapped]
        try:
            reduced = thing.__reduce_ex__(4)
        except Exception:  # an open file, a lock, a connection
            return type(thing), repr(thing)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _hashed(array: Any) -> str:
    return hashlib.sha1(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()


def _of_code(thing: Any) -> Any:
    if isinstance(thing, ModuleType):
        return [thing.__name__]
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, type):
        own = {name: value for name, value in vars(thing).items() if name not in _NO_BEHAVIOUR}
        # A class that `exec` has made claims to be a built-in one.
        made = thing.__module__ == "builtins" and any(isinstance(value, FunctionType) for value in own.values())
        return (
            [thing.__qualname__]
            if _is_library(thing.__module__) and not made
            else (thing.__name__, thing.__bases__, own)
        )
    held = {}
    for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
        with suppress(ValueError):
            held[name] = cell.cell_contents
    if _is_library(thing.__globals__.get("__name__", "")):
        return thing.__qualname__, thing.__code__, held
    return thing.__code__, thing.__defaults__, thing.__kwdefaults__, _read(thing.__code__, thing.__globals__ | held)


def _is_library(module: str) -> bool:
    if module.partition(".")[0] in ("daliload", *sys.stdlib_module_names):
        return True
    return module != "__main__" and str(getattr(sys.modules.get(module), "__file__", "")).startswith(_LIBRARIES)


def _read(code: CodeType, values: Mapping[str, Any]) -> dict[str, Any]:
    """The outer values that code reads: not a log that it only adds to, nor a variable that it sets itself."""
    uses, assigned = defaultdict(set), set()
    for one, following in pairwise(_instructions(code)):
        if one.opname in _LOADS:
            uses[one.argval].add(following.argval if following.opname in ("LOAD_ATTR", "LOAD_METHOD") else "")
        elif one.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            assigned.add(one.argval)
    found = {}
    for name in sorted(uses.keys() & values.keys() - assigned):
        value, attributes = values[name], sorted(uses[name])
        own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
        if own_module or (isinstance(value, argparse.Namespace | SimpleNamespace) and all(attributes)):
            found[name] = [getattr(value, attribute, None) for attribute in attributes]
        elif not (uses[name] <= _ONLY_WRITES and isinstance(value, list | set)):
            found[name] = value
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG")
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _instructions(inner)
