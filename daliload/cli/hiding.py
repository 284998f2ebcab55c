"""A command's credentials. Hydra, its launchers and trackers save the command line and the config."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from daliload.base.secrecy import is_secret, replaced_secrets, scrubbed, scrubbed_values

_HIDDEN = "DALILOAD_HIDDEN_"
_FROM_ENVIRONMENT = re.compile(r"(?<!\\)\$\{\s*oc\.env\b")


def uninterpolated(text: str) -> str:
    """As OmegaConf must be given it, in order to leave it as it is."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


@contextmanager
def in_the_environment(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The same overrides, which read their secrets from environment variables. Jobs inherit those."""
    names: list[str] = []

    def stand_in(secret: str) -> str:
        if "${" in secret:
            return secret
        name = f"{_HIDDEN}{sum(name.startswith(_HIDDEN) for name in os.environ)}"
        names.append(name)
        os.environ[name] = re.sub(r"\\(['\"])", r"\1", secret)
        return f"${{oc.env:{name}}}"

    def hidden(override: str) -> str:
        key, equals, value = override.partition("=")
        is_plain = value not in ("null", "true", "false") and "${" not in value
        if is_plain and any(is_secret(name, value) for name in key.lstrip("+").split(".")):
            return f"{key}='${{oc.decode:{stand_in(value)}}}'"
        return key + equals + replaced_secrets(value, stand_in)

    try:
        yield list(map(hidden, overrides))
    finally:
        for name in names:
            del os.environ[name]


class Sweep(Callback):
    """Hydra saves a sweep's own config. Each job composes its config anew, so this one needs no secrets."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        settings: Any = OmegaConf.to_container(config)
        with read_write(config), open_dict(config):
            for key, value in scrubbed_values({key: settings[key] for key in settings.keys() - {"hydra"}}).items():
                del config[key]
                config[key] = value


def on_record(config: DictConfig) -> Any:
    """Resolved, but for what comes from the environment, and without credentials. It gives the same run as a config."""
    references: set[str] = set()

    def keeping_references(text: str) -> str:
        if not _FROM_ENVIRONMENT.search(text):
            return text
        references.add(text)
        return uninterpolated(text)

    def as_text(text: str) -> str:
        return text if any(reference in text for reference in references) else uninterpolated(text)

    unresolved = OmegaConf.create(_mapped(keeping_references, OmegaConf.to_container(config)))
    resolved = scrubbed_values(_mapped(as_text, OmegaConf.to_container(unresolved, resolve=True)))
    del resolved["loader"]["recipe"]
    return resolved


def _mapped(function: Any, value: Any) -> Any:
    """With `function` applied to each text."""
    if isinstance(value, dict):
        return {key: _mapped(function, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_mapped(function, inner) for inner in value]
    return function(value) if isinstance(value, str) else value


class _Scrubbing:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(scrubbed(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def scrubbed_output() -> Iterator[None]:
    """For all that is printed, also by Hydra and by a user's model."""
    with redirect_stdout(_Scrubbing(sys.stdout)), redirect_stderr(_Scrubbing(sys.stderr)):
        yield
