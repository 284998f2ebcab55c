"""From a command line to its Hydra config."""

import ast
import difflib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, InstantiationException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from daliload.base.config import CONF, names_in, read_config, read_yaml
from daliload.base.errors import require, spelling, suggestion
from daliload.cli.grammar import as_override
from daliload.cli.hiding import Hiding, scrubbed_output
from daliload.cli.own_config import primary_config
from daliload.cli.usage import chosen_recipe

_PATHS = (
    "loader.source",
    "val.source",
    "source",
    "out",
    "dir",
    "json",
    "bad_keys",
    "data_config",
    "train.dir",
    "storage.cache_dir",
    "storage.image_root",
    "recipe.tokenizer",
    "recipe.processor",
)
_FOLDERS, _NAMES = ("--config-dir", "-cd", "--config-path", "-cp"), ("--config-name", "-cn")
_WITH_VALUE = ("--cfg", "-c", "--package", "-p")
_ALONE = ("--multirun", "-m", "--resolve")
# An operator of a filter, which Hydra's grammar takes only in quotes. The first branch steps over quoted texts.
_BARE_OPERATOR = re.compile(r"""'[^']*'|"[^"]*"|(?<=,)\s*([<>=!]=|[<>])\s*(?=,)""")


def _on_the_command_line(config: DictConfig, name: str, *value: Any) -> str:
    """Of equal names, the loader's wins."""
    own = name.removeprefix("storage.")
    groups = ("loader", "loader.decoder", "storage", "recipe", "train") if own == name else ("storage",)
    owners = [group for group in groups if own in list(OmegaConf.select(config, group) or ())]
    key = f"{owners[0]}.{own}" if owners else own
    return f"{key}={shlex.quote(as_override(value[0]))}" if value else key


def quoted(argument: str) -> str:
    """Hydra's grammar trips on what paths hold, such as brackets, braces, commas and spaces."""
    key, _, value = argument.partition("=")
    name = key.lstrip("+")
    already = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if name in _PATHS and not already and value != "null" and not value.startswith("{_target_"):
        is_list = name.endswith(".source") and re.fullmatch(r"\[.*\]", value) and not re.match(r"\[[^\[\]]*\].", value)
        items = [item.strip(" '\"") for item in re.findall(r"(?:\{[^{}]*\}|\[[^\[\]]*\]|[^,])+", value[1:-1])]
        return f"{key}={as_override(items if is_list else value)}"
    if name == "storage.where":
        with suppress(ValueError, SyntaxError):  # as Python spells it
            return f"{key}={as_override(ast.literal_eval(value))}"
        argument = f"{key}={_BARE_OPERATOR.sub(lambda found: repr(found[1]) if found[1] else found[0], value)}"
    try:
        OverridesParser.create().parse_overrides([argument])
    except HydraException:
        return f"{key}={as_override(value)}"
    return argument


def launch(command: str, arguments: Sequence[str], task: Callable[[DictConfig], int]) -> int:
    """Run `task` on the command's config, through Hydra's own entry point, so that its flags and launchers work."""
    flags, overrides, given = [], [], iter(arguments)
    folders, config = list[str](), None
    for argument in given:
        flag, equals, value = argument.partition("=")
        if flag in _FOLDERS:
            folders.append(os.path.expanduser(value if equals else next(given, "")))
        elif flag in _NAMES:
            config = value if equals else next(given, "")
        elif flag in _WITH_VALUE + _ALONE:
            flags += [argument, next(given, "")] if argument in _WITH_VALUE else [argument]
        elif argument.startswith("-") or ("=" not in argument and not argument.startswith("~")):
            name = argument.lstrip("-").partition("=")[0].replace("-", "_")
            hint = (
                _advice(name, command, arguments) if argument.startswith("-") else f"See `daliload {command} --help`."
            )
            raise ValueError(f"Options are written KEY=VALUE, not {argument!r}. {hint}")
        else:
            overrides.append(quoted(argument))
    flags += [f"--config-dir={folder}" for folder in folders[-1:]]
    outcomes: list[int | Exception] = []
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for a `_target_` of the user's own
    with (
        scrubbed_output(),
        _hydra_errors(command, arguments),
        closing(Hiding()) as hiding,
        _process_arguments([*map(hiding.override, overrides), *flags]),
    ):
        sweep = bool({"--multirun", "-m"} & set(flags))
        primary = primary_config(command, folders[-1:] or ["."] * bool(config), config, hiding)
        hydra.main(str(CONF), primary, "1.3")(_recording(task, outcomes, catch=not sweep))()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
    return max((outcome for outcome in outcomes if isinstance(outcome, int)), default=0)


def _recording(task: Callable[[DictConfig], int], outcomes: list[Any], *, catch: bool) -> Callable[[DictConfig], None]:
    """Hydra drops a task's result, and prints every override before its error."""

    def run(config: DictConfig) -> None:
        try:
            with spelling(partial(_on_the_command_line, config)):
                outcomes.append(task(config))
        except Exception as error:
            if not catch:
                raise
            outcomes.append(error)

    return run


@contextmanager
def _process_arguments(arguments: list[str]) -> Iterator[None]:
    """Hydra reads its arguments from the process, and hands errors on only with this variable."""
    saved, full = sys.argv, os.environ.get("HYDRA_FULL_ERROR", "0")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = ["daliload", *arguments], "1"
    try:
        yield
    finally:
        sys.argv, os.environ["HYDRA_FULL_ERROR"] = saved, full


@contextmanager
def _hydra_errors(command: str, arguments: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except InstantiationException as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, MissingMandatoryValue):
            raise _missing(cause) from None
        if isinstance(cause, TypeError | ImportError | InstantiationException):
            raise ValueError(_not_built(error, cause)) from None
        raise cause from None
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if name.startswith("submitit"):
            require("hydra_plugins.hydra_submitit_launcher", "slurm", "Hydra's submitit launcher")
        advice = suggestion(name, error.options) if error.options else "Check --config-dir."
        if group in ("recipe", "model") and "." in name:
            advice = f"For a class of your own, write {group}=custom {group}._target_={name}"
        raise ValueError(f"There is no {group or 'config'} {name!r}. {advice}") from None
    except MissingMandatoryValue as error:
        raise _missing(error) from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']*)'", str(error)):
            raise ValueError(f"There is no option {unknown[1]!r}. {_advice(unknown[1], command, arguments)}") from None
        raise ValueError(" ".join(str(error).split())) from None


def _not_built(error: BaseException, cause: BaseException) -> str:
    if target := re.match(r"Error locating target '([^']*)'", str(error)):
        while cause.__cause__:
            cause = cause.__cause__
        module, _, name = target[1].rpartition(".")
        reason = f"{module} has no {name!r}" if module in sys.modules else str(cause).splitlines()[0].rstrip(".")
        return f"{target[1]!r} cannot be imported: {reason}. Name it as MODULE.NAME, from this folder or PYTHONPATH."
    return f"{str(error).splitlines()[0].rstrip(':')}: {str(cause).splitlines()[0]}"


def _missing(error: MissingMandatoryValue) -> ValueError:
    key = str(error.full_key).replace("loader.recipe.", "recipe.")
    return ValueError(f"{key} is needed. Add {key}=... to the command.")


def _advice(name: str, command: str, arguments: Sequence[str]) -> str:
    tree, recipe = read_yaml(CONF / f"{command}.yaml"), chosen_recipe(command, arguments)
    if command not in ("pack", "precompute"):
        tree |= read_yaml(CONF / "config.yaml")
        tree["recipe"] = read_config("recipe", recipe) if recipe in names_in("recipe") else {}
    if command in ("train", "demo"):
        tree |= read_yaml(CONF / "train.yaml") | {"model": read_config("model", "tiny")}
    keys = [key for key in _keys(tree) if key != "defaults" and "._" not in key]
    same = [key for key in keys if key.rpartition(".")[2] == name.rpartition(".")[2]]
    near = sorted(same) or difflib.get_close_matches(name, keys, n=1)
    guess = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"`daliload {command} --help` lists the keys."
    if name.startswith("recipe.") and recipe == "custom":
        return f"To pass it to your recipe, write +{name}=..."
    return f"{guess} To add a key, write +{name}=..." if name.startswith(("model.", "optimizer.")) else guess


def _keys(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def plain_config(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
