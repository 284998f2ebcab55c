"""What is public keeps working. After adding to it, record the additions: python -m tests.test_interface"""

import inspect
import json
import pydoc
from dataclasses import asdict

import pytest

import daliload
from daliload.base.arrays import leaves
from daliload.base.config import CONF, read_config, read_yaml
from daliload.cli.usage import COMMANDS
from tests.builders import FIXTURES, fixture


def public_things():
    yield from ((f"steps.{name}", getattr(daliload.steps, name)) for name in daliload.steps.__all__)
    for name in daliload.__all__:
        yield name, (thing := getattr(daliload, name))
        if inspect.isclass(thing):
            yield from (
                (f"{name}.{own}", member)
                for own, member in inspect.getmembers(thing)
                if own[0] != "_"
                and any(own in vars(kind) for kind in thing.__mro__ if kind.__module__.startswith("daliload"))
            )


def parameters(thing):
    has_signature = callable(thing) and thing is not daliload.DataError
    return [p for p in inspect.signature(thing).parameters.values() if p.name[0] != "_"] if has_signature else []


def interface():
    found = {f"command {name}" for name in COMMANDS}
    for name, thing in public_things():
        found.add(name)
        for place, parameter in enumerate(parameters(thing)):
            found.add(f"{name}({parameter.name})")
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
                found.add(f"{name}({parameter.name} at {place})")
            if parameter.default is not parameter.empty:
                found.add(f"{name}({parameter.name}={parameter.default!r})")
    for path in CONF.rglob("*.yaml"):
        for keys, value in leaves(read_yaml(path)):
            if keys[0] not in ("defaults", "hydra") and path.parent.name != "alphas":
                target = f"={value}" if keys[-1] == "_target_" else ""
                found.add(f"{path.relative_to(CONF).with_suffix('')}: {'.'.join(keys)}{target}")
    return found


def test_no_public_signature_config_key_or_command_is_removed_by_accident():
    """To remove one on purpose, put its upgrade step into the changelog, and delete its lines from the file."""
    assert set(fixture("interface.json")) - interface() == set()


def test_additions_are_recorded_and_optional():
    assert interface() - set(fixture("interface.json")) == set()
    required = [p.name for p in parameters(daliload.Loader) + parameters(daliload.pack) if p.default is p.empty]
    assert required == ["source", "batch_size", "splits"]


def test_every_public_name_has_a_docstring():
    documented = (inspect.isclass, inspect.isfunction, inspect.ismethod, lambda thing: isinstance(thing, property))
    assert [
        name for name, thing in public_things() if any(test(thing) for test in documented) and not thing.__doc__
    ] == []


def test_the_config_has_the_classes_own_arguments_and_defaults():
    config = read_yaml(CONF / "config.yaml")
    loader = {key: value for key, value in config["loader"].items() if key[0] != "_"}
    assert {key: value for key, value in loader.pop("decoder").items() if key[0] != "_"} == asdict(daliload.Decoder())
    defaults = {p.name: p.default for p in parameters(daliload.Loader) if p.name != "decoder"}
    assert loader.keys() == defaults.keys()
    assert [name for name, default in defaults.items() if default != loader[name]] == ["source", "recipe", "batch_size"]
    assert list(config["storage"]) == [p.name for p in parameters(daliload.Source)][1:]


@pytest.mark.parametrize(
    "path", sorted(set((CONF / "recipe").glob("*.yaml")) - {CONF / "recipe/custom.yaml"}), ids=lambda path: path.stem
)
def test_a_presets_file_lists_every_setting_of_its_class(path):
    stored = read_config("recipe", path.stem)
    assert {p.name for p in parameters(pydoc.locate(stored.pop("_target_")))} == stored.keys()


if __name__ == "__main__":
    recorded = fixture("interface.json") if (FIXTURES / "interface.json").exists() else []
    (FIXTURES / "interface.json").write_text(json.dumps(sorted(interface() | set(recorded)), indent=0) + "\n")
