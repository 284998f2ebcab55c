"""The splits that lie beside a source. Only its labels need to know of them."""

from collections import defaultdict

from daliload.sources.locating import splits
from daliload.sources.locating.patterns import normalised
from daliload.sources.locating.tree import Tree, format_of, stem_of
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_web, parent

LEVELS = 3  # of a path that may name its split, as in train/[rgb,caption]/shard-0.tar


def splits_beside(request: Request, tree: Tree) -> tuple[str | None, dict[str, list[str]]]:
    """The split that a source's own file or folder is named after, and the paths of each one."""
    path, below = normalised(request.source.patterns[0]).rstrip("/"), ""
    if not request.names.with_role("label") or path.startswith("pipe:") or is_web(path):
        return None, {}
    for level in range(LEVELS):
        is_file = not level and bool(format_of(path))
        found = defaultdict(list)
        own = splits.split_of(stem_of(path))
        for url in tree.entries(parent(path))[not is_file] if own else ():
            other = splits.split_of(stem_of(url))
            alike = format_of(url) == format_of(path) if is_file else other and own and other.variant == own.variant
            if own and other and other.before == own.before and alike:
                found["_".join([other.word, *other.variant])].append(url + below)
        if own and len(found) > 1:
            alone = not request.source.split and len(request.source.patterns) == 1
            return own.word if alone else None, found
        below = "" if is_file or "*" in base_name(path) else f"/{base_name(path)}{below}"
        path = parent(path)
    return None, {}
