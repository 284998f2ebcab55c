"""Each setting of each preset changes the batch, or is refused. A new setting fails here until it has a value."""

import dataclasses
import functools
import io
import tarfile

import pytest
import torch
from PIL import Image

import daliload
from daliload.base.config import names_in
from daliload.recipes.preset import preset_class
from tests.builders import load, turned, write_tar
from tests.presets.other_settings import IDLE, SMALL, Other, other_for

PRESETS = [name for name in names_in("recipe") if name != "custom"]


def upside_down(name, content):
    return turned(Image.open(io.BytesIO(content)), 3) if name.endswith(("jpg", "png")) else content


def turned_copy(folder, out):
    for path in folder.rglob("*.tar"):
        with tarfile.open(path) as tar:
            members = {member.name: upside_down(member.name, tar.extractfile(member).read()) for member in tar}
        write_tar(out / path.relative_to(folder), members)
    return out


def comparable(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.double().numpy().tobytes()
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    return list(map(comparable, value)) if isinstance(value, list | tuple) else value


def outcome(name, source, settings, evaluation):
    """The first batch, or else the error."""
    try:
        with load(source, daliload.preset(name, **settings), batch_size=8, evaluation=evaluation) as loader:
            return comparable(next(iter(loader)))
    except (ValueError, daliload.DataError) as error:
        return error


@pytest.mark.parametrize("name", PRESETS)
def test_each_setting_changes_the_batch_or_is_refused(name, demo, tmp_path):
    data = demo(name)
    stored = daliload.Source(data.path, allow_pickle=data.pickled)
    settings = SMALL.get(name, {}) | data.settings
    usual = functools.cache(lambda evaluation: outcome(name, stored, settings, evaluation))
    faults = {}
    for setting in (field.name for field in dataclasses.fields(preset_class(name))):
        if (name, setting) in IDLE:
            continue
        other: Other = other_for(name, setting, daliload.preset(name, **settings))
        folder = tmp_path / setting
        source = other.data(folder) if other.data else stored
        if setting == "exif_transpose":
            source = daliload.Source(turned_copy(data.path, folder), allow_pickle=data.pickled)
        value = other.value(folder) if other.is_made else other.value
        is_usual = source is stored and not other.beside
        before = (
            usual(other.evaluation) if is_usual else outcome(name, source, settings | other.beside, other.evaluation)
        )
        after = outcome(name, source, settings | other.beside | {setting: value}, other.evaluation)
        # A value that is merely wrong would be refused too, and would show nothing.
        refusals = isinstance(before, Exception), isinstance(after, Exception)
        if refusals != (other.ends_a_refusal, other.is_refused):
            faults[setting] = [error for error in (before, after) if isinstance(error, Exception)] or "not refused"
        elif before == after:
            faults[setting] = "it changes nothing"
    assert not faults, "\n".join(f"{setting}: {fault}" for setting, fault in faults.items())
