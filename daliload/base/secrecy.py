"""Keeps credentials out of messages, logs and the files that we write."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

# In https://me:password@host. A password may have a slash, but a port that a path follows is no password.
_LOGIN = re.compile(
    r"""(?<=://) (?: [^/?\s'"]{0,999} | [^/:@\[\s"]{0,99} : (?!\d+[/?]) [^@\s"]{0,999} ) (?=@)""", re.VERBOSE
)
# In https://host/a?sig=1 and az://a?sig=1; and in /a?sig=1, as requests reports it. In s3://a?.tar it is a glob.
_QUERY = re.compile(
    r"""(?P<before> (?: https?://[^\s'"?]{0,999} | ://[^\s'"?]{0,999} (?=\?[\w-]+=) )
      | (?=\? (?:[^\s'"?]{0,999}&)? [\w-]{0,40} (?:signature|sig|token|key|secret|password|credential) =) )
    \? (?P<query> [^\s'"\\]+ )""",
    re.VERBOSE | re.IGNORECASE,
)
# To the end of its line, or of its quotes. Of a command that has been scrubbed, only pipe:.../NAME is left.
_COMMAND = re.compile(
    r"""(?: ^ | (?<=[=\ ]) ) pipe: (?!\.\.\./) (?P<bare> \S.* )
      | (?<=(?P<quote>['"])) pipe: (?!\.\.\./) (?P<quoted> (?: \\. | (?!(?P=quote)). )+ )""",
    re.VERBOSE,
)
_PIPED_FILE = re.compile(r"([\w@+=-]+/)?[\w.@+-]+\.(tar(\.gz)?|tgz|parquet|tfrecords?[\w-]*)(?![\w.])")
_SECRET_NAME = re.compile(r"(?i)(^|_)(token|secret|pass(word|wd)?|(api|access|private|secret)_?key(_id)?)(_\d+)?$")
_OF_A_VOCABULARY = re.compile(r"(^|_)(pad|bos|eos|unk|sep|cls|mask|start|end|image|video)_token$")
_SHORTEST_SECRET = 8  # A shorter value is a flag or a number, and would be found in any text.


def scrubbed(text: str) -> str:
    """Without logins and queries of URLs, and without commands. A secret of the environment is spelt as its name."""
    if "pipe:" in text:
        text = _COMMAND.sub(lambda match: shown_command(match[0]), text)
    return _without_the_environment(_without_queries(_without_logins(text)))


def replaced_secrets(text: str, stand_in: Callable[[str], str]) -> str:
    """With `stand_in(secret)` in place of each part that `scrubbed` would take out."""
    text = _COMMAND.sub(lambda match: "pipe:" + stand_in(match["bare"] or match["quoted"]), text)
    if "@" in text:
        text = _LOGIN.sub(lambda match: stand_in(match[0]), text)
    if "?" in text:
        text = _QUERY.sub(lambda match: f"{match['before']}?{stand_in(match['query'])}", text)
    return _without_the_environment(text)


def map_texts(function: Callable[[str, bool], str], value: Any, *, is_secret: bool = False) -> Any:
    """For plain data, such as a config. `function` is also told whether a setting's name marks its text as a secret."""
    if isinstance(value, Mapping):
        return {
            key: map_texts(function, inner, is_secret=is_secret or names_a_secret(key)) for key, inner in value.items()
        }
    if isinstance(value, list | tuple):
        return [map_texts(function, inner, is_secret=is_secret) for inner in value]
    return function(value, is_secret and "://" not in value) if isinstance(value, str) else value


def names_a_secret(setting: object) -> bool:
    name = str(setting)
    return name == "storage_options" or bool(_SECRET_NAME.search(name) and not _OF_A_VOCABULARY.search(name))


def shown_command(command: str) -> str:
    """Only the name of the file that it reads."""
    match = _PIPED_FILE.search(command)
    return f"pipe:.../{match[0] if match else 'shard'}"


def shown_url(url: str) -> str:
    """Without its login, and for a web server without its query."""
    url = _without_logins(url)
    return url.partition("?")[0] if url.lower().startswith("http") else _without_queries(url)


def _without_logins(text: str) -> str:
    return _LOGIN.sub("", text).replace("://@", "://") if "@" in text else text


def _without_queries(text: str) -> str:
    return _QUERY.sub(r"\g<before>", text) if "?" in text else text


def _without_the_environment(text: str) -> str:
    for name in sorted(filter(_SECRET_NAME.search, os.environ), key=lambda name: -len(os.environ[name])):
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
