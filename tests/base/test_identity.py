"""An identity follows all that a function's or a model's results depend on, and nothing else."""

import pytest
import torch

from daliload.base.identity import identity
from tests.builders import run_python

SCRIPT = """
import argparse, functools, logging, re, threading
import numpy as np
SHIFT, NAMES, KINDS, LOG, model = 1, {"a": 0}, {"x", "y", "z"}, [], None
TABLE, WORD, LOCK, args = np.arange(3), re.compile("a+"), threading.Lock(), argparse.Namespace(size=2, rank=0)
class Scale:
    factor = 5
    def __init__(self): self._own = 6
    def __call__(self, n): return n * self.factor * self._own
@functools.cache
def helper(n): return n - 7 if n < 9 else helper(n - 1)
def made(held):
    def function(n, default=4):
        global model
        model = model or "cuda:0"
        LOG.append(n), logging.getLogger("a").info("%s", LOCK)
        return [scale(helper(m)) + SHIFT + TABLE[m] for m in range(n)], NAMES, KINDS, WORD, args.size, held
    return function
scale, unread = Scale(), 0
function = made(8)
"""


def of(script):
    exec(script, space := {"__name__": "script"})
    return identity(space["function"])


@pytest.mark.parametrize(
    "change",
    [
        "= 1,>= 2,", '"a": 0>"a": 1', '"z">"w"', "e(3)>e(4)", "a+>b+", "size=2>size=3", "= 5>= 6", "= 6>= 7",
        "- 7>- 8", "=4>=5", "(8)>(9)", "+ SHIFT>- SHIFT", "n * self>n + self",
    ],
)  # fmt: skip
def test_a_change_in_what_is_read_shows(change):
    assert of(SCRIPT.replace(*change.split(">"))) != of(SCRIPT)


@pytest.mark.parametrize(
    "change", ["rank=0>rank=1", "cuda:0>cuda:1", "(), 0>(), 1", "[], None>[1], 'a'", "\nclass>\n\n# a\nclass"]
)
def test_any_other_change_does_not(change):
    assert SCRIPT.replace(*change.split(">")) != SCRIPT
    assert of(SCRIPT.replace(*change.split(">"))) == of(SCRIPT)


def test_it_is_the_same_in_another_process(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    code = f"{SCRIPT}\nfrom daliload.base.identity import identity\nprint(identity(function))"
    assert run_python("-c", code).strip() == of(SCRIPT)


def test_a_model_is_its_weights_and_settings():
    def model(seed=0, stride=1, dtype=torch.float32):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1, stride), torch.nn.BatchNorm2d(1)).to(dtype)

    assert identity(model()) == identity(model().eval())
    assert len(set(map(identity, (model(), model(seed=1), model(stride=2), model(dtype=torch.bfloat16))))) == 4
