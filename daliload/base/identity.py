"""The name of whatever is cached or resumed: a digest of all that it depends on, the same in every process."""

import argparse
import dis
import hashlib
import os
import random
import re
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from tqdm import tqdm

from daliload.base.parallel.properties import cached_property

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_SHARED_GENERATORS = [getattr(draw, "__self__", None) for draw in (random.choice, np.random.choice)]
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_ONLY_WRITES = {"append", "add", "extend"}
_NO_BEHAVIOUR = ("__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")
_VOLATILE = re.compile(r"(?<=^cuda):\d+$| at 0x[0-9a-f]+")  # Each rank has its own device, and its own addresses.


def digest(*things: object) -> str:
    """Of plain values, whose `repr` says all. It gives away nothing of the URLs that went into it."""
    return hashlib.blake2b(repr(things).encode(), digest_size=16).hexdigest()


def identity(*things: object) -> str:
    """Of any objects. It covers the user's own code, with the constants, closures, globals and weights that it reads.

    What is installed as a library is known by its name and its release, and a function of it by its own code too. A
    pickle would not do: it names a script's functions without their code, and its bytes depend on line numbers, on the
    order of sets and on which objects are shared.
    """
    return digest(_Walk().of(things))


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "daliload"


def our_release() -> str:
    return str(sys.modules["daliload"].__version__)


def installed_code(kind: type) -> list[str]:
    """A digest of each installed package that a class has code from. A lab's own changes without a new version."""
    packages = {owner.__module__.partition(".")[0] for owner in kind.__mro__ if _is_installed(owner.__module__)}
    return list(map(_files_of, sorted(packages)))


class _Walk:
    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}  # each with the object, so that its id stays its own

    def of(self, thing: Any) -> Any:
        """Without recursion, since a parsed document is a chain as long as it has elements."""
        whole: list[Any] = []
        stack: list[tuple[Any, Iterator[Any], list[Any]]] = [(None, iter([thing]), whole)]
        while stack:
            owner, parts, found = stack[-1]
            for part in parts:
                if type(part) in (int, float, complex, bool, type(None), range):
                    found.append(part)
                elif isinstance(part, str | os.PathLike):
                    found.append(_VOLATILE.sub("", os.fsdecode(part)))
                elif id(part) in self._known:
                    found.append(self._known[id(part)][1])
                else:
                    self._known[id(part)] = part, "itself"
                    stack.append((part, iter(self._parts(part)), []))
                    break
            else:
                stack.pop()
                if stack:
                    self._known[id(owner)] = owner, digest(*found)
                    stack[-1][2].append(self._known[id(owner)][1])
        return whole[0]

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
        if torch and (parts := _of_torch(torch, thing)):
            return parts
        if isinstance(thing, np.random.Generator):  # The entropy of one without a seed is new in each process.
            seed = getattr(thing.bit_generator.seed_seq, "entropy", None)
            return [type(thing), None if isinstance(seed, int) and seed >> 96 else seed]
        if isinstance(thing, tqdm) or any(thing is own for own in _SHARED_GENERATORS):
            return [type(thing).__name__]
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


def _of_torch(torch: Any, thing: Any) -> Any:
    if isinstance(thing, torch.Tensor):
        plain = (thing.dequantize() if thing.is_quantized else thing.detach().to_dense()).cpu().contiguous()
        return str(thing.dtype), *thing.shape, _hashed(plain.view(-1).view(torch.uint8).numpy())
    if isinstance(thing, torch.device):
        return [thing.type]
    if isinstance(thing, torch.ScriptMethod):
        return thing.name, torch.jit._recursive.wrap_cpp_module(thing.owner)
    if isinstance(thing, torch.jit.ScriptModule):
        graphs = [thing._c._get_method(name).inlined_graph for name in thing._c._method_names()]
        return dict(thing.state_dict()), [_of_graph(graph) for graph in graphs]
    if isinstance(thing, torch.jit.ScriptFunction):
        return _of_graph(thing.inlined_graph)
    if isinstance(thing, torch.nn.Module):  # Its hooks are numbered by the process.
        state = {name: own for name, own in vars(thing).items() if name != "training"}
        hooks = {name: list(own.values()) for name, own in state.items() if "_hooks" in name and isinstance(own, dict)}
        return type(thing), state | hooks
    return None


def _of_graph(graph: Any) -> Any:
    """A frozen model's weights are constants."""
    constants = [node.output().toIValue() for node in graph.findAllNodes("prim::Constant")]
    return re.sub(r"___torch_mangle_\d+\.|:\d+(?=\)|\")| # .*", "", str(graph)), constants


def _hashed(array: Any) -> str:
    return hashlib.sha1(np.ascontiguousarray(array).view(np.uint8).data).hexdigest()


def _of_code(thing: Any) -> Any:
    if isinstance(thing, ModuleType):
        return [thing.__name__, *_release_of(thing.__name__)]
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, type):
        own = {name: value for name, value in vars(thing).items() if name not in _NO_BEHAVIOUR}
        # A class that `exec` has made claims to be a built-in one.
        made = thing.__module__ == "builtins" and any(isinstance(value, FunctionType) for value in own.values())
        return (
            [thing.__qualname__, *_release_of(thing.__module__)]
            if _is_library(thing.__module__) and not made
            else (thing.__name__, thing.__bases__, own)
        )
    held = {}
    for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
        with suppress(ValueError):
            held[name] = cell.cell_contents
    if _is_library(module := thing.__globals__.get("__name__", "")):
        return thing.__qualname__, thing.__code__, held, *_release_of(module)
    return thing.__code__, thing.__defaults__, thing.__kwdefaults__, _read(thing.__code__, thing.__globals__ | held)


def _is_library(module: str) -> bool:
    return _is_built_in(module) or _is_installed(module)


def _is_built_in(module: str) -> bool:
    return module.partition(".")[0] in ("daliload", *sys.stdlib_module_names)


def _is_installed(module: str) -> bool:
    if module == "__main__" or _is_built_in(module):
        return False
    return str(getattr(sys.modules.get(module), "__file__", "")).startswith(_LIBRARIES)


def _release_of(module: str) -> list[str]:
    """An installed module's source and its package's version; or all sources of a package that states none."""
    if not _is_installed(module):
        return []
    package = module.partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", None)
    if not isinstance(version, str):
        return [_files_of(package)]
    file = str(sys.modules[module].__file__)
    return [version, _content_of(file) if file.endswith(".py") else ""]


def _files_of(package: str) -> str:
    """A digest of an installed package's sources."""
    module = sys.modules.get(package)
    return _sources_under(tuple(getattr(module, "__path__", ())), str(getattr(module, "__file__", "")))


@cache
def _sources_under(folders: tuple[str, ...], lone_file: str) -> str:
    paths = [str(file) for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    return digest(list(map(_content_of, paths or [lone_file])))


@cache
def _content_of(path: str) -> str:
    """As it was when it was first asked for, since the process keeps the code that it has imported."""
    with suppress(OSError):
        return hashlib.sha1(Path(path).read_bytes()).hexdigest()
    return ""


def _read(code: CodeType, values: Mapping[str, Any]) -> dict[str, Any]:
    """The outer values that code reads: not a log that it only adds to, nor an object that it makes itself."""
    uses, assigned, found = defaultdict(set), set(), dict[str, Any]()
    instructions = list(instructions_of(code))
    named = sorted({one.argval for one in instructions if one.opname in _ATTRIBUTES})
    for one, following in pairwise(instructions):
        if one.opname in _LOADS:
            uses[one.argval].add(following.argval if following.opname in _ATTRIBUTES else "")
        elif one.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            assigned.add(one.argval)
        elif one.opname == "IMPORT_NAME":  # which may be relative
            found[f"import {one.argval}"] = [
                _sources(one.argval),
                _sources(values.get("__package__") or "", one.argval),
            ]
    for name in sorted(uses.keys() & values.keys()):
        value, attributes = values[name], sorted(uses[name])
        if name in assigned and not isinstance(value, str | int | float | tuple):
            continue
        if isinstance(value, ModuleType):
            found[name] = _in_module(value, named)
        elif isinstance(value, argparse.Namespace | SimpleNamespace) and all(attributes):
            found[name] = [getattr(value, attribute, None) for attribute in attributes]
        elif not (uses[name] <= _ONLY_WRITES and isinstance(value, list | set)):
            found[name] = value
    return found


def _in_module(value: Any, names: list[str]) -> Any:
    """What a user's module, or any module in it, has under these names."""
    if not isinstance(value, ModuleType) or _is_library(value.__name__):
        return value
    own = {name: vars(value)[name] for name in names if name in vars(value)}
    return {name: _in_module(inner, [other for other in names if other != name]) for name, inner in own.items()}


def _sources(module: str, inner: str = "") -> list[bytes]:
    """The files of a user's module that is imported late, perhaps so that only the workers import it."""
    top = module.partition(".")[0]
    spec = PathFinder.find_spec(top) if top and top != "daliload" else None
    places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))] if spec else []
    if not places or places[0].startswith(_LIBRARIES):
        return []
    path = Path(places[0], *module.split(".")[1:], *inner.split(".")[:1])
    files = sorted(path.rglob("*.py")) if path.is_dir() else filter(Path.is_file, [path.with_suffix(".py")])
    return [file.read_bytes() for file in files]


def instructions_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG")
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from instructions_of(inner)
