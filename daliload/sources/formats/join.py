"""Group files into samples by key, across the per-modality folders of a shard."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from daliload.base.errors import DataError
from daliload.sources.content.extensions import (
    IMAGE_EXTENSIONS,
    TABLE_EXTENSIONS,
    UNREADABLE_IMAGES,
    is_description,
    is_hidden,
    is_paperwork,
)
from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.formats.companions import Companions
from daliload.sources.locating.inventory import UNREAD, LeftOut
from daliload.sources.request import Request

_ENCODINGS = {"json": Encoding.JSON, "jsn": Encoding.JSON, "npy": Encoding.NPY}
_BY_NAME, _BY_FOLDER, _BY_EXTENSION, _BORROWED, _BORROWED_MAP = range(0, 5000, 1000)
_SECOND_FIX = (
    "If they are samples, pass Source(..., companions=[]). To read them in its place, name their ending with "
    "modality_name_map. companions=[ENDING, ...] ends this warning."
)


class Name(NamedTuple):
    """`folder/stem.extension[.gz]`, taken apart."""

    stem: str  # with its folders
    extension: str
    encoding: int

    @property
    def inner(self) -> str:
        """The `name` of `KEY.name.ext`, or ''."""
        _, dot, last = self.stem.rpartition(".")
        return last if dot and "/" not in last else ""


def split_name(path: str) -> Name | None:
    """None for what is never a sample's member: hidden files, an archiver's droppings, names without extension."""
    while path.startswith(("./", "/")):
        path = path.partition("/")[2]
    base = path.rpartition("/")[2]
    if "." not in base or is_hidden(path):
        return None
    gzipped = base.lower().endswith(".gz") and base.count(".") > 1
    stem, _, extension = (path[:-3] if gzipped else path).rpartition(".")
    extension = extension.lower()
    return Name(stem, extension, _ENCODINGS.get(extension, Encoding.RAW) | (GZIPPED if gzipped else 0))


@dataclass(eq=False, slots=True)
class Member:
    name: Name
    path: str  # for messages
    place: Any  # whatever the format needs to find it again

    @property
    def is_image(self) -> bool:
        return self.name.extension in IMAGE_EXTENSIONS


@dataclass(slots=True)
class Sample:
    members: list[Member] = field(default_factory=list)
    found: dict[int, tuple[int, Member]] = field(default_factory=dict)  # field number: preference, member
    pages: dict[int, dict[str, Member]] = field(default_factory=dict)
    rivals: list[tuple[int, Member]] = field(default_factory=list)  # members that fit a field, but less well

    def offer(self, number: int, preference: int, member: Member) -> None:
        known = self.found.get(number)
        # A tie goes to the later member, as when a tar is unpacked.
        wins = known is None or preference <= known[0]
        if wins:
            self.found[number] = (preference, member)
        if known:
            self.rivals.append((number, known[1] if wins else member))


def _settle_list(sample: Sample, number: int, *, images: bool) -> None:
    """Put the pages in order, 2 before 10. A sample whose only image is of an unknown format is bad, not imageless."""
    if pages := sample.pages.get(number):
        sample.pages[number] = {page: pages[page] for page in sorted(pages, key=_natural)}
    elif images and (unreadable := [m for m in sample.members if m.name.extension in UNREADABLE_IMAGES]):
        sample.pages[number] = {"": unreadable[0]}


def _natural(name: str) -> list[Any]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d{1,100})", name))]


class Join:
    """Collects the files of one shard, and accounts for those that no sample uses."""

    def __init__(self, request: Request, folders: Sequence[str], *, loose: bool) -> None:
        """`folders` are the per-modality folders that were asked for by name, if any."""
        self._request, self._names, self._loose = request, request.names, loose
        self._bracketed = bool(folders)
        # Without this, a key absent from rgb/ would take depth/KEY.png as its image.
        self._claimed = {number for folder in folders for number, _ in self._names.matches(folder, aliases=True)}
        self._samples: dict[str, Sample] = {}
        self._items: list[tuple[int, Member]] = []  # of lists, by field; their keys show when all else is placed
        self._matches, self._labels = cache(self._names.matches), self._names.with_role("label")
        # Label maps and photos are neither labels nor text, whatever they are called.
        self._no_images = {
            number
            for number, wanted in enumerate(self._names.fields)
            if wanted.role == "label" or ("txt" in wanted.extensions and not wanted.role)
        }
        self._needed = {number for number, wanted in enumerate(self._names.fields) if wanted.required}
        self._class_folders = loose
        self.stored: Counter[str] = Counter()
        self.repeated: list[str] = []
        self.left_out = LeftOut()
        self.warnings: list[str] = []

    def add(self, folder: str, files: Iterable[tuple[str, str, Any]]) -> None:
        """Each file comes with its path in the folder, its path for messages, and its place."""
        members = []
        for inside, path, place in files:
            if name := split_name(inside):
                members.append(Member(name, path, place))
            else:
                self.left_out.add_stray(path, "no extension", "Name each file after its type, as in KEY.jpg.")
        counts = Counter(member.name for member in members)
        self.repeated += [f"{name.stem}.{name.extension}" for name, count in counts.items() if count > 1]
        one_modality = self._bracketed or len({name.stem for name in counts}) == len(counts)
        by_folder = self._matches(folder, extensions=self._bracketed, aliases=self._bracketed) if one_modality else []
        for member in members:
            self._place(member, folder, by_folder)

    def samples(self) -> dict[str, Sample]:
        """The samples that have any wanted field, in order of first appearance."""
        described = is_description if self._loose else is_paperwork
        for key in [key for key, sample in self._samples.items() if all(described(m.path) for m in sample.members)]:
            self.leave(self._samples.pop(key))
        self._place_items()
        self._expect_labels_elsewhere()
        companions = Companions(self._request, self._samples, self.complete, class_folders=self._class_folders)
        for key, owner in companions.owners().items():
            self._merge(key, owner)
        self.warnings += companions.warnings
        self._end_keys_at_first_dot()
        for number in self._names.lists:
            for sample in self._samples.values():
                _settle_list(sample, number, images=self._names.fields[number].role == "image")
        kept = {}
        for key, sample in self._samples.items():
            if any(number < self._names.own for number in (*sample.found, *sample.pages)):
                kept[key] = sample
            else:
                self.leave(sample)
        return self._with_rival_images(kept) if self._class_folders and not self._bracketed else kept

    def complete(self, sample: Sample) -> bool:
        return self._needed <= sample.found.keys() | sample.pages.keys()

    def leave(self, sample: Sample, cause: str = "in no sample", *, data: bool = True) -> None:
        for member in sample.members:
            self.left_out.add_stray(member.path, cause, data=data)

    def account_for(self, key: str, sample: Sample) -> int:
        """Note the members of a sample that are not read. Returns how many are."""
        used = {member for _, member in sample.found.values()}
        used.update(member for pages in sample.pages.values() for member in pages.values())
        second = {member for _, member in sample.rivals if member.is_image or member.name.stem != key}
        declared = tuple(ending.lower() for ending in self._request.source.companions or ())
        for member in sample.members:
            if member in second and member not in used and not member.path.lower().endswith(declared):
                self.left_out.add(member.path, "a companion of another file", _SECOND_FIX)
            elif member not in used and not self.complete(sample):
                self.left_out.add_stray(member.path, UNREAD, data=False)
            elif member not in used:
                self.left_out.add(member.path, UNREAD, data=False)
        return len(used.intersection(sample.members))

    def _place(self, member: Member, folder: str, by_folder: list[tuple[int, int]]) -> None:
        fields, name, inner = self._names.fields, member.name, member.name.inner
        by_extension = self._matches(name.extension)
        by_name = self._matches(inner, extensions=False) if inner else []
        if member.is_image and self._no_images:
            by_name = [match for match in by_name if match[0] not in self._no_images]
            by_folder = [match for match in by_folder if match[0] not in self._no_images]
        elif name.extension in TABLE_EXTENSIONS and not self._bracketed:
            by_folder = []
        if lists := self._names.lists:
            folders = {number for number, _ in by_folder}
            own = [n for n, _ in by_extension if n in lists and (n in folders or n not in self._claimed)]
            by_name, by_folder, by_extension = (
                [match for match in matches if match[0] not in lists] for matches in (by_name, by_folder, by_extension)
            )
            if own and not by_name and not (self._bracketed and by_folder):
                self._items += [(number, member) for number in own]
                self.stored[name.extension] += 1
                return
        paged = [number for number, _ in by_extension if fields[number].parts] if inner else []
        key = name.stem[: -len(inner) - 1] if by_name or paged else name.stem
        sample = self._samples.get(key) or self._samples.setdefault(key, Sample())
        sample.members.append(member)
        self.stored[inner if inner[:1].isalpha() else folder if self._bracketed else name.extension] += 1
        if by_name:
            for number, preference in by_name:
                sample.offer(number, _BY_NAME + preference, member)
        elif paged:
            for number in paged:
                sample.pages.setdefault(number, {})[inner] = member
        elif by_folder:
            for number, preference in by_folder:
                # Of KEY.jpg and KEY.json in rgb/, the one with a fitting extension is the image.
                fitting = name.extension in fields[number].extensions
                sample.offer(number, _BY_FOLDER + 2 * preference + (0 if fitting else 1), member)
        else:
            for number, preference in by_extension:
                if number not in self._claimed and not fields[number].parts:
                    sample.offer(number, _BY_EXTENSION + preference, member)

    def _place_items(self) -> None:
        """`a.1.jpg` is the one image of `a.1.json` if there is one, and otherwise an image of `a`."""
        keys, companions = set(self._samples), tuple(map(str.lower, self._request.source.companions or ()))
        for number, member in self._items:
            stem, page = member.name.stem, "" if member.name.stem in keys else member.name.inner
            key = stem[: -len(page) - 1] if page else stem
            sample = self._samples.get(key) or self._samples.setdefault(key, Sample())
            if member not in sample.members[-1:]:
                sample.members.append(member)
            is_map = self._request.source.companions is None and self._is_map(page) and member.is_image
            if is_map or member.path.lower().endswith(companions):
                sample.rivals.append((number, member))
                continue
            if earlier := sample.pages.setdefault(number, {}).get(page):
                sample.rivals.append((number, earlier))
            sample.pages[number][page] = member

    def _is_map(self, word: str) -> bool:
        return bool(re.fullmatch(self._request.conventions.maps, word, re.IGNORECASE))

    def _expect_labels_elsewhere(self) -> None:
        """Where few samples have a label of their own, it comes from a folder or from JSON, and is not missing."""
        found = [(key, sample.found) for key, sample in self._samples.items() if sample.found]
        for number in self._labels:
            # Dotted keys may be companions, which have no label.
            others = {key.partition(".")[0] for key, own in found if own.keys() - {number}}
            if 2 * sum(number in own for _, own in found) <= len(others):
                self._needed.discard(number)
                self._class_folders |= all("/" in key for key, _ in found)

    def _merge(self, key: str, owner_key: str) -> None:
        sample, owner = self._samples.pop(key), self._samples.setdefault(owner_key, Sample())
        word = re.split(r"[._-]", key)[-1]
        owner.members += sample.members
        owner.rivals += sample.rivals
        for number, _ in self._matches(word, extensions=False):
            if number not in (*self._no_images, *self._names.lists, *owner.found):
                owner.offer(number, _BORROWED, sample.members[0])
        for number, (_, member) in sample.found.items():
            preference = _BORROWED_MAP if self._is_map(word) else _BORROWED
            if number in owner.found and owner.found[number][0] <= preference:
                owner.rivals.append((number, member))
            else:
                owner.offer(number, preference, member)
        for number, pages in sample.pages.items():
            owner.pages.setdefault(number, pages)

    def _end_keys_at_first_dot(self) -> None:
        """`s.input.jpg` and `s.output.cls` are one sample, as webdataset has it, since neither is one alone."""
        groups = defaultdict(list)
        for key, sample in self._samples.items():
            if "." in key and not self.complete(sample):
                groups[re.sub(r"\.[^/]*$", "", key)].append(key)
        order = {key: place for place, key in enumerate(self._samples)} if groups else {}
        for short, keys in groups.items():
            offers = Counter(number for key in keys for number in self._samples[key].found)
            if short in self._samples or not self._needed <= offers.keys():
                continue
            self._refuse_rivals([self._samples[key] for key in keys], offers)
            order[short] = order[keys[0]]
            for key in keys:
                self._merge(key, short)
        if len(order) > len(self._samples):
            self._samples = dict(sorted(self._samples.items(), key=lambda item: order[item[0]]))

    def _refuse_rivals(self, samples: list[Sample], offers: Counter[int]) -> None:
        for number in (number for number, count in offers.items() if count > 1):
            members = [sample.found[number][1] for sample in samples if number in sample.found]
            members = [m for m in members if not self._is_map(m.name.inner)]
            if len(members) > 1 and self._names.fields[number].role:
                wanted = self._names.fields[number].spellings[0]
                raise DataError(
                    f"Both {members[0].path} and {members[1].path} could be their sample's {wanted}. Name the one to "
                    f"read: Source(..., modality_name_map={{{members[0].name.inner!r}: {wanted!r}}})."
                )

    def _with_rival_images(self, samples: dict[str, Sample]) -> dict[str, Sample]:
        """As in ImageFolder, cat/1.jpg and cat/1.png are two samples."""
        if self._names.own - len(self._labels) != 1:
            return samples
        found: dict[str, Sample] = {}
        declared = tuple(ending.lower() for ending in self._request.source.companions or ())
        for key, sample in samples.items():
            found[key] = sample
            for number, member in list(sample.rivals):
                own = sample.found[number][1]
                if member.name.stem != own.name.stem or not member.is_image or member.name == own.name:
                    continue
                if own.path.lower().endswith(declared):
                    sample.found[number] = (_BY_EXTENSION, member)
                elif not member.path.lower().endswith(declared):
                    sample.members.remove(member)
                    twin = Sample([member], sample.found | {number: (_BY_EXTENSION, member)})
                    found[f"{key}.{member.path.rpartition('.')[2]}"] = twin
        if len(found) > 1.5 * len(samples) and self._request.source.companions is None:
            self.warnings.append(
                "Most images have a twin of the same name in another format, and both are taken as samples. If one "
                'is a mask or a copy, name its ending: Source(..., companions=[".png"]). companions=[] keeps both.'
            )
        return found
