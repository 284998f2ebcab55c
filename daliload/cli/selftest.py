"""`daliload selftest`."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from daliload.cli.overrides import own_options
from daliload.config import names_in
from daliload.demo import make_demo
from daliload.errors import check_choice
from daliload.selftest import compare_array_function, compare_preset, environment


def main(arguments: Sequence[str]) -> int:
    own, rest = own_options(arguments, {"recipe": ""})
    if rest:
        raise ValueError(f"There is no option {rest[0]!r}. selftest takes only recipe=NAME.")
    if own["recipe"]:
        check_choice("recipe", own["recipe"], names_in("recipe"))
    print(*environment(), sep="\n", flush=True)
    logging.getLogger("daliload").setLevel(logging.WARNING)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory(prefix="daliload-") as folder:
        names = [own["recipe"]] if own["recipe"] else names_in("recipe")
        passed = [_attempt(name, partial(_preset, name, Path(folder), device)) for name in names]
    passed.append(
        _attempt(
            "CuPy kernels" if device == "cuda" else "array functions in NumPy", partial(compare_array_function, device)
        )
    )
    place = "GPU" if device == "cuda" else "CPU; nothing ran on a GPU"
    print(f"{sum(passed)} of {len(passed)} checks passed on the {place}.")
    return 0 if all(passed) else 1


def _preset(name: str, folder: Path, device: str) -> str:
    levels = compare_preset(make_demo(name, folder, 8, workers=0), device)
    return f"pixels differ by {levels:.3f} levels, the rest is equal" if levels else "equal"


def _attempt(name: str, check: Callable[[], str | None]) -> bool:
    try:
        detail = check()
    except Exception as error:  # A self-test reports whatever fails, and goes on.
        print(f"FAILED {name}: {type(error).__name__}: {error}", flush=True)
        return False
    print(f"ok     {name}" + (f": {detail}" if detail else ""), flush=True)
    return True
