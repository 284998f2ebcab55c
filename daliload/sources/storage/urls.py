"""Names of remote files, and how to show them without their credentials."""

import re
from urllib.parse import unquote

_SCHEME = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
_PIPED_FILE = re.compile(r"([\w@+=-]+/)?[\w.@+-]+\.(tar(\.gz)?|tgz|parquet|tfrecords?[\w-]*)(?![\w.])")


def is_remote(url: str) -> bool:
    return url.startswith("pipe:") or bool(_SCHEME.match(url))


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def shown(url: str) -> str:
    """Without user, password and query. Of a command, only the name of the file that it reads."""
    if url.startswith("pipe:"):
        match = _PIPED_FILE.search(url)
        return f"pipe:.../{match[0] if match else 'shard'}"
    if not is_remote(url):
        return url
    return re.sub(r"://[^/]*@", "://", url.partition("?")[0] if is_web(url) else url, count=1)


def base_name(url: str) -> str:
    name = shown(url).rstrip("/").rpartition("/")[2]
    return unquote(name) if is_web(url) else name


def parent(url: str) -> str:
    return url.rstrip("/").rpartition("/")[0] or "."


def scrubbed(text: str, secrets: list[str]) -> str:
    """Someone else's message, without the given secrets or those of any URL in it."""
    text = re.sub(r"[a-z][a-z0-9+]*://[^\s'\"]+", lambda match: shown(match[0]), text)
    text = re.sub(r"\?[\w%.-]+=[^\s'\"]*", "", text)
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
