"""What tars and folders share: their samples are files, which are grouped by name."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from daliload.sources import kinds
from daliload.sources.content.annotations import class_names_in, have_named_classes
from daliload.sources.content.members import GZIPPED
from daliload.sources.content.python_values import encoded
from daliload.sources.content.sums import mixed
from daliload.sources.content.values import as_plain, gunzip
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import NO_CELL, Cell, Index, Notes
from daliload.sources.indexing.whole import Whole
from daliload.sources.layout import Shard
from daliload.sources.locating import splits
from daliload.sources.pairing.join import Join
from daliload.sources.pairing.members import Choice, Member, Sample

Keyed = list[tuple[str, Sample]]
Reader = Callable[[Member], bytes]  # It may raise OSError or ValueError.
_FOLDER_DEPTH = 4
_MOST_NAMES = 60


class Grouped(NamedTuple):
    """The samples of a shard."""

    samples: Keyed
    joins: list[Join]  # that have grouped them
    among: Keyed  # all of which they are a subset, and whose classes they have


class NamedFiles(Dataset):
    has_columns = False
    _last: tuple[Any, Keyed] | None = None  # for a copy: the shard that was grouped last, and its samples

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_last": None}

    @abstractmethod
    def _grouped(self, shard: Shard, notes: Notes) -> Grouped: ...

    @abstractmethod
    def _reader(self) -> AbstractContextManager[Reader]: ...

    @abstractmethod
    def _cell(self, index: Index, member: Member) -> Cell:
        """Where a member is stored."""

    @abstractmethod
    def _content(self, member: Member, read: Reader) -> Path | bytes:
        """A member, for a copy."""

    def scan(self, shard: Shard, index: Index) -> None:
        grouped = self._grouped(shard, index.notes)
        if self.request.copies:
            self._last = shard.files, grouped.samples
        samples = grouped.samples
        for join in grouped.joins:
            names = [name for name, _ in join.stored.most_common(_MOST_NAMES)]
            index.notes.stored = list(dict.fromkeys([*index.notes.stored, *names]))
        with self._reader() as read:
            renamed = self._renamed_keys(index.notes, samples, read)
            for number in self.names.of_kind(kinds.LABEL):
                if number in renamed:
                    index.notes.add_labels((value, 1) for value in renamed[number].values)
                else:
                    self._note_labels(index.notes, grouped.among, number, read)
            self._note_objects(index.notes, grouped.among, read)
            self._note_texts(index.notes, samples, renamed, read)
        self._write(index, samples, renamed)
        index.notes.files = sum(grouped.joins[0].account_for(sample) for _, sample in samples)
        for join in grouped.joins:
            index.left_out.merge(join.left_out)

    def wholes(self, number: int) -> Iterator[Whole]:
        shard = self.shards[number]
        if self._last is None or self._last[0] != shard.files:
            self._last = shard.files, self._grouped(shard, Notes()).samples
        samples = self._last[1]
        by_key = dict(samples)
        labels = self.names.of_kind(kinds.LABEL)
        with self._reader() as read:
            for key, sample in samples:
                whole = Whole(key)
                stem, members = _with_shared(key, sample, by_key)
                named = list(self._named_in_copy(members, stem))
                try:
                    whole.members = {name: self._content(member, read) for name, member in named}
                except (OSError, ValueError) as error:
                    whole.fault = str(error)
                if len(whole.members) < len(members) and not whole.fault:
                    whole.fault = "two of its files would be stored under one name"
                if labels and self.labels.depth is not None:
                    whole.label = self.labels.of_key(key)
                elif labels:
                    whole.label = self._label_of(sample, labels[0], read)
                    member = sample.chosen[labels[0]].member if labels[0] in sample.chosen else None
                    if member and not member.name.is_json:
                        whole.label_member = next((name for name, other in named if other is member), None)
                if self.names.renames:
                    self._add_renamed_keys(whole, self._document(sample, read))
                yield whole

    def _add_renamed_keys(self, whole: Whole, document: dict[str, Any]) -> None:
        """Each becomes a member of its new name, which a recipe prefers to any other."""
        for key, value in document.items():
            name = self.names.renames.get(key.strip().lower())
            if name in (None, "unused") or value is None:
                continue
            ending = f"{name}.txt" if isinstance(value, str | int) else f"{name}.json"
            whole.members[ending] = value.encode() if isinstance(value, str) else msgspec.json.encode(value)
            if any(match.field in self.names.of_kind(kinds.LABEL) for match in self.names.matches(key)):
                whole.label = value
                whole.label_member = ending

    def _named_in_copy(self, members: list[Member], key: str) -> Iterator[tuple[str, Member]]:
        """Each member with what follows the key in a copy: its own name or its folder's, renamed, and its extension."""
        folders = [member.folder for member in members]
        for member in members:
            stem = member.name.stem
            name = stem[len(key) + 1 :] if stem.startswith(key) else re.split(r"[._-]", stem)[-1]
            if not name and folders.count(member.folder) == 1:
                name = member.folder.replace(".", "_")
            if not name and member.name.extension in self.names.renames:
                name = member.name.extension
            if name:
                name = re.sub(r"[^\w@+=.-]", "_", self.names.renames.get(name.lower(), name)).strip("._-@+=")
            yield (f"{name}.{member.name.ending}" if name else member.name.ending), member

    def _of_split(
        self, notes: Notes, join: Join, samples: dict[str, Sample], where: str, classes: Collection[str] = ()
    ) -> dict[str, Sample]:
        """Splits may also be folders inside a tar or below the classes, or the beginnings of loose files' names."""
        if self.layout.split or self.declares_counts:
            return samples
        if not (groups := splits.in_paths(samples, {*classes, *self.request.classes}, stems=self.is_loose)):
            return samples
        notes.split, chosen = splits.choose(groups, self.source.split, where)
        notes.splits = list(groups)
        for name, keys in groups.items():
            for key in keys:
                if key not in chosen:
                    join.leave(samples[key], "another split", data=name == splits.UNNAMED)
        return {key: sample for key, sample in samples.items() if key in chosen}

    def _write(self, index: Index, samples: Keyed, renamed: dict[int, "_Renamed"]) -> None:
        rows = [[NO_CELL] * len(self.fields) for _ in samples]
        chosen: list[str | None] = [None] * len(self.fields)
        for cells, (key, sample) in zip(rows, samples, strict=True):
            for number, (_, member) in sample.chosen.items():
                cells[number] = self._cell(index, member)
                chosen[number] = chosen[number] or member.called(key)
            for number, pages in sample.pages.items():
                directory = {page: self._cell(index, member) for page, member in pages.items()}
                cells[number] = index.hold(msgspec.msgpack.encode(directory))
                chosen[number] = chosen[number] or next(iter(pages.values())).called(key)
        for number, (name, values) in renamed.items():
            chosen[number] = f"{name} in KEY.json"
            for cells, value in zip(rows, values, strict=True):
                cells[number] = index.hold(*encoded(value))
        index.notes.chosen = chosen
        table = np.array(rows, np.int64).reshape(len(rows), len(self.fields), 2)
        keys = index.hold_keys([key for key, _ in samples])
        sizes = np.zeros(len(samples), np.uint64)
        if not self.is_loose:  # A loose file's cell has the size of its path.
            for descriptors in table[..., 1].T:
                sizes = mixed(sizes, descriptors)
        index.add(np.concatenate([keys[:, None], table], axis=1), index.hashes, sizes)

    def _renamed_keys(self, notes: Notes, samples: Keyed, read: Reader) -> dict[int, "_Renamed"]:
        """The fields for which `modality_name_map` or `segment` names a key of KEY.json."""
        first = next((document for _, sample in samples[:16] if (document := self._document(sample, read))), {})
        notes.json_keys = list(first)[:_MOST_NAMES]
        stored = {name.lower() for name in notes.stored}
        named = dict.fromkeys([*self.names.renames, *map(str.lower, self.source.segment or ())])
        if not (names := [name for name in named if name not in stored]):
            return {}
        rows = [_values_under(self._document(sample, read), names) for _, sample in samples]
        renamed = {}
        for place, name in enumerate(names):
            values = [row[place] for row in rows]
            if all(value is None for value in values):
                continue
            notes.json_keys.append(name)
            for number, _ in self.names.matches(name):
                field = self.names.fields[number]
                if number != self.names.whole and not field.kind.is_file and not field.parts:
                    renamed[number] = _Renamed(name, values)
        return renamed

    def _note_labels(self, notes: Notes, samples: Keyed, number: int, read: Reader) -> None:
        """A label is a member; where no sample has one, a key of KEY.json; and where none has that, a folder."""
        if not any(number in sample.chosen for _, sample in samples):
            for _, sample in samples:
                if member := self._json_with(sample, number, read):
                    sample.chosen[number] = Choice(0, member)
        labelled = [sample for _, sample in samples if number in sample.chosen]
        notes.add_labels((self._label_of(sample, number, read), 1) for sample in labelled)
        if not labelled:
            folders = Counter(key.rpartition("/")[0] for key, _ in samples if "/" in key)
            notes.note_typical(folders)
            notes.folders = sorted({"/".join(folder.split("/")[:_FOLDER_DEPTH]) for folder in folders})

    def _note_objects(self, notes: Notes, samples: Keyed, read: Reader) -> None:
        """Their classes, if those are stored as names."""
        for number in self.names.of_kind(kinds.OBJECTS):
            members = [sample.chosen[number].member for _, sample in samples if number in sample.chosen]
            if have_named_classes(self._value(member, read) for member in members):
                notes.add_labels((name, 1) for member in members for name in class_names_in(self._value(member, read)))

    def _note_texts(self, notes: Notes, samples: Keyed, renamed: Collection[int], read: Reader) -> None:
        for number in self.names.of_kind(kinds.TEXT):
            members = (sample.chosen[number].member for _, sample in samples if number in sample.chosen)
            if number in renamed or any(str(self._value(member, read)).strip() for member in members):
                notes.filled = [*notes.filled, number]

    def _label_of(self, sample: Sample, number: int, read: Reader) -> Any:
        member = sample.chosen[number].member if number in sample.chosen else self._json_with(sample, number, read)
        return None if member is None else self.names.picked(self._value(member, read), number)

    def _json_with(self, sample: Sample, number: int, read: Reader) -> Member | None:
        """A sample's last JSON member that has a key for this field."""
        for member in reversed(sample.members):
            document = self._value(member, read) if member.name.is_json else None
            if isinstance(document, dict) and self.names.columns(document)[number]:
                return member
        return None

    def _document(self, sample: Sample, read: Reader) -> dict[str, Any]:
        """The keys of all its JSON members."""
        documents = [self._value(member, read) for member in sample.members if member.name.is_json]
        return {name: value for document in documents if isinstance(document, dict) for name, value in document.items()}

    def _value(self, member: Member, read: Reader) -> Any:
        """None for what cannot be read. The loader reports such a member when it meets it."""
        with suppress(OSError, ValueError):
            content = read(member)
            if member.name.encoding & GZIPPED:
                content = gunzip(content, self.source.max_member_bytes)
            return as_plain(np.frombuffer(content, np.uint8), member.name.encoding & ~GZIPPED)
        return None


class _Renamed(NamedTuple):
    key: str
    values: list[Any]  # each sample's, or None


def _values_under(document: dict[str, Any], names: list[str]) -> list[Any]:
    in_lower_case = {name.strip().lower(): value for name, value in document.items()}
    return list(map(in_lower_case.get, names))


def _with_shared(key: str, sample: Sample, samples: dict[str, Sample]) -> tuple[str, list[Member]]:
    """The stem of a sample's files, and those. The twin `1.png` of `1.jpg` shares whatever else has that name."""
    first = sample.members[0]
    stem = first.name.stem
    if stem in samples and key == f"{stem}.{first.path.rpartition('.')[2]}":
        return stem, [first, *(member for member in samples[stem].members if not member.is_medium)]
    return key, sample.members
