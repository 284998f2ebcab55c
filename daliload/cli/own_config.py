"""A user's own config file, laid over a command's, so that one file serves every command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from daliload.base.config import CONF, names_in, read_yaml
from daliload.base.errors import suggestion
from daliload.cli.hiding import Hiding

_STORED = "daliload_with_own_config"


def primary_config(command: str, folders: Sequence[str], name: str | None, hiding: Hiding) -> str:
    """The config that Hydra is to compose: the command's, or that with the user's file in one of `folders` on top."""
    stems = [name.removesuffix(".yaml").removesuffix(".yml")] if name else [command, "config"]
    paths = [Path(folder, stem + ending) for stem in stems for folder in folders for ending in (".yaml", ".yml")]
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        if name and name not in names_in(""):
            raise ValueError(f"There is no config {name!r}. Check --config-dir.")
        return command
    choices, content = _read(path)
    _check_keys(path, content)
    groups = {"recipe": command not in ("pack", "precompute"), "model": command in ("train", "demo")}
    for group in groups:
        if (content.get(group) or {}).get("_target_"):
            choices.setdefault(group, "custom")
    defaults: list[Any] = [command]
    defaults += [
        {group: choice} for group, choice in choices.items() if group not in groups and not group.startswith("hydra/")
    ]
    for group, choice in choices.items():
        if groups.get(group, group.startswith("hydra/")):
            defaults.append({f"override {group}": choice})
    ConfigStore.instance().store(_STORED, {"defaults": [*defaults, "_self_"], **hiding.settings(content)})
    return _STORED


def _read(path: Path, within: Sequence[Path] = ()) -> tuple[dict[str, Any], Any]:
    """Its choices of groups, and its content on top of that of the user's other files that it lists."""
    content, choices, bases = read_yaml(path), dict[str, Any](), list[Any]()
    for entry in content.pop("defaults", None) or ():
        if isinstance(entry, dict):
            choices |= {group.removeprefix("override ").lstrip("/"): choice for group, choice in entry.items()}
        elif (base := path.parent / f"{entry}.yaml").is_file() and base not in (path, *within):
            inherited, own = _read(base, (*within, path))
            choices, bases = inherited | choices, [*bases, own]
        elif entry not in ("_self_", *names_in("")):
            raise ValueError(f"{path} lists {entry!r} under `defaults`, and there is no such file beside it.")
    return choices, OmegaConf.to_container(OmegaConf.merge(*bases, content))


def _check_keys(path: Path, content: dict[str, Any]) -> None:
    """A misspelt key would do nothing. One that an interpolation reads is the user's own."""
    known: dict[str, Any] = dict.fromkeys(("recipe", "model", "hydra"))
    for name in names_in(""):
        for key, value in read_yaml(CONF / f"{name}.yaml").items():
            known[key] = (known.get(key) or {}) | value if isinstance(value, dict) else None
    for key, value in content.items():
        if key not in known and f"${{{key}" not in repr(content):
            raise ValueError(f"{path} has the unknown key {key!r}. {suggestion(key, known)}")
        for name in value if key in ("loader", "storage", "train", "val") and isinstance(value, dict) else ():
            if name not in known[key]:
                raise ValueError(f"{path} has the unknown key '{key}.{name}'. {suggestion(name, known[key])}")
