"""The conf/ folder, and YAML files of the user's."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

_PACKAGE = Path(__file__).parent.parent
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_MOST_REPEATED = 1_000_000


def _refuse_repeats(node: yaml.MappingNode) -> None:
    """PyYAML would silently keep the last of a repeated key."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)


def _refuse_growth(document: yaml.Node) -> None:
    """Aliases of aliases can make a few lines stand for gigabytes."""
    sizes: dict[yaml.Node, int] = {}

    def size_of(node: yaml.Node) -> int:
        if node not in sizes:
            if isinstance(node, yaml.ScalarNode):
                sizes[node] = 1 + len(node.value)
            else:
                children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
                sizes[node] = 1 + sum(map(size_of, children))
        return sizes[node]

    if size_of(document) > document.end_mark.index + _MOST_REPEATED:
        raise yaml.YAMLError(f"its aliases repeat more than {_MOST_REPEATED:,} characters")


class _Bounded(yaml.constructor.BaseConstructor):
    def construct_document(self, node: yaml.Node) -> Any:
        _refuse_growth(node)
        return super().construct_document(node)


class _CardLoader(_Bounded, yaml.SafeLoader):
    pass


class _Strict(_Bounded):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _refuse_repeats(node)
        return super().construct_mapping(node, deep)


class _Loader(_Strict, yaml.SafeLoader):
    """Reads 1e-9 as a number."""


class _TextLoader(_Strict, yaml.BaseLoader):
    pass


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), None)


def parse_card(content: bytes) -> Any:
    """The Hub lets a key repeat. Raises `yaml.YAMLError`, or RecursionError for an alias within itself."""
    return yaml.load(content, _CardLoader)


def read_yaml(path: str | os.PathLike[str], *, as_text: bool = False) -> dict[str, Any]:
    """`as_text` keeps every value as it is written, so that a class named `no` does not become False."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = yaml.load(file, _TextLoader if as_text else _Loader)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} is not valid YAML: {cause}. Save it as plain UTF-8, indented with spaces.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a YAML mapping, with lines such as `name: value`.")
    return content


def read_config(group: str, name: str) -> dict[str, Any]:
    """conf/GROUP/NAME.yaml, on top of the configs of that group which its `defaults` list."""
    own, inherited = read_yaml(CONF / group / f"{name}.yaml"), dict[str, Any]()
    for base in own.pop("defaults", ()):
        if base != "_self_":
            inherited |= read_config(group, base)
    return inherited | own


def names_in(group: str) -> list[str]:
    """The configs of a folder of conf/, without the blank one for a user's own class."""
    return sorted(path.stem for path in (CONF / group).glob("*.yaml") if path.stem != "custom")


def plain(value: Any) -> Any:
    """A setting with OmegaConf's containers turned into dicts and lists."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and type(value).__module__.startswith("omegaconf"):
        return [plain(item) for item in value]
    return value
