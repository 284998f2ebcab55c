"""A command's credentials. Hydra, its launchers and trackers save the command line and the config."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from daliload.base.secrecy import map_texts, names_a_secret, replaced_secrets, scrubbed
from daliload.cli.grammar import as_override, uninterpolated

_HIDDEN = "DALILOAD_SECRET_"
_INTERPOLATION = re.compile(r"(?<!\\)\$\{")
_FROM_ENVIRONMENT = re.compile(r"(?<!\\)\$\{\s*oc\.env\b")


class Hiding:
    """Moves secrets into environment variables, which the settings then refer to. A sweep's jobs inherit those."""

    def __init__(self) -> None:
        self._variables: list[str] = []

    def settings(self, settings: Any, *, is_secret: bool = False) -> Any:
        return map_texts(self._hidden, settings, is_secret=is_secret)

    def override(self, override: str) -> str:
        (parsed,) = OverridesParser.create().parse_overrides([override])
        if parsed.is_sweep_override() and not parsed.is_choice_sweep():
            return override
        texts = parsed.sweep_string_iterator() if parsed.is_choice_sweep() else [override.partition("=")[2]]
        values = [OverridesParser.create().parse_overrides([f"key={text}"])[0].value() for text in texts]
        hidden = self.settings(values, is_secret=any(map(names_a_secret, parsed.key_or_group.split("."))))
        if hidden == values:
            return override
        return override.partition("=")[0] + "=" + ",".join(as_override(value, str) for value in hidden)

    def close(self) -> None:
        for name in self._variables:
            del os.environ[name]

    def _hidden(self, text: str, is_secret: bool) -> str:
        return self._reference_to(text) if is_secret and text != "???" else replaced_secrets(text, self._reference_to)

    def _reference_to(self, secret: str) -> str:
        if _INTERPOLATION.search(secret):
            return secret
        name = f"{_HIDDEN}{sum(name.startswith(_HIDDEN) for name in os.environ)}"
        self._variables.append(name)
        os.environ[name] = secret.replace("\\${", "${")
        return f"${{oc.env:{name}}}"


def _for_a_file(text: str, is_secret: bool) -> str:
    """A secret is a missing value there, unless it comes from the user's own environment."""
    is_a_reference = _FROM_ENVIRONMENT.match(text) and _HIDDEN not in text
    return "???" if is_secret and not is_a_reference else scrubbed(text)


class Sweep(Callback):
    """Hydra saves a sweep's own config, with the files of its groups. Each job composes its config anew."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        settings: Any = OmegaConf.to_container(config)
        del settings["hydra"]
        with read_write(config), open_dict(config):
            for key, value in map_texts(_for_a_file, settings).items():
                del config[key]
                config[key] = value


def on_record(config: DictConfig) -> Any:
    """Resolved, but for what comes from the environment, and without credentials. It gives the same run as a config."""
    references: set[str] = set()

    def before_resolving(text: str, _: bool) -> str:
        """A reference to the environment is escaped, so that resolving gives it back as it was written."""
        if not _FROM_ENVIRONMENT.search(text):
            return text
        references.add(text)
        return uninterpolated(text)

    def after_resolving(text: str, is_secret: bool) -> str:
        """Any other text is escaped, so that the next run does not resolve it a second time."""
        has_a_reference = any(reference in text for reference in references)
        return _for_a_file(text if has_a_reference else uninterpolated(text), is_secret)

    escaped = OmegaConf.create(map_texts(before_resolving, OmegaConf.to_container(config)))
    record = map_texts(after_resolving, OmegaConf.to_container(escaped, resolve=True))
    del record["loader"]["recipe"]
    return record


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
