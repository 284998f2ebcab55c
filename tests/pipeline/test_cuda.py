"""The GPU's kernels without a GPU: NVRTC compiles them, and a team of the host's threads runs the same source."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import daliload
from daliload import Crops, Random, View
from daliload.base.config import names_in
from daliload.pipeline.cuda.kernels import OPTIONS, source_of, spare_room
from daliload.pipeline.cuda.streams import gpu_extra
from daliload.pipeline.cuda.tail import Tails, tail_of
from daliload.pipeline.cuda.translation import Translation
from daliload.pipeline.stages import program_of
from daliload.pixels.cropping import write_crops
from daliload.pixels.step import KernelStep
from daliload.pixels.table import SIZE, Columns
from daliload.recipes.augmentation.erasing import Erasing
from daliload.recipes.augmentation.flipping import VerticalFlip
from daliload.recipes.augmentation.mixing import Mixing
from daliload.recipes.augmentation.rand_augment import RandAugment
from daliload.recipes.augmentation.three_augment import ThreeAugment
from daliload.steps import Blur, ColorJitter, ConvolveAxes, FlipHorizontally, Gray, Jitter, Pad, Solarize
from tests.builders import load, photo, run_python, small
from tests.pipeline.back_ends import rendered

KINDS, TEAM = KernelStep.__subclasses__(), 6
COUNT, SHAPE = 30, (20, 28)
IMAGES = [photo(n, *SHAPE[::-1]) for n in range(COUNT)]
WHOLE, RANDOM = np.tile([0, 0, *SHAPE], (COUNT, 1)), Random(0, np.arange(COUNT))


def drawn(*augmentations):
    steps = [step for own in augmentations for step in own.steps]
    return {"steps": steps}, {"steps": [values for own in augmentations for values in own.draw(RANDOM)]}


def policy(interpolation):
    augment = RandAugment("rand-n1-inc1", 20, interpolation, (124, 116, 104))
    return {"steps": augment.steps}, {"steps": augment.slot(np.arange(COUNT) % 15, np.full(COUNT, 0.7), 1)}


def colored():
    amounts = {name: RANDOM.uniform(name, 0.5, 1.5) for name in ("gain", "contrast", "saturation")}
    jitter = Jitter.of(**amounts, hue=RANDOM.uniform("hue", -0.5, 0.5))
    values = [jitter, {"on": SOME}, {"sigma": np.arange(COUNT)}, {"on": ~SOME}]
    return {"steps": [Jitter(), Gray(), Blur(), Solarize()]}, {"steps": values}


SOME = np.arange(COUNT) % 3 == 0
MIXING = {"partner": 1 - np.arange(COUNT) % 2 * 2, "share": 0.3 * SOME, "box": ~SOME[:, None] * [2, -3, 9, 40]}
CASES = {
    **{name: policy(name) for name in ("nearest", "bilinear", "bicubic")},
    "3-Augment and erasing": drawn(ThreeAugment(), Erasing(0.8, "pixel", 20)),
    "padding": (
        {"steps": [Pad("reflect", [0] * 3), FlipHorizontally(), ConvolveAxes(1, 2)]},
        {"steps": [{"corner": (-3, 4), "cut": (2, 0)}, {"on": SOME}, {"down": (0.6, 0.2), "across": (0.4, 0.2, 0.1)}]},
    ),
    "upside down": drawn(VerticalFlip(0.5)),
    "mixing": ({"steps": Mixing.steps}, {"steps": [MIXING]}),
    "hsv": drawn(ColorJitter([0.5, 0.5, 0.5, 0.5])),
    "colours": colored(),
    "patches": ({"grid": 4}, {"hidden": RANDOM.uniform("hidden", shape=(4, 4)) < 0.5}),
}


@pytest.fixture(scope="module")
def on_threads(tmp_path_factory):
    (source := tmp_path_factory.mktemp("team") / "stage.cpp").write_text(source_of(KINDS))
    options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-ffp-contract=off"]
    header, compiled = Path(__file__).with_name("team_on_threads.h"), source.with_suffix(".so")
    subprocess.run(["g++", *options, "-include", header, source, "-o", compiled], check=True)
    library = ctypes.CDLL(str(compiled))
    library.prepare()

    def launch(*arguments):
        def thread(block, number):
            library.become(block, number)
            library.run_stage(*(own.ctypes if isinstance(own, np.ndarray) else int(own) for own in arguments))

        with ThreadPoolExecutor(TEAM) as threads:
            for block in range(COUNT):
                list(threads.map(thread, [block] * TEAM, range(TEAM)))

    return launch


@pytest.mark.parametrize("name", CASES)
def test_a_team_of_threads_gives_the_pixels_of_the_cpus_kernels(on_threads, name):
    view, crops = View(size=SHAPE, mean=0.4, std=0.25, **CASES[name][0]), Crops(WHOLE, **CASES[name][1])
    columns, spare = Columns({"a": view}), spare_room(max(SHAPE))
    write_crops(table := columns.blank(COUNT), columns, "a", crops, WHOLE, WHOLE[:, :2])
    pixels = np.stack(IMAGES)
    for stage in tail_of(columns, "a"):
        program = program_of(stage, view, lambda step: KINDS.index(type(step)))
        out, room = np.empty((COUNT, 3, *SHAPE), "f4"), np.full(pixels.size + COUNT * spare, np.nan, "f4")
        place = columns.width, columns.starts["a"] + SIZE, stage.steps[0].spans["partner"].start if stage.paired else -1
        on_threads(pixels, pixels.dtype == np.uint8, out, 3, table, *place, program, len(program), room, spare)
        pixels = out
    assert abs(pixels - rendered(IMAGES, view, crops, {}, group_size=2).numpy()).max() < 1e-4


def test_those_cases_have_every_built_in_step():
    views = [View(size=SHAPE, **settings) for settings, _ in CASES.values()]
    used = {type(own.step) for view in views for own in Columns({"a": view}).steps["a"]}
    modules = {path.stem for path in (Path(daliload.__file__).parent / "pixels/steps").glob("[a-z]*.py")}
    assert {kind.__module__.rpartition(".")[2] for kind in used} == modules | {"hiding"}


def test_nvrtc_compiles_all_steps_for_a_gpu():
    nvrtc = pytest.importorskip("cupy.cuda.nvrtc")
    program = nvrtc.createProgram(source_of(KINDS), "stage.cu", [], [])
    nvrtc.compileProgram(program, [*OPTIONS, "-arch=sm_90"])
    assert b"run_stage" in nvrtc.getCUBIN(program)


def swapped(planes, values):
    values[0], values[1] = values[1], values[0]


def test_a_form_that_cannot_be_translated_is_named():
    with pytest.raises(TypeError, match="swapped cannot be translated"):
        Translation().add(swapped)


@pytest.mark.parametrize("name", names_in("recipe"))
def test_a_presets_steps_take_at_most_two_launches_for_each_view(demo, name):
    columns = Columns(demo(name).recipe().views)
    for view, steps in columns.steps.items():
        assert [own for stage in tail_of(columns, view) for own in stage.steps] == steps
        assert len(tail_of(columns, view)) <= 2


def test_without_cupy_only_steps_are_refused_and_with_the_fitting_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    Tails(Columns(small().views))
    with pytest.raises(ImportError, match=rf"^On a GPU, this recipe needs cupy .*daliload\[{gpu_extra()}\]'$"):
        Tails(Columns(small(color_jitter=0.4).views))


WITHOUT_THE_CPUS_DECODER = """
import sys, torch
sys.modules["simplejpeg"] = None
from tests.builders import read
import daliload.cli.selftest
assert len(read(sys.argv[1], device="cuda" if torch.cuda.is_available() else "cpu")["image"]) == 45
"""


def test_the_cpus_decoder_is_imported_only_for_large_photos(shards):
    assert "Error" not in run_python("-c", WITHOUT_THE_CPUS_DECODER, shards)


@pytest.mark.gpu
def test_a_batch_is_finished_on_a_stream_that_the_caller_never_waits_for(shards):
    recipe, streams = small(dtype="bfloat16", mixup=1, num_classes=45), []
    finish = recipe.finish
    vars(recipe)["finish"] = lambda batch: streams.append(torch.cuda.current_stream()) or finish(batch)
    with load(shards, recipe, device="cuda") as loader, torch.cuda.stream(training := torch.cuda.Stream()):
        next(epoch := iter(loader))
        torch.cuda.set_sync_debug_mode("error")
        try:
            next(epoch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert torch.cuda.current_stream() == training
    assert streams[0] == streams[1] not in (training, torch.cuda.default_stream())
    assert streams[1].query()
