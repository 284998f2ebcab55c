"""Group files into samples by key, across the per-modality folders of a shard."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from daliload.base.errors import DataError, spelt
from daliload.sources.content.extensions import (
    TABLE_EXTENSIONS,
    UNREADABLE_IMAGES,
    VIDEO_EXTENSIONS,
    is_description,
    is_paperwork,
    natural,
)
from daliload.sources.formats import companions
from daliload.sources.inventory import UNREAD, LeftOut
from daliload.sources.locating.naming import Member, Sample, split_name
from daliload.sources.request import Request

_BY_NAME, _BY_FOLDER, _BY_EXTENSION, _BORROWED, _BORROWED_MAP = range(0, 5000, 1000)
_REPEATED = "Only the last of each name is read. Give each sample its own key."


def _settle_list(sample: Sample, number: int, *, images: bool) -> None:
    """Put the pages in order, 2 before 10. A sample whose only image is of an unknown format is bad, not imageless."""
    if pages := sample.pages.get(number):
        sample.pages[number] = {page: pages[page] for page in sorted(pages, key=natural)}
    elif images and (unreadable := [m for m in sample.members if m.name.extension in UNREADABLE_IMAGES]):
        sample.pages[number] = {"": unreadable[0]}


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
        self.left_out = LeftOut()

    def add(self, folder: str, files: Iterable[tuple[str, str, Any]]) -> None:
        """Each file comes with its path in the folder, its path for messages, and its place."""
        members = []
        for inside, path, place in files:
            if name := split_name(inside):
                members.append(Member(name, path, place, name.extension in self._request.pictures))
            else:
                self.left_out.add_stray(path, "no extension")
        last = {member.name: member for member in members}
        for member in (member for member in members if last[member.name] is not member):
            self.left_out.add(member.path, "its name is repeated", _REPEATED, lost=True)
        members = list(last.values())
        one_modality = self._bracketed or len({name.stem for name in last}) == len(last)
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
        alone = self._class_folders and not self._bracketed
        for key, owner in companions.owners(self._request, self._samples, self.complete, each_alone=alone).items():
            self._merge(key, owner)
        self._end_keys_at_first_dot()
        for number in self._names.lists:
            for sample in self._samples.values():
                _settle_list(sample, number, images=self._names.fields[number].role == "image")
        kept = {}
        for key, sample in self._samples.items():
            if any(number < self._request.own for number in (*sample.found, *sample.pages)):
                kept[key] = sample
            else:
                self.leave(sample)
        return self._with_twins(kept) if alone else kept

    def complete(self, sample: Sample) -> bool:
        return self._needed <= sample.found.keys() | sample.pages.keys()

    def leave(self, sample: Sample, cause: str = "in no sample", *, data: bool = True) -> None:
        for member in sample.members:
            self.left_out.add_stray(member.path, cause, data=data, lost=data and bool(self._request.images))

    def account_for(self, sample: Sample) -> int:
        """Note the members of a sample that are not read. Returns how many are."""
        used = {member for _, member in sample.found.values()}
        used.update(member for pages in sample.pages.values() for member in pages.values())
        for member in (member for member in sample.members if member not in used):
            if self.complete(sample):
                self.left_out.add(member.path, "a companion" if member.is_image else UNREAD, data=False)
            else:
                self.left_out.add_stray(member.path, UNREAD, data=False, lost=False)  # Its sample is bad.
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
        keys = set(self._samples)
        for number, member in self._items:
            stem, page = member.name.stem, "" if member.name.stem in keys else member.name.inner
            key = stem[: -len(page) - 1] if page else stem
            sample = self._samples.get(key) or self._samples.setdefault(key, Sample())
            if member not in sample.members[-1:]:
                sample.members.append(member)
            is_map = self._request.source.companions is None and self._request.is_map(page) and member.is_image
            if is_map or companions.is_declared(self._request, member):
                sample.rivals.append((number, member))
                continue
            page += " video" * (member.name.extension in VIDEO_EXTENSIONS)  # beside an image of the same name
            if earlier := sample.pages.setdefault(number, {}).get(page):
                sample.rivals.append((number, earlier))
            sample.pages[number][page] = member

    def _expect_labels_elsewhere(self) -> None:
        """Where no sample has a label of its own, it comes from a folder or from JSON, and is not missing."""
        for number in self._labels:
            if not any(number in sample.found for sample in self._samples.values()):
                self._needed.discard(number)
                self._class_folders |= all("/" in key for key, sample in self._samples.items() if sample.found)

    def _merge(self, key: str, owner_key: str) -> None:
        sample, owner = self._samples.pop(key), self._samples.setdefault(owner_key, Sample())
        word = re.split(r"[._-]", key)[-1]
        owner.members += sample.members
        owner.rivals += sample.rivals
        for number, _ in self._matches(word, extensions=False):
            if number not in (*self._no_images, *self._names.lists, *owner.found):
                owner.offer(number, _BORROWED, sample.members[0])
        for number, (_, member) in sample.found.items():
            preference = _BORROWED_MAP if self._request.is_map(word) else _BORROWED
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
            members = [m for m in members if not self._request.is_map(m.name.inner)]
            if len(members) > 1 and self._names.fields[number].role:
                wanted = self._names.fields[number].spellings[0]
                raise DataError(
                    f"Both {members[0].path} and {members[1].path} could be their sample's {wanted}. Name the one to "
                    f"read: {spelt('storage.modality_name_map', {members[0].name.inner: wanted})}."
                )

    def _with_twins(self, samples: dict[str, Sample]) -> dict[str, Sample]:
        """As in ImageFolder, cat/1.jpg and cat/1.png are two samples."""
        if self._request.own - len(self._labels) != 1:
            return samples
        found: dict[str, Sample] = {}
        for key, sample in samples.items():
            found[key] = sample
            for number, member in list(sample.rivals):
                own = sample.found[number][1]
                if member.name.stem != own.name.stem or not member.is_image:
                    continue
                if companions.is_declared(self._request, own):
                    sample.found[number] = (_BY_EXTENSION, member)
                elif not companions.is_declared(self._request, member):
                    sample.members.remove(twin := member)
                    own_found = sample.found | {number: (_BY_EXTENSION, member)}
                    found[f"{key}.{member.path.rpartition('.')[2]}"] = Sample([member], own_found)
        if len(found) > 1.5 * len(samples) and self._request.source.companions is None:
            raise companions.doubt(twin, f".{twin.name.extension}")
        return found
