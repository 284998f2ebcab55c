"""On the command line, a message names a setting as it is typed there."""

import shlex
from pathlib import Path

import pytest

from daliload.base.errors import spelt
from daliload.cli.overrides import launch, plain_config
from tests.builders import labelled, write_tar


@pytest.mark.parametrize(
    ("name", "value", "python", "typed"),
    [
        ("on_error", "skip", "on_error='skip'", "loader.on_error=skip"),
        ("drop_last", False, "drop_last=False", "loader.drop_last=false"),
        ("size", 3, "size=3", "recipe.size=3"),
        ("storage.timeout", 5, "Source(..., timeout=5)", "storage.timeout=5"),
        ("storage.split", "true", "Source(..., split='true')", None),
        ("storage.companions", [".png", "_a b"], "Source(..., companions=['.png', '_a b'])", None),
        ("storage.modality_name_map", {"alt": "caption"}, "Source(..., modality_name_map={'alt': 'caption'})", None),
        ("storage.where", [["a", "==", "o'k"]], """Source(..., where=[['a', '==', "o'k"]])""", None),
    ],
)
def test_a_setting_is_spelt_so_that_typing_it_gives_that_value(name, value, python, typed):
    found = []
    launch("check", [], lambda _: found.append(spelt(name, value)) or 0)
    (argument,) = shlex.split(found[0])
    group, _, key = argument.partition("=")[0].partition(".")
    launch("check", ["loader.source=a", argument], lambda config: found.append(plain_config(config)[group][key]) or 0)
    assert (spelt(name, value), found) == (python, [typed or found[0], value])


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
