"""The help texts."""

import re
import textwrap
from collections.abc import Sequence

from daliload.base.config import CONF, names_in, read_yaml

_SOURCE = "loader.source='train/shard-{000..099}.tar' loader.batch_size=32"
# What each does, and an example.
COMMANDS = {
    "demo": ("Draw a small data set and train on it. Needs no download.", "demo samples=64"),
    "train": ("Train a model on a source, alone or under torchrun.", f"train {_SOURCE}"),
    "check": ("List every bad sample of a source. Exits with 1 if there is any.", "check loader.source=packed/train"),
    "preview": ("Draw a batch as a picture.", "preview loader.source=packed/train out=batch.png"),
    "pack": ("Copy any source into shards.", "pack source=photos out=packed"),
    "precompute": (
        "Store a model's outputs on crops of each image, as a modality.",
        "precompute source=packed/train name=tok_rgb@224 crops=3 model._target_=my_models.Tokenizer",
    ),
    "bench": ("Measure a loader's speed and memory; without a source, on demo data.", "bench sweep=true"),
    "selftest": ("Check the installation, and compare the GPU's batches with the CPU's.", "selftest"),
}


def overview() -> str:
    lines = [f"  {name:<10} {purpose}" for name, (purpose, _) in COMMANDS.items()]
    return "\n".join(
        ["usage: daliload COMMAND [KEY=VALUE ...]", "", *lines, "", "`daliload COMMAND --help` lists a command's keys."]
    )


def chosen_recipe(command: str, arguments: Sequence[str]) -> str:
    given = [argument.partition("=")[2] for argument in arguments if argument.startswith("recipe=")]
    configs = (CONF / "config.yaml").read_text() + (CONF / f"{command}.yaml").read_text()
    return [*re.findall(r"(?m)^  - (?:override )?recipe: (\w+)", configs), *given][-1]


def command_help(command: str, arguments: Sequence[str]) -> str:
    purpose, example = COMMANDS[command]
    parts = [f"usage: daliload {command} [KEY=VALUE ...]", purpose, f"  daliload {example}"]
    parts.append("Its keys, with their defaults:")
    parts.append(_options(command))
    if command in ("train", "check", "preview", "bench"):
        parts.append("Shared keys, unless set above. Write a nested one as loader.batch_size=128.")
        parts.append(_options("config"))
        if (recipe := chosen_recipe(command, arguments)) in names_in("recipe"):
            bases = [
                base for base in read_yaml(CONF / "recipe" / f"{recipe}.yaml").get("defaults", ()) if base[0] != "_"
            ]
            for name in (recipe, *bases):
                title = recipe if name == recipe else f"and otherwise as {name}"
                parts.append(f"recipe: # {title}\n" + textwrap.indent(_options(f"recipe/{name}"), "  "))
    if command not in ("pack", "precompute"):
        parts.append(f"recipe=NAME picks one of: {', '.join(names_in('recipe'))}.")
    if command in ("train", "check", "preview", "bench"):
        parts.append("For a recipe of your own: recipe=custom recipe._target_=MODULE.CLASS +recipe.NAME=VALUE")
    return "\n\n".join(parts)


def _options(name: str) -> str:
    text = (CONF / f"{name}.yaml").read_text()
    return re.sub(r"(?m)^defaults:\n(  - .*\n)*|^ *_(target|convert)_: (daliload.*|all)\n", "", text).strip()
