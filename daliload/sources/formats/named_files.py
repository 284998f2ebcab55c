"""What tars and folders share: their samples are files, which are grouped by name."""

import os
from abc import abstractmethod
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from daliload.base.errors import DataError, listed
from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.content.values import as_json, as_text, gunzip, is_numeric
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import NO_CELL, Cell, Index
from daliload.sources.formats.join import Join, Member, Sample
from daliload.sources.locating import splits

Keyed = list[tuple[str, Sample]]
_PROBES = 16
_FOLDER_DEPTH = 4
_LONGEST_NAME = 1000  # bytes


class NamedFiles(Dataset):
    loose = False

    @abstractmethod
    def _cell(self, index: Index, member: Member) -> Cell:
        """Where a member is stored."""

    @abstractmethod
    def _stored(self, member: Member) -> bytes:
        """A member's bytes. Raises OSError or ValueError if it has none."""

    def _of_split(self, index: Index, join: Join, samples: dict[str, Sample], where: str) -> dict[str, Sample]:
        """Splits may also be folders inside a tar or below the classes, or the beginnings of loose files' names."""
        asked = self.source.split
        if self.found.split:
            return samples
        classes = list(self.source.classes or ())
        if self.loose and splits.is_plain_split(os.path.basename(where)):
            classes += self.top_folders() or ()
        groups = splits.splits_in_keys(samples, classes, stems=self.loose)
        if not groups:
            if self.loose and asked and not asked.endswith("?") and asked != splits.ALL:
                names = listed(sorted({key.partition("/")[0] for key in samples}), 10)
                raise DataError(f"{where} has no split {asked!r}, only {names}. Name one of its folders, or no split.")
            return samples
        index.notes.split, keys = splits.choose(groups, self.source.split, where)
        chosen = set(keys)
        for name, own in groups.items():
            if own[0] not in chosen:
                index.notes.other_splits.append(name)
                for key in own:
                    join.leave(samples[key], "another split", data=name == splits.UNNAMED)
        return {key: sample for key, sample in samples.items() if key in chosen}

    def _write(self, index: Index, samples: Keyed, joins: list[Join]) -> None:
        cells = [[NO_CELL] * len(self.fields) for _ in samples]
        for row, (_, sample) in zip(cells, samples, strict=True):
            for number, (_, member) in sample.found.items():
                row[number] = self._cell(index, member)
            for number, pages in sample.pages.items():
                directory = {page: self._cell(index, member) for page, member in pages.items()}
                row[number] = index.hold(msgspec.msgpack.encode(directory))
        for number in self.names.with_role("label"):
            for place, value in self._labels(index, samples, number).items():
                cells[place][number] = index.hold(msgspec.json.encode(value), Encoding.JSON)
        index.notes.files = sum(joins[0].account_for(key, sample) for key, sample in samples)
        for join in joins:
            index.left_out.merge(join.left_out)
            index.notes.warnings += join.warnings
            index.notes.stored += [name for name, _ in join.stored.most_common(60) if name not in index.notes.stored]
        table = np.array(cells, np.int64).reshape(len(cells), len(self.fields), 2)
        index.add([key for key, _ in samples], table)

    def _labels(self, index: Index, samples: Keyed, number: int) -> dict[int, Any]:
        """Note the names of the classes, if labels are names or folders. Returns the labels found in KEY.json."""
        notes, own = index.notes, [sample.found[number][1] for _, sample in samples if number in sample.found]
        notes.labelled = len(own)
        if 2 * len(own) > len(samples):
            if _are_names([self._value(member) for member in own[:: max(1, len(own) // _PROBES)]]):
                notes.label_names = _distinct(map(self._value, own))
            return {}
        folders = ["/".join(key.split("/")[:-1][:_FOLDER_DEPTH]) for key, _ in samples]
        notes.folders = sorted(set(folders) - {""})
        probes = [self._in_json(sample, number) for _, sample in samples[:: max(1, len(samples) // _PROBES)]]
        if 2 * sum(probe is not None for probe in probes) <= len(probes):
            return {}
        found = {row: self._in_json(sample, number) for row, (_, sample) in enumerate(samples)}
        values = {}
        pairs = defaultdict(set)
        for row, entry in found.items():
            if entry and number not in samples[row][1].found:
                values[row] = entry[0]
                pairs[folders[row].partition("/")[0]].add(entry[0])
        if self.loose and 1 < len(pairs) == len(set(values.values())) == sum(map(len, pairs.values())):
            return {}  # They say what the class folders say.
        for row in values:
            samples[row][1].found[number] = (0, found[row][1])
        notes.labelled, notes.folders = len(own) + len(values), []
        notes.label_names = _distinct(values.values()) if _are_names(list(values.values())) else []
        return values

    def _content(self, member: Member) -> bytes:
        content = self._stored(member)
        return gunzip(content, self.source.max_member_bytes) if member.name.encoding & GZIPPED else content

    def _value(self, member: Member) -> Any:
        """None for what is no short text. The loader reports such a label when it meets it."""
        with suppress(OSError, ValueError):
            content, encoding = self._content(member), member.name.encoding & ~GZIPPED
            if len(content) <= _LONGEST_NAME and encoding != Encoding.NPY:
                return as_json(content) if encoding == Encoding.JSON else as_text(content)
        return None

    def _in_json(self, sample: Sample, number: int) -> Any:
        """A field's value among the keys of a sample's JSON, and that member; or None."""
        for member in (member for member in sample.members if member.name.encoding & ~GZIPPED == Encoding.JSON):
            with suppress(OSError, ValueError):
                document = as_json(self._content(member))
                key = self.names.columns(list(document))[number] if isinstance(document, dict) else None
                if key is not None and isinstance(document[key], str | int | float):
                    return document[key], member
        return None


def _are_names(values: list[Any]) -> bool:
    return 2 * sum(isinstance(value, str) and not is_numeric(value) for value in values) > len(values)


def _distinct(values: Any) -> list[str]:
    return sorted({str(value).strip() for value in values if isinstance(value, str | int)} - {""})
