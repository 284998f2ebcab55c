import itertools
import re

import pytest
import torch

from daliload.pipeline.cuda import kernels as cuda_kernels
from daliload.pipeline.cuda.streams import gpu_extra
from daliload.pixels.step import KernelStep
from daliload.tools.selftest import environment, images, kernels, runs

CHECKS = [
    images.check_corrupt_jpeg,
    images.check_exif,
    images.check_jpeg_kinds,
    images.check_depth,
    runs.check_resume,
    runs.check_workers_after_cuda,
]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_each_check_passes_and_notices_wrong_pixels(tmp_path, monkeypatch, check, device):
    check(tmp_path / "sound", device)
    offsets = itertools.count(1)
    monkeypatch.setattr(images.Whole, "finish", lambda _, batch: batch | {"image": batch["image"] + next(offsets) / 20})
    with pytest.raises(RuntimeError, match=r"levels|bits"):
        check(tmp_path / "faulty", device)


KINDS = sorted(KernelStep.__subclasses__(), key=repr)


def idle(planes, values):
    len(values)


def idle_with_partner(planes, values, partner):
    len(values)


def blamed_with_these_switched_off(kinds, device, monkeypatch):
    for kind in kinds:
        monkeypatch.setattr(kind, "kernel", staticmethod(idle_with_partner if kind.paired else idle))
    with pytest.raises(RuntimeError) as raised:
        kernels.check_kernels(None, device)
    return set(re.findall(r"[:,] ([A-Z]\w+)", str(raised.value)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_sound_kernels_pass(device):
    assert "33 cases" in kernels.check_kernels(None, device)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_any_kernel_that_is_switched_off_is_named(monkeypatch, kind):
    assert blamed_with_these_switched_off([kind], "cpu", monkeypatch) == {kind.__name__}


@pytest.mark.gpu
@pytest.mark.parametrize("kinds", [KINDS[::2], KINDS[1::2]], ids=["even", "odd"])
def test_kernels_that_are_switched_off_on_a_gpu_are_named(monkeypatch, kinds):
    monkeypatch.setattr(cuda_kernels, "_kernel", cuda_kernels._kernel.__wrapped__)  # without its cache
    assert blamed_with_these_switched_off(kinds, "cuda", monkeypatch) == {kind.__name__ for kind in kinds}


@pytest.mark.parametrize(("cuda", "extra"), [("12.6", "gpu"), ("13.0", "gpu-cuda13")])
def test_the_advised_cupy_fits_torch(monkeypatch, cuda, extra):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert gpu_extra() == extra


def test_dali_for_cuda_13_is_recognised_and_conflicts_are_named(tmp_path, monkeypatch):
    for name in ("nvidia_dali_cuda130", "cupy_cuda12x"):
        (tmp_path / f"{name}-2.4.0.dist-info").mkdir()
        (tmp_path / f"{name}-2.4.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 2.4.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    told = "\n".join(environment.environment())
    assert "nvidia-dali-cuda130 2.4.0" in told
    assert "cupy-cuda12x is built for another CUDA than torch" in told
