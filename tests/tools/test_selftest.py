import itertools

import pytest
import torch

from daliload.pipeline.cuda.streams import gpu_extra
from daliload.tools.selftest import environment, images, runs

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
