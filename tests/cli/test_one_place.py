"""A preset is one place: the commands ask it for all that they need."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from daliload.base.config import names_in
from daliload.tools.measure import Measurement
from tests.builders import ROOT, overrides_for, put, run_python


@pytest.fixture
def outside(cli):
    put(".", {"conf/recipe/mine.yaml": "_target_: tests.cli.outside.Brightened\nsize: 16\nmost: 1.5\n"})
    mine = ["--config-dir", "conf", "recipe=mine", "loader.num_workers=0", "loader.batch_size=4"]
    return lambda command, *arguments: cli(command, *mine, *arguments)


def test_a_preset_from_outside_works_with_every_command(outside):
    assert outside("demo", "samples=16", "train.steps=2")[0] == 0
    source = "loader.source=runs/demo/mine-16"
    assert outside("check", source, "json=report.json")[0] == 1
    (report,) = json.loads(Path("report.json").read_text())["sources"]
    assert report["counts"] == {"weight": {"0": 6, "1": 5}}
    assert [bad["cause"] for bad in report["bad"]] == ["it is too heavy"] * 5
    assert outside("preview", source)[0] == 0
    assert (np.array(Image.open("batch.png")) == (255, 0, 255)).all(axis=2).sum() == 4 * 168**2
    assert "samples/s" in outside("bench", "seconds=0.01")[1]
    status, output = outside(
        "train", source, "recipe._target_=tests.cli.outside.Weighed", "val.source=runs/demo/mine-16"
    )
    assert (status, output.count("loss 7.0000")) == (0, 2)


def test_the_commands_name_no_preset():
    names = "|".join(set(names_in("recipe")) - {"images"})
    for path in [
        *ROOT.glob("daliload/cli/*.py"),
        *ROOT.glob("daliload/tools/**/*.py"),
        *ROOT.glob("daliload/training/*.py"),
    ]:
        assert not re.search(rf"daliload\.presets|[\"'=]({names})\b", path.read_text()), path


def test_no_folder_has_more_than_15_modules():
    assert [own.parent for own in ROOT.glob("daliload/**/__init__.py") if len(list(own.parent.glob("*.py"))) > 15] == []


def test_importing_the_presets_loads_neither_torch_nor_dali():
    script = f"""
import sys
from daliload.recipes.preset import preset_class
print(all(map(preset_class, {names_in("recipe")})), {{"torch", "nvidia.dali", "transformers"}} & set(sys.modules))
"""
    assert "True set()" in run_python("-c", script)


def test_bench_counts_samples_and_not_crops(cli, demo, monkeypatch):
    def measure(start, **_):
        return Measurement(next(start()), 0, 0, 0)  # one batch a second

    monkeypatch.setattr("daliload.cli.bench.measure", measure)
    output = cli("bench", *overrides_for(demo("dino")), "loader.batch_size=8", "loader.num_workers=0")[1]
    assert output.startswith("8 samples/s")
