"""The splits that lie beside a source. Only its classes need to know of them."""

from collections import defaultdict
from typing import NamedTuple

from daliload.sources import kinds
from daliload.sources.locating import splits
from daliload.sources.locating.patterns import normalised
from daliload.sources.locating.tree import Tree
from daliload.sources.storage.urls import base_name, is_web, parent

LEVELS = 3  # of a path that may name its split, as in train/[rgb,caption]/shard-0.tar


class Beside(NamedTuple):
    split: str | None = None  # that the source's own file or folder is named after
    paths: dict[str, list[str]] = {}  # of each split, the source's among them


def splits_beside(tree: Tree) -> Beside:
    request = tree.request
    path = normalised(request.source.patterns[0]).rstrip("/")
    has_classes = request.reads(kinds.LABEL) or request.reads(kinds.OBJECTS)
    if not has_classes or path.startswith("pipe:") or is_web(path):
        return Beside()
    below = ""  # from the level that is looked at down to the source
    for level in range(LEVELS):
        is_file = level == 0 and tree.format_of(path) is not None
        split = splits.split_of(tree.stem_of(path))
        siblings = _siblings(tree, path, split, is_file=is_file) if split else {}
        if split and len(siblings) > 1:
            paths = {name: [url + below for url in urls] for name, urls in siblings.items()}
            names_one_split = not request.source.split and len(request.source.patterns) == 1
            return Beside(split.word if names_one_split else None, paths)
        if is_file or "*" in base_name(path):
            below = ""
        else:
            below = f"/{base_name(path)}{below}"
        path = parent(path)
    return Beside()


def _siblings(tree: Tree, path: str, split: splits.Split, *, is_file: bool) -> dict[str, list[str]]:
    """The files or folders beside this one whose names differ from its own in their split."""
    files, folders = tree.entries(parent(path))
    siblings = defaultdict(list)
    for url in files if is_file else folders:
        other = splits.split_of(tree.stem_of(url))
        if not other or other.before != split.before:
            continue
        alike = tree.format_of(url) is tree.format_of(path) if is_file else other.variant == split.variant
        if alike:
            siblings[other.full_name].append(url)
    return siblings
