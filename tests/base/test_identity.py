"""An identity follows all that a function's or a model's results depend on, and nothing else."""

import importlib
import sys

import pytest
import torch

from daliload.base.identity import identity
from tests.builders import put, run_python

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
    "change", ["rank=0>rank=1", "cuda:0>cuda:1", "(), 0>(), 1", "[], None>[1], []", "\nclass>\n\n# a\nclass"]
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


@pytest.mark.filterwarnings("ignore")
def test_torchscript_has_its_weights_and_constants():
    def model(seed=0, size=2):
        torch.manual_seed(seed)
        layers = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.AvgPool2d(size)).eval()
        return torch.jit.trace(layers, torch.zeros(1, 1, 4, 4))

    for form in (lambda own: own, torch.jit.freeze, lambda own: own.forward):
        found = [identity(form(own)) for own in (model(), model(), model(seed=1), model(size=4))]
        assert (found[0] == found[1], len(set(found))) == (True, 3)


@pytest.mark.parametrize(
    "script",
    [
        "import own.inner\ndef function(): return own.inner.f()",
        "def function():\n from own.inner import f\n return f()",
    ],
)
def test_a_users_other_modules_count(tmp_path, monkeypatch, script):
    monkeypatch.syspath_prepend(tmp_path)
    found = set()
    for number in (1, 22):
        put(tmp_path, {"own/__init__.py": "", "own/inner.py": f"def f(): return {number}"})
        importlib.invalidate_caches()
        found.add(of(script))
        for name in ("own", "own.inner"):
            sys.modules.pop(name, None)
    assert len(found) == 2


def test_progress_unseeded_draws_and_long_chains_do_no_harm():
    script = """
import numpy, tqdm, xml.dom.minidom
from random import choice
draws, bar, page = numpy.random.default_rng(), tqdm.tqdm(), xml.dom.minidom.parseString(f"<a>{'<b/>' * 999}</a>")
choice("ab")
def function(): return choice, draws, bar, page
"""
    assert of(script) == of(script) != of(script.replace("default_rng()", "default_rng(1)"))
