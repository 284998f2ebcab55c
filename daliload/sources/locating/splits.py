"""Splits, however their files and folders are spelt. They are never merged unasked."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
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
_AS_THE_HUB_NAMES = re.compile(r"([a-z_]+)-\d+-of-\d+.*")  # where any word is a split


class Split(NamedTuple):
    """The name `mnli_dev_matched-0` has the words ("mnli",), "dev" and ("matched",)."""

    before: tuple[str, ...]
    word: str
    variant: tuple[str, ...]

    @property
    def kind(self) -> str:
        return _KINDS[self.word]

    @property
    def full_name(self) -> str:
        return "_".join([self.word, *self.variant])

    @property
    def plain(self) -> bool:
        """Whether the name says nothing else, as `Train` and `val2017` do."""
        return not self.before and not self.variant


def split_of(name: str, skip: int = 0) -> Split | None:
    """The split that a name spells, if any, after the first `skip` such words."""
    return _split_of(_NUMBER.sub("0", name), skip)


@lru_cache(1024)
def _split_of(name: str, skip: int) -> Split | None:
    words = [_without_filler(word.lower()) for word in _WORD.findall(name)]
    places = [place for place, word in enumerate(words) if word in _KINDS]
    if len(places) <= skip:
        return None
    place = places[skip]
    variant = takewhile(lambda word: word != "0", words[place + 1 :])  # up to a shard's number
    return Split(_telling(words[:place]), words[place], _telling(variant))


def _without_filler(word: str) -> str:
    """`trainset` is `train`."""
    short = re.sub("(set|data|images)$", "", word)
    return short if short in _KINDS else word


def _telling(words: Iterable[str]) -> tuple[str, ...]:
    """Shards are also counted in letters, as in train_aa."""
    return tuple(word for word in words if len(word) > 2 and word not in _FILLERS)


def is_training(name: str) -> bool:
    return bool((split := split_of(name)) and split.kind == "train")


def is_plain_split(name: str) -> bool:
    return bool((split := split_of(name)) and split.plain)


def by_split(names: Collection[str]) -> dict[str, list[str]]:
    """Groups names, which have no extensions."""
    splits = {name: split_of(name) for name in names}
    # In my_test_set-train and my_test_set-val, the first such word is part of the data set's own name.
    if len({split and (split.before, split.word) for split in splits.values()}) == 1:
        later = {name: split_of(name, 1) for name in names}
        if any(later.values()):
            splits = later
    variants = defaultdict(set)
    for named in filter(None, splits.values()):
        variants[named.word].add(named.variant)
    groups = defaultdict(list)
    for name, split in splits.items():
        if split and len(variants[split.word]) > 1:
            groups[split.full_name].append(name)
        elif split:
            groups[split.word].append(name)
        elif variants and (numbered := _AS_THE_HUB_NAMES.fullmatch(name)):
            groups[numbered[1]].append(name)
        else:
            groups[UNNAMED].append(name)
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
    folders = {path.rpartition("/")[0] for path in paths}
    levels = {folder: folder.split("/") for folder in folders}
    for depth in range(max(map(len, levels.values()), default=0)):
        name_of = {folder: "".join(level[depth : depth + 1]) for folder, level in levels.items()}
        names = set(name_of.values()).difference(classes, [""])
        if are_splits(names):
            return grouped({path: name_of[path.rpartition("/")[0]] for path in paths}, names)
    if not stems:
        return {}
    starts = {path: _NUMBER.split(path.rpartition("/")[2], 1)[0] for path in paths}
    names = set(starts.values())
    return grouped(starts, names) if all(map(split_of, names)) and are_splits(names) else {}


def grouped(names: Mapping[str, str], among: Collection[str] | None = None) -> dict[str, list[str]]:
    """Things by the split of each one's name."""
    groups = by_split(set(names.values()) if among is None else among)
    split_of_name = {name: split for split, members in groups.items() for name in members}
    things = defaultdict(list)
    for thing, name in names.items():
        things[split_of_name.get(name, UNNAMED)].append(thing)
    return dict(sorted(things.items()))


class Choice(NamedTuple):
    split: str | None  # None if the groups name none, or only one that was not asked for. Something else then chooses.
    names: set[str]  # those that are read


def asked_of(setting: str | None) -> str:
    """The split that a setting names, without the "?" that makes it optional."""
    return (setting or "").removesuffix("?")


def is_demanded(setting: str | None) -> bool:
    """Whether a source that has no splits is refused."""
    return bool(setting) and setting == asked_of(setting) != ALL


def choose(groups: Groups, setting: str | None, where: str) -> Choice:
    """The one place where a split is chosen."""
    everything = {name for names in groups.values() for name in names}
    named = [split for split in groups if split != UNNAMED]
    asked = asked_of(setting)
    if asked == ALL and ALL not in groups:
        return Choice(ALL, everything)
    if not asked:
        are_the_same = all(set(names) == everything for names in groups.values())  # as in a YOLO file without holdout
        if not are_the_same and not all(map(is_training, groups)):
            raise SeveralSplitsError.of(where, groups)
        return Choice(named[0] if len(named) == 1 else None, everything)
    if chosen := _matching(groups, asked):
        return Choice(asked, chosen)
    if len(groups) > 1 or (named and asked != setting):
        raise no_split(where, asked, suggestion(asked, named))
    return Choice(None, everything)


class SeveralSplitsError(DataError):
    """None of a source's splits was chosen."""

    groups: Groups

    @classmethod
    def of(cls, where: str, groups: Groups) -> "SeveralSplitsError":
        example = "train" if UNNAMED in groups else min(groups)
        example = next(filter(is_training, groups), example)
        error = cls(
            f"{where} holds the splits {listed(groups)}. Choose one: {spelt('storage.split', example)}. "
            f"{spelt('storage.split', ALL)} merges them, and {spelt('storage.classes', [...])} names folders that are "
            "classes."
        )
        error.groups = groups
        return error


def no_split(where: str, asked: str, fix: str = "") -> DataError:
    usual = "Leave `split` out. If a column tells them apart, pass modality_name_map={COLUMN: 'split'}, or `where`."
    return DataError(f"{where} has no split {asked!r}. {fix or usual}")


def _matching(groups: Groups, asked: str) -> set[str]:
    words = _WORD.findall(asked)
    if same := groups.get(asked) or groups.get("_".join(words).lower()):
        return set(same)
    split = split_of(asked)
    if split and len(words) == 1:
        return _of_the_same_kind(groups, split.kind)
    pattern = re.compile(rf"(^|[-_./]){re.escape(asked)}($|[-./]|_\d)", re.IGNORECASE)
    return {name for names in groups.values() for name in names if pattern.search(name.rpartition("/")[2])}


def _of_the_same_kind(groups: Groups, kind: str) -> set[str]:
    """`val` finds `validation`. Training data may come in several variants, or be all that is not held out."""
    alike = [name for name in groups if name != UNNAMED and (split := split_of(name)) and split.kind == kind]
    if kind != "train" and len(alike) > 1:
        return set()
    if kind == "train" and not alike and len(groups) > 1:
        alike = [UNNAMED]
    return {name for split in alike for name in groups.get(split, ())}
