"""Both CPU back ends beside Pillow, torchvision and NumPy."""

import ctypes

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as vision

import daliload
from daliload import Crops, View
from daliload.base.config import names_in
from daliload.pipeline.validation import gpu_operators
from daliload.pixels.views import Input
from daliload.steps import Blur, Gray, Jitter, Solarize
from daliload.tools.selftest.presets import compare_array_function, compare_preset
from tests.builders import levels, load, photo, read, write_samples
from tests.pipeline.back_ends import BACK_ENDS, Given, pillow

M_PERTURB = -6
IMAGES = [photo(n, 150, 110) for n in range(6)]
# Shrinking, enlarging, one pixel, and reaching over each border or lying wholly outside.
BOXES = np.array(
    [(0, 0, 110, 150), (17, 31, 20, 27), (5, 5, 1, 1), (-20, -30, 170, 200), (60, 100, 90, 90), (200, 0, 9, 9)]
)
FLIPS = np.arange(6) % 2 == 1


@pytest.fixture(autouse=True)
def poisoned_heap():
    """glibc overwrites what is freed, so that a kernel which reads freed memory gives wrong pixels every time."""
    ctypes.CDLL(None).mallopt(M_PERTURB, 0x5A)
    yield
    ctypes.CDLL(None).mallopt(M_PERTURB, 0)


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    path = write_samples(tmp_path_factory.mktemp("pixels") / "a.tar", [{"png": image} for image in IMAGES])

    def run(options, **views):
        with load(path, Given(**views), batch_size=6, shuffle=False, with_info=False, **options) as loader:
            return {name: tensor.cpu() for name, tensor in next(iter(loader)).items()}

    return run


@BACK_ENDS
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
def test_crop_resize_and_flip_are_pillows(render, options, interpolation):
    views = {"a": (View(size=(37, 50), interpolation=interpolation), Crops(BOXES, flip=FLIPS))}
    found = render(options, **views, b=(View(size=16, interpolation=interpolation), Crops(BOXES[::-1])))
    for name, size, boxes, flips in (("a", (37, 50), BOXES, FLIPS), ("b", (16, 16), BOXES[::-1], [False] * 6)):
        for image, box, flip, pixels in zip(IMAGES, boxes, flips, found[name], strict=True):
            assert (
                abs(levels(pixels) - pillow(image, box, flip, size, getattr(Image, interpolation.upper()))).mean()
                < 0.35
            )


@BACK_ENDS
def test_without_antialiasing_it_is_torchs_bilinear(render, options):
    found = render(options, a=(View(size=32, antialias=False), Crops(BOXES[[0] * 6])))["a"]
    images = torch.stack([vision.pil_to_tensor(image) for image in IMAGES]).float()
    assert (255 * found - torch.nn.functional.interpolate(images, 32, mode="bilinear")).abs().max() < 1.01


@BACK_ENDS
@pytest.mark.parametrize(
    ("step", "values", "expected"),
    [
        (Jitter(), Jitter.of(gain=1.3), lambda x: vision.adjust_brightness(x, 1.3)),
        (Jitter(), Jitter.of(offset=-0.3), lambda x: (x - 0.3).clamp(0, 1)),
        (Jitter(), Jitter.of(contrast=1.4, about_gray=True), lambda x: vision.adjust_contrast(x, 1.4)),
        (Jitter(), Jitter.of(contrast=0.6), lambda x: 0.6 * x + 0.4 * x.mean((2, 3), keepdim=True)),
        (Jitter(), Jitter.of(saturation=0.5), lambda x: vision.adjust_saturation(x, 0.5)),
        (Gray(), {"on": True}, lambda x: vision.rgb_to_grayscale(x, 3)),
        (Blur(), {"sigma": 1.7}, lambda x: vision.gaussian_blur(x, 13, 1.7)),
        (
            Solarize(),
            {"on": FLIPS},
            lambda x: torch.where(torch.tensor(FLIPS).view(6, 1, 1, 1), vision.solarize(x, 0.5), x),
        ),
    ],
    ids=range(8),
)
def test_colour_steps_are_torchvisions(render, options, step, values, expected):
    steps = View(size=40, steps=[step])
    found = render(options, plain=(View(size=40), Crops(BOXES)), colored=(steps, Crops(BOXES, steps=[values])))
    assert (found["colored"] - expected(found["plain"])).abs().max() < 1 / 255


@BACK_ENDS
def test_hue_turns_the_way_that_hsv_does(render, options):
    found = render(
        options,
        plain=(View(size=40), Crops(BOXES)),
        turned=(View(size=40, steps=[Jitter()]), Crops(BOXES, steps=[Jitter.of(hue=0.1)])),
    )
    same, opposite = ((found["turned"] - vision.adjust_hue(found["plain"], turn)).abs().mean() for turn in (0.1, -0.1))
    assert same < opposite / 2


@BACK_ENDS
@pytest.mark.parametrize("form", [{}, {"layout": "HWC"}, {"channels_last": True}])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_dtypes_layouts_hidden_patches_and_absent_rows(render, options, form, dtype):
    hidden, present = np.random.default_rng(0).random((6, 4, 4)) < 0.4, np.arange(6) != 1
    view = View(size=(24, 32), mean=(0.4, 0.5, 0.6), std=0.25, dtype=dtype, grid=4, **form)
    found = render(
        options,
        plain=(View(size=(24, 32)), Crops(BOXES, flip=FLIPS)),
        a=(view, Crops(BOXES, flip=FLIPS, hidden=hidden, present=present)),
    )
    expected = (
        255 * found["plain"] if dtype == "uint8" else vision.normalize(found["plain"], [0.4, 0.5, 0.6], [0.25] * 3)
    )
    expected *= torch.tensor(~hidden & present[:, None, None]).repeat_interleave(6, 1).repeat_interleave(8, 2)[:, None]
    assert found["a"].dtype == getattr(torch, dtype)
    assert found["a"].is_contiguous(
        memory_format=torch.channels_last if "channels_last" in form else torch.contiguous_format
    )
    assert torch.allclose(
        (found["a"].permute(0, 3, 1, 2) if "layout" in form else found["a"]).float(), expected, atol=0.01
    )


@BACK_ENDS
@pytest.mark.parametrize("fraction", [0.875, 0.95, 1.0])
def test_the_evaluation_crop_is_timms(options, fraction):
    images = [photo(n, *size) for n, size in enumerate([(500, 375), (333, 500), (91, 70), (301, 301), (1000, 130)])]
    recipe = daliload.preset("classification", crop="center", center_fraction=fraction, interpolation="bicubic")
    transform = timm.data.create_transform(224, crop_pct=fraction, interpolation="bicubic")
    found = read([(image, 0) for image in images], recipe, **options)["image"].cpu()
    assert (found - torch.stack(list(map(transform, images)))).abs().mean((1, 2, 3)).max() * 0.229 * 255 < 0.4


@BACK_ENDS
def test_a_fractional_box_is_pillows_and_reads_around_it(render, options):
    boxes = np.array([(0.5, 0.25, 100.1, 90.7), (17.3, 31.9, 20.2, 27.0), (60.0, 100.0, 50.0, 50.0)] * 2)
    found = render(options, a=(View(size=(37, 50), interpolation="bicubic"), Crops(boxes, flip=FLIPS)))["a"]
    for image, (top, left, height, width), flip, pixels in zip(IMAGES, boxes, FLIPS, found, strict=True):
        expected = np.asarray(image.resize((50, 37), Image.BICUBIC, (left, top, left + width, top + height)), float)
        assert abs(levels(pixels) - (expected[:, ::-1] if flip else expected)).mean() < 0.35


@pytest.mark.parametrize("size", [224, 96, (96, 160), (160, 96)])
def test_the_public_center_crop_is_timms_too(render, size):
    boxes = daliload.center_crop(np.array([image.size[::-1] for image in IMAGES]), 0.875, size)
    found = render({}, a=(View(size=size), Crops(boxes)))["a"]
    transform = timm.data.create_transform(
        size if size in (224, 96) else (3, *size), crop_pct=0.875, mean=[0] * 3, std=[1] * 3
    )
    assert (found - torch.stack(list(map(transform, IMAGES)))).abs().mean((1, 2, 3)).max() * 255 < 0.4


def test_random_crops_are_distributed_as_torchvisions():
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    for size in ((375, 500), (20, 1000)):
        found = daliload.random_resized_crop(np.tile(size, (4000, 1)), daliload.Random(0, np.arange(4000)))
        expected = np.array(
            [RandomResizedCrop.get_params(torch.empty(1, *size), (0.08, 1), (3 / 4, 4 / 3)) for _ in found]
        )
        assert (
            abs(np.quantile(found, [0.1, 0.5, 0.9], axis=0) - np.quantile(expected, [0.1, 0.5, 0.9], axis=0))
            <= 0.03 * min(size)
        ).all()


@pytest.mark.parametrize("name", names_in("recipe"))
def test_every_presets_gpu_graph_serialises_with_a_back_end_for_each_operator(demo, name):
    views = demo(name).recipe().views
    operators = gpu_operators(views)
    decoders = [device for operator, device in operators if operator.startswith("decoders")]
    assert decoders == ["mixed"] * len({view.field for view in views.values()})
    assert {operator for operator, device in operators if device == "cpu"} <= {"ExternalSource", "_conditional__Split"}
    assert not [
        operator
        for operator, _ in operators
        if "Numba" in operator or "Python" in operator or "random" in operator.lower()
    ]


def test_the_gpu_graph_of_dalis_own_reader_serialises():
    assert ("readers__Webdataset", "cpu") in gpu_operators(
        {"image": View()}, {Input.of(View()): (["a.tar"], ["a.idx"])}
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", names_in("recipe"))
def test_dalis_operators_give_the_batch_of_the_default_path(demo, name, device):
    assert compare_preset(demo(name), device) <= (0.1 if device == "cpu" else 2)


@pytest.mark.gpu
def test_cupy_compiles_and_runs_on_torchs_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        assert compare_array_function("cuda") is None
