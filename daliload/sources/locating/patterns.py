"""Brace, bracket and glob patterns."""

import glob
import os
import re

from braceexpand import braceexpand

from daliload.sources.storage.urls import is_remote, is_web, shown

_BRACKETS = re.compile(r"\[([^\[\]/:]+)\]")
_END = r"-?\d{1,4000}|[a-zA-Z]"
_BRACE = re.compile(rf"\{{(?P<first>{_END})\.\.(?P<last>{_END})(?:\.\.-?(?P<step>\d{{1,4000}}))?\}}|[{{}},]")
_MOST_NAMES = 1_000_000
_CHARACTER_CLASS = re.compile(r"!?(\w-\w)+")


def normalised(pattern: str) -> str:
    pattern = pattern.removeprefix("file://")
    if is_remote(pattern):
        return pattern
    return os.path.abspath(os.path.expanduser(pattern))


def _literal(pattern: str, match: re.Match[str]) -> bool:
    """Whether the brackets are part of the name of something that exists."""
    return not is_remote(pattern) and os.path.exists(pattern[: match.end()] + pattern[match.end() :].partition("/")[0])


def split_brackets(pattern: str) -> tuple[list[str], list[str]]:
    """`a/[x,y]/b` gives the folders [x, y] and a pattern for each. Without brackets: no folders, one pattern."""
    for match in _BRACKETS.finditer(pattern):
        before = pattern[: match.start()]
        after = pattern[match.end() :]
        in_file_name = "/" not in after and "." in after and "," not in match[1]
        if not (in_file_name or _CHARACTER_CLASS.fullmatch(match[1]) or _literal(pattern, match)):
            folders = list(dict.fromkeys(name.strip() for name in match[1].split(",") if name.strip()))
            return folders, [before + folder + after for folder in folders]
    return [], [pattern]


def expand_braces(pattern: str) -> list[str]:
    if not is_remote(pattern) and os.path.exists(pattern):
        return [pattern]
    if _count_of_names(pattern) > _MOST_NAMES:
        raise ValueError(f"source {shown(pattern)!r} stands for more than {_MOST_NAMES:,} names. Check its digits.")
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:
        raise ValueError(f"source {shown(pattern)!r} has unbalanced braces. A range is {{000..099}}.") from None


def _count_of_names(pattern: str) -> int:
    """Without spelling them. The choices within braces add up, and the braces of one choice multiply."""
    levels = [[1]]  # for each open brace, the count of each of its choices so far
    for match in _BRACE.finditer(pattern):
        if match[0] == "{":
            levels.append([1])
        elif match[0] == "," and len(levels) > 1:
            levels[-1].append(1)
        elif match[0] == "}" and len(levels) > 1:
            count = sum(levels.pop())
            levels[-1][-1] *= count
        elif match["first"]:
            first, last = (ord(end) if end.isalpha() else int(end) for end in match.group("first", "last"))
            levels[-1][-1] *= abs(first - last) // (int(match["step"] or 1) or 1) + 1
    return max(map(sum, levels))


def as_glob(pattern: str) -> str | None:
    """The pattern as `glob` takes it, or None if it names one thing."""
    if is_web(pattern) or pattern.startswith("pipe:") or not re.search(r"[*?\[]", pattern) or os.path.exists(pattern):
        return None
    escaped = _BRACKETS.sub(lambda match: "\0" + match[0][1:] if _literal(pattern, match) else match[0], pattern)
    return escaped.replace("\0", glob.escape("[")) if re.search(r"[*?\[]", escaped) else None
