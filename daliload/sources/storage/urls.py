"""Names of remote files, and how to show them without their credentials."""

import re
from urllib.parse import unquote

from daliload.base.secrecy import shown_command, shown_url

_SCHEME = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
# The parameters of S3, Google Cloud, CloudFront and Azure
_SIGNATURE = re.compile(
    r"(x-(amz|goog|oss)-[\w-]+|\w*signature|expires|policy|key-pair-id|\w*accesskeyid|googleaccessid|(access_)?token"
    r"|sig|s[eptvr]|spr|sk\w+)=",
    re.IGNORECASE,
)


def is_remote(url: str) -> bool:
    return url.startswith("pipe:") or bool(_SCHEME.match(url))


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def has_no_folder(url: str) -> bool:
    """Nothing can be read beside a command's shard, or with one file's signature."""
    return url.startswith("pipe:") or (is_web(url) and "?" in url)


def shown(url: str) -> str:
    """Without user, password and query. Of a command, only the name of the file that it reads."""
    if url.startswith("pipe:"):
        return shown_command(url)
    return shown_url(url) if is_remote(url) else url


def unsigned(url: str) -> str:
    """Without what a new signature on the same object changes."""
    if not is_web(url):
        return url
    kept = [part for part in url.partition("?")[2].split("&") if part and not _SIGNATURE.match(part)]
    return "?".join([shown(url), "&".join(kept)]) if kept else shown(url)


def base_name(url: str) -> str:
    if url.startswith("/"):  # Locating asks several times for each of many thousands.
        return url.rstrip("/").rpartition("/")[2]
    name = shown(url).rstrip("/").rpartition("/")[2]
    return unquote(name) if is_web(url) else name


def parent(url: str) -> str:
    return url.rstrip("/").rpartition("/")[0] or "."
