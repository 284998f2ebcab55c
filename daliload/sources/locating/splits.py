"""Splits, however their files and folders are spelt. They are never merged unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from daliload.base.errors import DataError, listed, spelt, suggestion

ALL = "all"  # as a source's split: merge them
UNNAMED = "(no split in the name)"
Groups = Mapping[str, Sequence[str]]  # names, under the split of each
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
_NUMBER = re.compile(r"\d+")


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


def split_of(name: str, skip: int = 0) -> Split | None:
    """The split that a name spells, if any, after the first `skip` such words."""
    return _split_of(_NUMBER.sub("0", name), skip)


@lru_cache(1024)
def _split_of(name: str, skip: int) -> Split | None:
    words = [word.lower() for word in _WORD.findall(name)]
    words = [short if (short := re.sub("(set|data|images)$", "", word)) in _KINDS else word for word in words]
    places = [at for at, word in enumerate(words) if word in _KINDS][skip:]
    if not places:
        return None
    after = [*words[places[0] + 1 :], "0"]
    # Shards are also counted in letters, as in train_aa.
    before, variant = (
        tuple(word for word in side if len(word) > 2 and word not in _FILLERS)
        for side in (words[: places[0]], after[: after.index("0")])
    )
    return Split(before, words[places[0]], variant)


def is_training(name: str) -> bool:
    return bool((split := split_of(name)) and split.kind == "train")


def is_plain_split(name: str) -> bool:
    return bool((split := split_of(name)) and split.plain)


def by_split(names: Collection[str]) -> dict[str, list[str]]:
    """Of names without extensions."""
    found = {name: split_of(name) for name in names}
    # In my_test_set-train and my_test_set-val, the first such word is part of the data set's own name.
    if len({split and split[:2] for split in found.values()}) == 1:
        later = {name: split_of(name, 1) for name in names}
        found = later if any(later.values()) else found
    variants = defaultdict(set)
    for own in filter(None, found.values()):
        variants[own.word].add(own.variant)
    groups = defaultdict(list)
    for name, split in found.items():
        if split:
            groups["_".join([split.word, *split.variant]) if len(variants[split.word]) > 1 else split.word].append(name)
        else:
            # As the Hub names its files, any word before the numbers is a split.
            numbered = re.fullmatch(r"([a-z_]+)-\d+-of-\d+.*", name) if variants else None
            groups[numbered[1] if numbered else UNNAMED].append(name)
    return dict(groups)


def are_splits(folders: Collection[str]) -> bool:
    """Whether folders that lie side by side are splits, going by their names. `train` beside `bus` is a class."""
    named = [split for name in folders if (split := split_of(name))]
    patterns = defaultdict(set)
    for split in named:
        patterns[split.before, split.variant].add(split.kind)
    if len(named) == len(folders) and len({split.kind for split in named}) > 1:
        return True
    unusual = any(split.plain and split.word not in _EVERYDAY for split in named)
    return (unusual and len(folders) > 1) or any(len(kinds) > 1 for kinds in patterns.values())


def in_paths(paths: Collection[str], classes: Collection[str], *, stems: bool) -> dict[str, list[str]]:
    """Paths by the first level of their folders that are splits, or with `stems` of their names' starts. Else {}."""
    parted = {path: path.split("/") for path in paths}
    folders = {tuple(pieces[:-1]) for pieces in parted.values()}
    for depth in range(max(map(len, folders), default=0)):
        if are_splits(names := {own[depth] for own in folders if len(own) > depth}.difference(classes)):
            return grouped({path: own[depth] if len(own) > depth + 1 else "" for path, own in parted.items()}, names)
    starts = {path: _NUMBER.split(pieces[-1], 1)[0] for path, pieces in parted.items()} if stems else {}
    names = set(starts.values())
    return grouped(starts, names) if all(map(split_of, names)) and are_splits(names) else {}


def grouped(names: Mapping[str, str], among: Collection[str] | None = None) -> dict[str, list[str]]:
    """Things by the split of each one's name."""
    groups = by_split(set(names.values()) if among is None else among)
    splits, found = {name: split for split, own in groups.items() for name in own}, defaultdict(list)
    for thing, name in names.items():
        found[splits.get(name, UNNAMED)].append(thing)
    return dict(sorted(found.items()))


def choose(groups: Groups, setting: str | None, where: str) -> tuple[str | None, set[str]]:
    """The one place where a split is chosen: which is read of these groups, and its names.

    The split is None if they name none, or only one that was not asked for. Something else then has to choose.
    """
    everything = {name for names in groups.values() for name in names}
    named, asked = [split for split in groups if split != UNNAMED], (setting or "").removesuffix("?")
    if asked == ALL and ALL not in groups:
        return ALL, everything
    if not asked:
        if len(groups) > 1 and not all(map(is_training, groups)):
            raise several_splits(where, groups)
        return named[0] if len(named) == 1 else None, everything
    if chosen := _matching(groups, asked):
        return asked, chosen
    if len(groups) > 1 or (named and asked != setting):
        raise no_split(where, asked, suggestion(asked, named))
    return None, everything


def several_splits(where: str, splits: Collection[str]) -> DataError:
    first = next((split for split in splits if is_training(split)), "train" if UNNAMED in splits else min(splits))
    return DataError(
        f"{where} holds the splits {listed(splits)}. Choose one: {spelt('storage.split', first)}. "
        f"{spelt('storage.split', ALL)} merges them, and {spelt('storage.classes', [...])} names folders that are "
        "classes."
    )


def no_split(where: str, asked: str, fix: str = "") -> DataError:
    fix = (
        fix or "Leave `split` out. If a column tells them apart, pass modality_name_map={COLUMN: 'split'}, or `where`."
    )
    return DataError(f"{where} has no split {asked!r}. {fix}")


def _matching(groups: Groups, asked: str) -> set[str]:
    split = split_of(asked)
    if same := groups.get(asked) or groups.get("_".join(_WORD.findall(asked)).lower()):
        return set(same)
    if not split or len(_WORD.findall(asked)) > 1:
        pattern = re.compile(rf"(^|[-_./]){re.escape(asked)}($|[-./]|_\d)", re.IGNORECASE)
        return {name for names in groups.values() for name in names if pattern.search(name.rpartition("/")[2])}
    alike = [name for name in groups if name != UNNAMED and (own := split_of(name)) and own.kind == split.kind]
    if split.kind == "train":  # Training data may come in several variants, or be all that is not held out.
        alike = alike or [UNNAMED] * (len(groups) > 1)
    return (
        {name for own in alike for name in groups.get(own, ())} if len(alike) == 1 or split.kind == "train" else set()
    )
