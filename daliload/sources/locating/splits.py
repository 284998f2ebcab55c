"""Splits, however their files and folders are spelt. They are never merged unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from daliload.base.errors import DataError, listed, suggestion

ALL = "all"  # as a source's split: merge them
UNNAMED = "(no split in the name)"
_KINDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **{word: word for word in ("dev", "trainval", "minival", "devtest", "testdev", "holdout", "heldout")},
}
_EVERYDAY = ("train", "test", "dev")  # which may well be the name of a class
_FILLERS = {"set", "data", "dataset", "split", "shard", "shards", "part", "chunk", "batch", "images", "imgs", "img"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_MOST_VARIANTS = 4
_MANY_FOLDERS = 10
_DEPTHS = 3  # of the folders in a key that may be splits


class Split(NamedTuple):
    """The name `mnli_dev_matched-0` has the words ("mnli",), "dev" and ("matched",)."""

    before: tuple[str, ...]
    word: str
    variant: tuple[str, ...]

    @property
    def kind(self) -> str:
        return _KINDS[self.word]

    @property
    def plain(self) -> bool:
        """Whether the name says nothing else, as `Train` and `val2017` do."""
        return not self.before and not self.variant


def _words(name: str) -> list[str]:
    words = (word.lower() for word in _WORD.findall(name))
    return [short if (short := re.sub("(set|data|images)$", "", word)) in _KINDS else word for word in words]


def split_of(name: str, skip: int = 0) -> Split | None:
    """The split that a name spells, if any, after the first `skip` such words."""
    words = _words(name)
    places = [at for at, word in enumerate(words) if word in _KINDS][skip:]
    if not places:
        return None
    after = words[places[0] + 1 :]
    after = after[: next((at for at, word in enumerate(after) if word.isdigit()), len(after))]
    # Shards are also counted in letters, as in train_aa.
    before, variant = (
        tuple(word for word in side if len(word) > 2 and not word.isdigit() and word not in _FILLERS)
        for side in (words[: places[0]], after)
    )
    return Split(before, words[places[0]], variant)


def is_training(name: str) -> bool:
    return bool((split := split_of(name)) and split.kind == "train")


def is_same(name: str, other: str) -> bool:
    """Whether both name the same kind of split, as `val` and `Validation` do."""
    first, second = split_of(name), split_of(other)
    return bool(first and second and first.kind == second.kind)


def is_plain_split(name: str) -> bool:
    return bool((split := split_of(name)) and split.plain)


def by_split(names: Collection[str]) -> dict[str, list[str]]:
    """Names without extensions, under the split of each."""
    found = {name: split_of(name) for name in names}
    # In my_test_set-train and my_test_set-val, the first such word is part of the data set's own name.
    if len({split and split[:2] for split in found.values()}) == 1:
        later = {name: split_of(name, 1) for name in names}
        if any(later.values()):
            found = later
    variants = defaultdict(set)
    for own in filter(None, found.values()):
        variants[own.word].add(own.variant)
    groups = defaultdict(list)
    for name, split in found.items():
        if split and 1 < len(variants[split.word]) <= _MOST_VARIANTS:
            groups["_".join([split.word, *split.variant])].append(name)
        elif split:
            groups[split.word].append(name)
        else:
            # As the Hub names its files, any word before the numbers is a split.
            numbered = re.fullmatch(r"([a-z_]+)-\d+-of-\d+.*", name) if variants else None
            groups[numbered[1] if numbered else UNNAMED].append(name)
    return dict(groups)


def are_splits(folders: Collection[str]) -> bool:
    """Whether folders that lie side by side are splits, going by their names. `train` beside `bus` is a class."""
    named = [split for name in folders if (split := split_of(name))]
    if len(folders) > _MANY_FOLDERS and 2 * len(named) < len(folders):
        return False
    patterns = defaultdict(set)
    for split in named:
        patterns[split.before, split.variant].add(split.kind)
    if len(named) == len(folders) and len({split.kind for split in named}) > 1:
        return True
    unusual = any(split.plain and split.word not in _EVERYDAY for split in named)
    return (unusual and len(folders) > 1) or any(len(kinds) > 1 for kinds in patterns.values())


def choose(groups: Mapping[str, Sequence[str]], wanted: str | None, where: str) -> tuple[str | None, list[str]]:
    """The split that is read of `by_split`'s groups, and its names. `wanted` is the source's setting."""
    everything = [name for names in groups.values() for name in names]
    named = [split for split in groups if split != UNNAMED]
    asked = wanted and wanted.removesuffix("?")
    if asked == ALL and ALL not in everything:
        return ALL, everything
    if not asked or (asked != wanted and not named and not _matching(groups, asked)):
        if len(groups) > 1 and not all(map(is_training, named)):
            raise several_splits(where, groups)
        return named[0] if len(named) == 1 else None, everything
    if chosen := _matching(groups, asked):
        return asked, chosen
    raise DataError(f"{where} has no split {asked!r}. {suggestion(asked, named or everything)}")


def several_splits(where: str, splits: Collection[str]) -> DataError:
    first = next((split for split in splits if is_training(split)), "train" if UNNAMED in splits else min(splits))
    return DataError(
        f"{where} holds the splits {listed(splits)}. Choose one: Source(path, split={first!r}). "
        f'split="{ALL}" merges them, and classes=[...] names folders '
        "that are classes."
    )


def _matching(groups: Mapping[str, Sequence[str]], asked: str) -> list[str]:
    names, words, split = [name for found in groups.values() for name in found], _words(asked), split_of(asked)
    if same := groups.get("_".join(words)):
        return list(same)
    if not split or len(words) > 1:
        pattern = re.compile(rf"(^|[-_.]){re.escape(asked)}($|[-.]|_\d)", re.IGNORECASE)
        return list(filter(pattern.search, names))
    alike = [name for name in groups if name != UNNAMED and (own := split_of(name)) and own.kind == split.kind]
    if len(alike) == 1:
        return list(groups[alike[0]])
    beside_others = not alike and split.kind == "train" and len(groups) > 1
    return list(groups.get(UNNAMED, ())) if beside_others else []


def splits_in_keys(keys: Collection[str], classes: Collection[str], *, stems: bool) -> dict[str, list[str]]:
    """Keys by split, if folders in them, or with `stems` their last names, are splits. Otherwise nothing."""
    folders = [folder.split("/") for folder in {key.rpartition("/")[0] for key in keys} if folder]
    for depth in range(_DEPTHS):
        names = {path[depth] for path in folders if len(path) > depth}.difference(classes)
        if are_splits(names):
            return _grouped(keys, by_split(names), depth)
    if stems:
        starts = {key: re.split(r"\d", key.rpartition("/")[2], maxsplit=1)[0] for key in keys}
        names = set(starts.values())
        if len(names) <= _MANY_FOLDERS and all(map(split_of, names)) and are_splits(names):
            groups = by_split(names)
            return {split: [key for key in keys if starts[key] in own] for split, own in groups.items()}
    return {}


def _grouped(keys: Iterable[str], groups: Mapping[str, Sequence[str]], depth: int) -> dict[str, list[str]]:
    split_by_name = {name: split for split, names in groups.items() for name in names}
    found = defaultdict(list)
    for key in keys:
        folders = key.split("/")[:-1]
        found[split_by_name.get(folders[depth], UNNAMED) if len(folders) > depth else UNNAMED].append(key)
    return dict(sorted(found.items()))
