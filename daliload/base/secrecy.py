"""Keeps credentials out of messages, logs and the files that we write."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

# The user and password. A password may have any character, but a port that a path follows is none.
_LOGIN = re.compile(r"(?<=://)(?:[^/?\s'\"]*|[^/:@\[\s]*:(?!\d+(?:[/?]|$))[^@\s]*)(?=@)")
_URL_WITH_QUERY = re.compile(r"(?i)(https?://[^\s'\"?]*|://[^\s'\"?]*(?=\?[\w-]+=))\?([^\s'\"\\]+)")
# As a whole text, or in quotes. Of a command that has been scrubbed, only its file's name is left.
_COMMAND = re.compile(r"""(?:^|(?<=[= ]))pipe:(?!\.\.\./)(\S.*)|(?<=(['"]))pipe:(?!\.\.\./)((?:\\.|(?!\2).)+)""")
_PIPED_FILE = re.compile(r"([\w@+=-]+/)?[\w.@+-]+\.(tar(\.gz)?|tgz|parquet|tfrecords?[\w-]*)(?![\w.])")
_SECRET_VARIABLE = re.compile(r"(?i)(^|_)(token|secret|pass(word|wd)?|(api|access|private)?_?key)(_|$)")
_SECRET_SETTING = re.compile(
    r"(?i)storage_options|((hf|hub|api|access|auth|use_auth|session|bearer)_)?token|\w*(password|secret|api_?key)\w*"
)
_SHORTEST_SECRET = 8  # A shorter value is a flag or a number, and would be found in any text.


def scrubbed(text: str) -> str:
    """Without logins and queries of URLs, and without commands. A secret of the environment is spelt as its name."""
    text = _COMMAND.sub(lambda match: shown_command(match[0]), text) if "pipe:" in text else text
    if "://" in text:
        text = _URL_WITH_QUERY.sub(r"\1", _without_logins(text))
    return _without_the_environment(text)


def replaced_secrets(text: str, stand_in: Callable[[str], str]) -> str:
    """With `stand_in(secret)` in place of each part that `scrubbed` would take out."""
    text = _COMMAND.sub(lambda match: "pipe:" + stand_in(match[1] or match[3]), text)
    text = _LOGIN.sub(lambda match: stand_in(match[0]), text)
    text = _URL_WITH_QUERY.sub(lambda match: f"{match[1]}?{stand_in(match[2])}", text)
    return _without_the_environment(text)


def scrubbed_values(value: Any) -> Any:
    """Of plain data, such as a config. A setting that is named like a secret has "???" for its value."""
    if isinstance(value, Mapping):
        return {key: "???" if is_secret(str(key), inner) else scrubbed_values(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(scrubbed_values, value))
    return scrubbed(value) if isinstance(value, str) else value


def is_secret(setting: str, value: Any) -> bool:
    """A reference to the environment is none."""
    is_a_reference = isinstance(value, str) and re.fullmatch(r"\$\{oc\.env:\w+\}", value)
    return bool(_SECRET_SETTING.fullmatch(setting) and value and value is not True and not is_a_reference)


def shown_command(command: str) -> str:
    """Only the name of the file that it reads."""
    match = _PIPED_FILE.search(command)
    return f"pipe:.../{match[0] if match else 'shard'}"


def shown_url(url: str) -> str:
    """Without its login, and for a web server without its query."""
    if "@" in url:
        url = _without_logins(url)
    return url.partition("?")[0] if url.lower().startswith("http") else _URL_WITH_QUERY.sub(r"\1", url)


def _without_logins(text: str) -> str:
    return _LOGIN.sub("", text).replace("://@", "://")


def _without_the_environment(text: str) -> str:
    for name in sorted(filter(_SECRET_VARIABLE.search, os.environ), key=lambda name: -len(os.environ[name])):
        if len(os.environ[name]) >= _SHORTEST_SECRET:
            text = text.replace(os.environ[name], f"${{oc.env:{name}}}")
    return text


def _scrub_record(record: logging.LogRecord) -> bool:
    record.msg = scrubbed(record.getMessage())
    record.args = ()
    if record.exc_info:
        record.exc_text = scrubbed(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True


logging.getLogger("daliload").addFilter(_scrub_record)
