"""What tars and folders share: their samples are files, which are grouped by name."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.content.sums import mixed
from daliload.sources.content.values import as_plain, gunzip
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import NO_CELL, Cell, Index
from daliload.sources.formats.join import Join
from daliload.sources.locating import splits
from daliload.sources.locating.naming import Member, Sample

Keyed = list[tuple[str, Sample]]
Reader = Callable[[Member], bytes]  # It may raise OSError or ValueError.
_FOLDER_DEPTH = 4


class NamedFiles(Dataset):
    @abstractmethod
    def _cell(self, index: Index, member: Member) -> Cell:
        """Where a member is stored."""

    def _of_split(
        self, index: Index, join: Join, samples: dict[str, Sample], where: str, classes: Collection[str] = ()
    ) -> dict[str, Sample]:
        """Splits may also be folders inside a tar or below the classes, or the beginnings of loose files' names."""
        classes, loose = {*classes, *self.request.classes}, self.layout.format == "folders"
        if self.layout.split or self.declares_counts or not (groups := splits.in_paths(samples, classes, stems=loose)):
            return samples
        index.notes.split, chosen = splits.choose(groups, self.source.split, where)
        index.notes.splits = list(groups)
        for name, keys in groups.items():
            for key in (key for key in keys if key not in chosen):
                join.leave(samples[key], "another split", data=name == splits.UNNAMED)
        return {key: sample for key, sample in samples.items() if key in chosen}

    def _write(self, index: Index, samples: Keyed, joins: list[Join], read: Reader) -> None:
        for number in self.names.with_role("label"):
            self._note_labels(index, samples, number, read)
        cells = [[NO_CELL] * len(self.fields) for _ in samples]
        index.notes.chosen = chosen = list[str | None]([None] * len(self.fields))
        for row, (key, sample) in zip(cells, samples, strict=True):
            for number, (_, member) in sample.found.items():
                row[number], chosen[number] = self._cell(index, member), chosen[number] or member.called(key)
            for number, pages in sample.pages.items():
                directory = {page: self._cell(index, member) for page, member in pages.items()}
                row[number] = index.hold(msgspec.msgpack.encode(directory))
                chosen[number] = chosen[number] or next(iter(pages.values())).called(key)
        index.notes.files = sum(joins[0].account_for(sample) for _, sample in samples)
        for join in joins:
            index.left_out.merge(join.left_out)
            index.notes.stored += [name for name, _ in join.stored.most_common(60) if name not in index.notes.stored]
        table = np.array(cells, np.int64).reshape(len(cells), len(self.fields), 2)
        keys, sizes = index.hold_keys([key for key, _ in samples]), np.zeros(len(samples), np.uint64)
        for column in table[..., 1].T if self.layout.format == "webdataset" else ():
            sizes = mixed(sizes, column)
        index.add(np.concatenate([keys[:, None], table], axis=1), index.hashes, sizes)

    def _note_labels(self, index: Index, samples: Keyed, number: int, read: Reader) -> None:
        """A label is a member; where no sample has one, a key of KEY.json; and where none has that, a folder."""
        own = [sample.found[number][1] for _, sample in samples if number in sample.found]
        values = [self._value(member, read) for member in own]
        for _, sample in () if own else samples:
            for member in (member for member in sample.members if member.name.encoding & ~GZIPPED == Encoding.JSON):
                if isinstance(document := self._value(member, read), dict) and self.names.columns(document)[number]:
                    sample.found[number] = 0, member
                    values.append(self.names.picked(document, number))
        index.notes.add_labels((self.names.picked(value, number), 1) for value in values)
        if not values:
            index.notes.folders = sorted({"/".join(key.split("/")[:-1][:_FOLDER_DEPTH]) for key, _ in samples} - {""})

    def _value(self, member: Member, read: Reader) -> Any:
        """None for what cannot be read. The loader reports such a label when it meets it."""
        with suppress(OSError, ValueError):
            content, encoding = read(member), member.name.encoding
            content = gunzip(content, self.source.max_member_bytes) if encoding & GZIPPED else content
            return as_plain(np.frombuffer(content, np.uint8), encoding & ~GZIPPED)
        return None
