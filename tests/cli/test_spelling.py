"""On the command line, a message names a setting as it is typed there."""

import shlex
from pathlib import Path

import pytest

from daliload.cli.spelling import respelt
from tests.builders import labelled, write_tar


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('or pass on_error="skip".', "or pass loader.on_error=skip."),
        ("Lower batch_size, or pass drop_last=False.", "Lower loader.batch_size, or pass loader.drop_last=false."),
        ("size must be a whole number", "recipe.size must be a whole number"),
        ("Pass Source(..., companions=['.png', '_a b']).", """Pass storage.companions='[.png,"_a b"]'."""),
        ("Source(..., modality_name_map={'alt': 'caption'})", "storage.modality_name_map='{alt:caption}'"),
        ("Source(..., where=[('status', '==', 'ok')])", """storage.where='[[status,"==",ok]]'"""),
        ("Source(..., modality_name_map={stored: wanted})", "storage.modality_name_map='{stored: wanted}'"),
        ("over max_pixels=1,000, see `keys`", "over storage.max_pixels=1,000, see storage.keys"),
        ("/data/split=1/batch_size.tar, sample 'x batch_size=3', `daliload pack shard_size=`", None),
        ("batch_size/a.tar and cache_dir.tar and loader.batch_size=3", None),
    ],
)
def test_settings_are_respelt_and_the_users_text_stays(message, expected):
    assert respelt(message, "train", []) == (expected or message)


def test_the_fix_that_an_error_names_can_be_typed(cli):
    write_tar("data/train-0.tar", labelled(range(2)))
    write_tar("data/val-0.tar", labelled(range(2)))
    status, output = cli("check", "loader.source=data")
    assert status == 2
    assert "Source(" not in output
    fix = next(word for word in output.split() if word.startswith("storage.split="))
    assert cli("check", "loader.source=data", fix.rstrip(".,"))[0] == 0


@pytest.mark.parametrize(("name", "folder"), [("mae", "runs/demo"), ("fourm7", "my [runs]")])
def test_the_demos_closing_hint_is_short_and_works(cli, name, folder):
    status, output = cli(
        "demo", f"recipe={name}", f"dir={folder}", "samples=16", "train.steps=1", "loader.num_workers=0"
    )
    (hint,) = (line for line in output.splitlines() if line.startswith("  daliload "))
    assert (status, len(hint) < 80) == (0, True)
    assert cli(*shlex.split(hint)[1:])[0] == 0
    assert Path(folder, f"{name}.png").exists()
