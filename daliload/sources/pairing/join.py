"""Groups files into samples by key, across the per-modality folders of a shard."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from daliload.base.errors import DataError, spelt
from daliload.sources import kinds
from daliload.sources.content.extensions import UNREADABLE_IMAGES, is_description, is_image, is_paperwork, natural
from daliload.sources.inventory import UNREAD, LeftOut
from daliload.sources.pairing import companions, leftovers
from daliload.sources.pairing.members import Choice, Member, Sample, as_members, before_dots
from daliload.sources.pairing.placing import BORROWED, BORROWED_MAP, BY_EXTENSION, Placement, Placer
from daliload.sources.request import Request


class Join:
    """Collects the files of one shard, and accounts for those that no sample uses.

    Args:
        modalities: The per-modality folders that were asked for by name, if any.
        loose: Whether the files lie in a folder, and not in a tar.
    """

    def __init__(self, request: Request, modalities: Sequence[str], *, loose: bool) -> None:
        self._request = request
        self._names = request.names
        self._modalities = modalities
        self._loose = loose
        self._in_class_folders = loose
        self._labels = self._names.of_kind(kinds.LABEL)
        self._needed = {number for number, field in enumerate(self._names.fields) if field.required}
        self._samples: dict[str, Sample] = defaultdict(Sample)
        self._items: list[tuple[int, Member]] = []  # of lists, by field; their keys show when all else is placed
        self.stored: Counter[str] = Counter()  # the names that the members have
        self.left_out = LeftOut()

    def add(self, folder: str, files: Iterable[tuple[str, str, Any]]) -> None:
        """The files of one folder or tar, as `as_members` takes them."""
        members = as_members(files, self._request.media, self.left_out)
        is_modality = bool(self._modalities)
        by_folder = []
        if is_modality or len({member.name.stem for member in members}) == len(members):
            by_folder = self._names.matches(folder, extensions=is_modality, aliases=is_modality)
        placement_of = cache(Placer(self._names, self._modalities, by_folder).place)
        for member in members:
            if is_modality:
                member.folder = folder
            inner = member.name.inner
            self._place(member, inner, placement_of(member.name.extension, inner, member.is_medium))

    def samples(self) -> dict[str, Sample]:
        """The samples that have any wanted field, in order of first appearance."""
        self._drop_paperwork()
        self._place_items()
        self._expect_less()
        each_alone = self._in_class_folders and not self._modalities
        owners = companions.Companions(self._request, self._samples, self.complete, each_alone=each_alone).owners()
        for key, owner in owners.items():
            self._merge(key, owner)
        self._end_keys_at_first_dot()
        self._order_lists()
        samples = self._wanted_samples(each_alone=each_alone)
        return self._with_twins(samples) if each_alone else samples

    def complete(self, sample: Sample) -> bool:
        return self._needed <= sample.fields

    def leave(self, sample: Sample, cause: str = "in no sample", *, data: bool = True) -> None:
        for member in sample.members:
            self.left_out.add_stray(member.path, cause, data=data, lost=data and bool(self._request.file_fields))

    def account_for(self, sample: Sample) -> int:
        """Note the members of a sample that are not read. Returns how many are."""
        if self._request.copies:
            return len(sample.members)
        used = {choice.member for choice in sample.chosen.values()}
        for pages in sample.pages.values():
            used.update(pages.values())
        unread = [member for member in sample.members if member not in used]
        for member in unread:
            if not self.complete(sample):
                self.left_out.add_stray(member.path, UNREAD, data=False, lost=False)  # Its sample is bad.
            else:
                self.left_out.add(member.path, "a companion" if member.is_medium else UNREAD, data=False)
        return len(sample.members) - len(unread)

    def _place(self, member: Member, inner: str, placement: Placement) -> None:
        if placement.listed:
            self._items += [(number, member) for number in placement.listed]
            self.stored[member.name.extension] += 1
            return
        key = member.name.stem
        if placement.is_named:
            key = key.removesuffix(f".{inner}")
        sample = self._samples[key]
        sample.members.append(member)
        self.stored[inner if inner[:1].isalpha() else member.folder or member.name.extension] += 1
        for number, preference in placement.offers:
            sample.offer(number, preference, member)
        for number in placement.paged:
            sample.pages.setdefault(number, {})[inner] = member

    def _drop_paperwork(self) -> None:
        is_no_data = is_description if self._loose else is_paperwork
        for key, sample in list(self._samples.items()):
            if all(is_no_data(member.path) for member in sample.members):
                self.leave(self._samples.pop(key))

    def _place_items(self) -> None:
        """`a.1.jpg` is the one image of `a.1.json` if there is one, and otherwise an image of `a`."""
        keys = set(self._samples) if self._items else set()
        for number, member in self._items:
            key = member.name.stem
            page = ""
            if key not in keys and member.name.inner:
                page = member.name.inner
                key = key.removesuffix(f".{page}")
            sample = self._samples[key]
            if member not in sample.members[-1:]:
                sample.members.append(member)
            if self._is_companion(member, page):
                sample.rivals.append((number, member))
                continue
            if not is_image(member.path):
                page += " video"  # It may lie beside an image of the same name.
            pages = sample.pages.setdefault(number, {})
            if page in pages:
                sample.rivals.append((number, pages[page]))
            pages[page] = member

    def _is_companion(self, member: Member, page: str) -> bool:
        if self._request.source.companions is None:
            return member.is_medium and self._request.is_map(page)
        return companions.is_declared(self._request, member)

    def _expect_less(self) -> None:
        """Where no sample has a label of its own, it comes from a folder or from JSON, and is not missing."""
        for number in range(len(self._names.fields)) if self._request.copies else self._labels:
            if any(number in sample.chosen for sample in self._samples.values()):
                continue
            self._needed.discard(number)
            keys = [key for key, sample in self._samples.items() if sample.chosen]
            if number in self._labels and all("/" in key for key in keys):
                self._in_class_folders = True

    def _merge(self, key: str, owner_key: str) -> None:
        """The owner takes a sample's members. They serve the fields that it has nothing better for."""
        sample = self._samples.pop(key)
        owner = self._samples[owner_key]
        owner.members += sample.members
        owner.rivals += sample.rivals
        word = re.split(r"[._-]", key)[-1]
        barred = {*self._names.of_kind(*kinds.NEVER_IMAGES), *self._names.lists, *owner.chosen}
        for number, _ in self._names.matches(word, extensions=False):
            if number not in barred:
                owner.offer(number, BORROWED, sample.members[0])
        preference = BORROWED_MAP if self._request.is_map(word) else BORROWED
        for number, choice in sample.chosen.items():
            if number in owner.chosen and owner.chosen[number].preference <= preference:
                owner.rivals.append((number, choice.member))
            else:
                owner.offer(number, preference, choice.member)
        for number, pages in sample.pages.items():
            owner.pages.setdefault(number, pages)
        self._prefer_named_map(owner, word, sample.members[0])

    def _prefer_named_map(self, owner: Sample, word: str, member: Member) -> None:
        """Of `1.png` and `1_mask.png`, the first fits the label map by its extension alone, and is the photo."""
        photos = {owner.chosen[number].member for number in self._names.leading if number in owner.chosen}
        for number, _ in self._names.matches(word, extensions=False):
            known = owner.chosen.get(number)
            if known and known.member in photos and number in self._names.of_kind(kinds.LABEL_MAP):
                owner.chosen[number] = Choice(BORROWED, member)

    def _end_keys_at_first_dot(self) -> None:
        """`s.input.jpg` and `s.output.cls` are one sample, as webdataset has it, since neither is one alone."""
        groups = defaultdict(list)
        for key, sample in self._samples.items():
            if "." in key and not self.complete(sample):
                groups[before_dots(key)].append(key)
        if not groups:
            return
        order = {key: place for place, key in enumerate(self._samples)}
        for short, keys in groups.items():
            samples = [self._samples[key] for key in keys]
            offers = Counter(number for sample in samples for number in sample.chosen)
            if short in self._samples or not self._needed <= offers.keys():
                continue
            for number, count in offers.items():
                if count > 1:
                    self._refuse_rivals(samples, number)
            order[short] = order[keys[0]]
            for key in keys:
                self._merge(key, short)
        self._samples = defaultdict(Sample, sorted(self._samples.items(), key=lambda item: order[item[0]]))

    def _refuse_rivals(self, samples: list[Sample], number: int) -> None:
        field = self._names.fields[number]
        members = [sample.chosen[number].member for sample in samples if number in sample.chosen]
        members = [member for member in members if not self._request.is_map(member.name.inner)]
        if len(members) < 2 or field.kind in (kinds.VALUE, kinds.TEXT, kinds.FURTHER_IMAGE) or self._request.copies:
            return
        wanted = field.spellings[0]
        raise DataError(
            f"Both {members[0].path} and {members[1].path} could be their sample's {wanted}. Name the one to read, "
            f"as in {spelt('storage.modality_name_map', {members[0].name.inner: wanted})}."
        )

    def _order_lists(self) -> None:
        """2 comes before 10. A sample whose only image is of an unknown format is bad, and not one without images."""
        for number in self._names.lists:
            for sample in self._samples.values():
                if pages := sample.pages.get(number):
                    sample.pages[number] = {page: pages[page] for page in sorted(pages, key=natural)}
                elif number in self._names.leading:
                    unreadable = [member for member in sample.members if member.name.extension in UNREADABLE_IMAGES]
                    if unreadable:
                        sample.pages[number] = {"": unreadable[0]}

    def _wanted_samples(self, *, each_alone: bool) -> dict[str, Sample]:
        if self._request.copies:
            samples = dict(self._samples)
            if not self._modalities:
                samples = leftovers.regrouped(samples, each_alone=each_alone)
            wanted = leftovers.worth_copying(samples, loose=self._loose)
        else:
            samples = self._samples
            own = range(self._request.field_count)  # A filter's fields come after those, and make no sample.
            wanted = {key: sample for key, sample in samples.items() if not sample.fields.isdisjoint(own)}
        for key, sample in samples.items():
            if key not in wanted:
                self.leave(sample)
        return wanted

    def _with_twins(self, samples: dict[str, Sample]) -> dict[str, Sample]:
        """As in ImageFolder, cat/1.jpg and cat/1.png are two samples, for a recipe that reads nothing else of them."""
        if self._request.field_count - len(self._labels) != 1:
            return samples
        with_twins: dict[str, Sample] = {}
        twin = None
        for key, sample in samples.items():
            with_twins[key] = sample
            for number, rival in self._twins_in(sample):
                twin = rival
                sample.members.remove(twin)
                chosen = sample.chosen | {number: Choice(BY_EXTENSION, twin)}
                with_twins[f"{key}.{twin.path.rpartition('.')[2]}"] = Sample([twin], chosen)
        # Where most images have a twin, those may as well be their masks.
        if twin and len(with_twins) > 1.5 * len(samples) and self._request.source.companions is None:
            raise companions.doubt(twin, f".{twin.name.extension}")
        return with_twins

    def _twins_in(self, sample: Sample) -> list[tuple[int, Member]]:
        twins = []
        for number, rival in sample.rivals:
            chosen = sample.chosen[number].member
            if rival.name.stem != chosen.name.stem or not rival.is_medium:
                continue
            if self._request.copies and is_image(rival.path) != is_image(chosen.path):
                continue  # a video and its preview
            if companions.is_declared(self._request, chosen):
                sample.chosen[number] = Choice(BY_EXTENSION, rival)
            elif not companions.is_declared(self._request, rival):
                twins.append((number, rival))
        return twins
