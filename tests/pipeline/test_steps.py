"""The seam for pixel steps, used as a user would, and the way out to any other augmentation."""

import io

import numpy as np
import pytest
import torch
from nvidia.dali import fn, math
from PIL import Image, ImageOps

import daliload
from daliload import Crops, Field, PixelStep, View
from daliload.pipeline.validation import gpu_operators
from tests.builders import assert_same, encoded, photo, read, with_stand_ins, write_samples
from tests.pipeline.back_ends import BACK_ENDS, rendered

IMAGES = [photo(n, 24, 24) for n in range(4)]
PIXELS = torch.tensor(np.stack(IMAGES)).float()
WHOLE = np.tile([0, 0, 24, 24], (4, 1))


class Gamma(PixelStep):
    parameters = {"gamma": 1.0}

    def operators(self, image, inputs):
        return 255 * math.pow(image / 255, inputs["gamma"])


class CompiledGamma(Gamma):
    selective = True

    @staticmethod
    def kernel(planes, values):
        flat = planes.reshape(planes.size)
        for i in range(len(flat)):
            flat[i] = 255 * (flat[i] / 255) ** values[0]


class Negate(PixelStep):
    normalized = True

    def operators(self, image, inputs):
        return -image


class Noisy(PixelStep):
    def operators(self, image, inputs):
        return image * fn.random.uniform(range=(0, 1))


@BACK_ENDS
@pytest.mark.parametrize(
    "kinds", [(CompiledGamma, CompiledGamma), (CompiledGamma, Gamma, Negate), (Gamma, CompiledGamma)]
)
def test_a_users_steps_run_in_order_with_or_without_kernels(options, kinds):
    view, gammas = View(size=24, mean=0.5, layout="HWC", steps=[kind() for kind in kinds]), np.array([1, 2, 0.5, 1])
    found = rendered(IMAGES, view, Crops(WHOLE, flip=True, steps=[{"gamma": gammas}, {"gamma": 1.5}]), options)
    expected = (PIXELS.flip(2) / 255) ** torch.tensor(1.5 * gammas).float().view(4, 1, 1, 1) - 0.5
    assert torch.allclose(found, -expected if Negate in kinds else expected, atol=1e-4)
    assert gpu_operators({"a": view})


@BACK_ENDS
@pytest.mark.parametrize("kind", [Gamma, CompiledGamma])
@pytest.mark.parametrize("form", [{}, {"layout": "HWC", "interpolation": "nearest"}, {"pieces": daliload.Pieces(24)}])
def test_a_users_step_runs_between_built_in_ones(options, kind, form):
    hidden = np.broadcast_to(np.eye(2, dtype=bool), (4, 2, 2)) & ("pieces" not in form)
    grid = {} if "pieces" in form else {"grid": 2}
    view = View(size=24, mean=0.5, steps=[daliload.steps.Solarize(), kind(), Negate()], **grid, **form)
    crops = Crops(WHOLE, steps=[{"on": True}, {"gamma": 2}], hidden=hidden if grid else None)
    found = rendered(IMAGES, view, crops, options)
    shown = torch.tensor(~hidden).repeat_interleave(12, 1).repeat_interleave(12, 2)[..., None]
    expected = (0.5 - (torch.minimum(PIXELS, 255 - PIXELS) / 255) ** 2) * shown
    assert torch.allclose(found if "layout" in form else found.permute(0, 2, 3, 1), expected, atol=1e-4)


@BACK_ENDS
@pytest.mark.parametrize(("channels", "dtype"), [("gray", np.uint8), ("depth", np.uint16)])
def test_patches_are_hidden_in_one_channel(options, channels, dtype):
    levels, hidden = np.random.default_rng(0).integers(1, 200, (24, 24)).astype(dtype), np.eye(2, dtype=bool)
    view = View(size=24, channels=channels, grid=2)
    found = rendered([Image.fromarray(levels)], view, Crops(WHOLE[:1], hidden=hidden[None]), options)
    assert np.allclose(found[0, 0] * np.iinfo(dtype).max, levels * ~hidden.repeat(12, 0).repeat(12, 1), atol=0.01)


def test_dalis_random_operators_are_refused():
    with pytest.raises(ValueError, match=r"Noisy uses DALI's random\.Uniform"):
        rendered(IMAGES, View(size=24, steps=[Noisy()]), Crops(WHOLE), {})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"gama": 2}], "Did you mean 'gamma'"),
        ([{"gamma": np.ones(3)}], "for each of 4 crops"),
        ([{"gamma": np.nan}], "must be finite"),
        ({"gamma": 2}, "must be a list"),
        ([{}, {}], "the view has 1 steps"),
    ],
)
def test_wrong_parameters_are_named(steps, message):
    with pytest.raises(ValueError, match=message):
        rendered(IMAGES, View(size=24, steps=[Gamma()]), Crops(WHOLE, steps=steps), {})


def test_a_step_outside_a_list_or_without_a_result_is_named():
    class Forgetful(PixelStep):
        def operators(self, image, inputs):
            image * 2

    with pytest.raises(ValueError, match=r"steps=\[Gamma\(\)\]"):
        View(steps=Gamma())
    with pytest.raises(ValueError, match=r"Forgetful\.operators must return"):
        rendered(IMAGES, View(size=24, steps=[Forgetful()]), Crops(WHOLE), {})


def test_equal_steps_make_equal_views_and_a_late_one_cannot_come_first():
    assert View(steps=[Gamma()]) == View(steps=[Gamma()]) != View(steps=[CompiledGamma()])
    with pytest.raises(ValueError, match="before normalising first"):
        View(steps=[Negate(), Gamma()])


class Turned(daliload.Recipe):
    """Rotates a photo, its labels and its depth together, in Python."""

    fields = {"image": Field.image(), "mask": Field("mask"), "depth": Field("depth")}
    views = {
        "image": View(size=(30, 20), dtype="uint8", layout="HWC", exif_transpose=True),
        "mask": View("mask", size=(30, 20), channels="index", interpolation="nearest", dtype="uint8"),
        "depth": View("depth", size=(30, 20), channels="depth"),
    }

    def plan(self, samples, random):
        turns = 1 + 2 * random.integers("turns", 2)
        turned = {name: list(map(np.rot90, samples.decoded(name), turns)) for name in self.views}
        return {name: samples.show(name, pixels) for name, pixels in turned.items()} | {"turns": turns}


def scene(seed):
    rng, exif = np.random.default_rng(seed), Image.Exif()
    exif[0x0112] = 6
    mask = Image.fromarray(rng.integers(0, 9, (20, 30), dtype=np.uint8)).convert("P")
    mask.putpalette(rng.integers(0, 256, 768).tolist())
    depth = Image.fromarray(rng.integers(0, 65536, (20, 30), dtype=np.uint16))
    return {"jpg": encoded(photo(seed, 20, 30), exif=exif), "mask.png": mask, "depth.png": depth}


@BACK_ENDS
def test_a_recipe_changes_an_image_and_its_maps_in_python(tmp_path, options):
    scenes = [scene(n) for n in range(6)]
    path = write_samples(tmp_path / "a.tar", scenes)
    found = read(path, Turned(), **options)
    assert set(found["turns"].tolist()) == {1, 3}
    for row, (own, turns) in enumerate(zip(scenes, found["turns"].tolist(), strict=True)):
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(own["jpg"])))
        assert np.array_equal(found["image"][row].cpu(), np.rot90(upright, turns))
        assert np.array_equal(found["mask"][row, 0].cpu(), np.rot90(own["mask.png"], turns))
        assert np.allclose(found["depth"][row, 0].cpu() * 65535, np.rot90(own["depth.png"], turns), atol=0.1)
    assert_same(read(path, Turned(), batch_size=4, num_workers=1, **options), found)


def test_an_image_that_pillow_cannot_decode_is_a_bad_sample(tmp_path):
    scenes = [scene(n) for n in range(4)]
    content = encoded(scenes[1]["depth.png"], "PNG")
    scenes[1]["depth.png"] = content[:60] + bytes(200) + content[260:]
    assert with_stand_ins(write_samples(tmp_path / "a.tar", scenes), Turned())["__filler__"].tolist() == [0, 1, 0, 0]


@BACK_ENDS
def test_a_label_map_is_padded_with_its_own_value(options):
    labels = np.arange(16, dtype=np.uint8).reshape(4, 4)
    view = View(size=8, channels="index", interpolation="nearest", dtype="uint8", padding=255)
    found = rendered([Image.fromarray(labels)], view, Crops(np.array([[-1, -3, 8, 8]])), options)
    assert np.array_equal(found[0, 0], np.pad(labels, ((1, 3), (3, 1)), constant_values=255))
