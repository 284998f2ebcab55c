"""Messages name a setting as Python spells it. A command prints them as its own command line does."""

import ast
import re
import shlex
from collections.abc import Sequence
from functools import cache

from daliload.base.config import CONF, names_in, read_config, read_yaml
from daliload.cli.usage import chosen_recipe

_TEXT = r"""(?:"[^"\n]*"|'[^'\n]*')"""
_VALUE = (
    rf"""(?:{_TEXT}|\[(?:{_TEXT}|[^][\n])*\]|\{{(?:{_TEXT}|[^{{}}\n])*\}}|True|False|None|\.\.\.|-?\d+(?:[.,]\d+)*)"""
)
_START, _END = r"(?<![^\s(])", r"(?![\w/=-]|\.\w)"
_SPELLINGS = re.compile(
    rf"""`daliload [^`]*`|{_START}(?:{_TEXT}"""  # These stay: commands, and quoted texts such as keys.
    rf"""|Source\((?:\.\.\., |path, )?(?P<option>\w+)=(?P<given>{_VALUE})\)"""
    rf"""|(?P<name>\w+)=(?P<value>{_VALUE}){_END}"""
    rf"""|`(?P<quoted>\w+)`|(?P<bare>[a-z]+(?:_[a-z]+)+|^[a-z]+(?= must )){_END})"""
)


def respelt(message: str, command: str, arguments: Sequence[str]) -> str:
    keys = _keys(command, chosen_recipe(arguments, "fourm7" if command == "demo" else "classification"))

    def spelling(found: re.Match[str]) -> str:
        name = found["option"] or found["name"] or found["quoted"] or found["bare"]
        key = keys.get(f"storage.{name}") if found["option"] else keys.get(name)
        if key is None or (found["quoted"] and key == name):
            return found[0]
        value = found["given"] or found["value"]
        return key if value is None else f"{key}={_argument(value)}"

    return _SPELLINGS.sub(spelling, message)


@cache
def _keys(command: str, recipe: str) -> dict[str, str]:
    """Each key of a command, by itself and by its last name. Of equal names, the loader's wins."""
    if command in ("pack", "precompute"):
        return {name: name for name in read_yaml(CONF / f"{command}.yaml")}
    config = read_yaml(CONF / "config.yaml")
    groups = {
        "recipe": read_config("recipe", recipe) if recipe in names_in("recipe") else {},
        "storage": config["storage"],
        "loader.decoder": config["loader"]["decoder"],
        "loader": config["loader"].keys() - {"recipe", "decoder"},
    }
    return {
        form: f"{group}.{name}"
        for group, names in groups.items()
        for name in names
        for form in (name, f"{group}.{name}")
    }


def _argument(value: str) -> str:
    """A Python literal as it is typed in a shell."""
    if value in ("True", "False", "None"):
        return "null" if value == "None" else value.lower()
    if value[0] not in "\"'[{" or value == "[...]":
        return value
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return shlex.quote(value)
    if isinstance(parsed, str):
        return shlex.quote(parsed)
    return shlex.quote(_flow(parsed))


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        return value if re.fullmatch(r"[A-Za-z_.][\w.]*", value) else '"' + value.replace('"', '\\"') + '"'
    return _argument(repr(value))
