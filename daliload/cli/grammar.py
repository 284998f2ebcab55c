"""Plain values as Hydra and OmegaConf must be given them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any


def uninterpolated(text: str) -> str:
    """So that OmegaConf leaves it as it is."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def as_override(value: Any, escaped: Callable[[str], str] = uninterpolated) -> str:
    """Any plain value in Hydra's grammar. By default, nothing in a text is interpolated."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_override(item, escaped)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(as_override(item, escaped) for item in value) + "]"
    if not isinstance(value, str | os.PathLike):
        return "null" if value is None else "..." if value is ... else str(value).lower()
    text = escaped(os.fspath(value))
    if re.fullmatch(r"(?i)(?!(true|false|null|inf|nan)$)\.?[a-z_][\w.]*|\d+[kmgt]i?b", text, re.ASCII):
        return text
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: 2 * match[1] + "\\'" * len(match[2]), text) + "'"
