"""What the formats of episodes share: their index, and how an episode is read from it.

An index row has the key, two cells for each field, the episode's length and any fault. A field's first cell is its
member. For a camera, the second says which of its frames are the episode's.
"""

import io
import json
import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import BadSample, DataError, spelt
from daliload.base.identity import digest
from daliload.base.parallel.properties import cached_property
from daliload.sources import kinds
from daliload.sources.content import npy
from daliload.sources.content.members import Encoding, Members
from daliload.sources.formats.episodes.description import LENGTH, Description, Feature, Form, Runs
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.entries import Arrays
from daliload.sources.indexing.index import NO_CELL, Cell, Index
from daliload.sources.indexing.rows import Rows
from daliload.sources.indexing.whole import Whole
from daliload.sources.layout import Shard
from daliload.sources.request import Request
from daliload.sources.videos.video import FrameFolder, Video, VideoFile, video_of
from daliload.sources.wanted import Unasked

_ALL_COLUMNS = "__columns__"
_LENGTH_CELL = -2  # It holds the length itself, and then 1 if that is known.
_FAULT_CELL = -1
_TOLERANCE = 1e-4  # seconds between a step and its frame, as in LeRobot


class Frames(NamedTuple):
    """A camera whose steps are images within one member."""

    member: Cell | bytes
    places: Array  # int64 [steps, 2]: each one's offset there, and its size
    size: tuple[int, ...]  # height and width, if they are known


class Film(NamedTuple):
    """A camera whose steps are frames of a video."""

    member: Cell
    times: Array  # float64 [steps], in seconds
    size: tuple[int, ...]


class Episode(NamedTuple):
    """As a format finds it."""

    key: str
    length: int | None  # None if not even that is known
    values: dict[str, Array | Runs | Frames | Film | Cell]  # of the features that were asked for
    columns: dict[str, Any]  # what is said of it as a whole
    fault: str = ""


class Copied(NamedTuple):
    """An episode, for `pack`."""

    values: dict[str, Array | Runs | Video]
    columns: dict[str, Any]


class EpisodeRows(Rows):
    dataset: "Episodes"

    def arrays(self, field: str, members: Members) -> Arrays | None:
        """The scan has checked them against their declaration, so no header is read."""
        feature = self.dataset.features_of_fields.get(field)
        if not feature or feature.form != Form.NUMBERS:
            return super().arrays(field, members)
        dtype = np.dtype(feature.dtype)
        lengths = self._cells[:, _LENGTH_CELL, 0]
        starts = members.size - lengths * math.prod(feature.shape) * dtype.itemsize
        return Arrays(members, dtype, feature.shape, starts, lengths)

    def video(self, field: str, row: int, members: Members) -> Video:
        numbers = self._frames_of(field)[row]
        height, width = map(int, numbers[:2])
        size = (height, width) if height else None
        if members.encoding[row] == Encoding.IMAGES:
            places = numbers[2:].astype(np.int64).reshape(-1, 2)
            return FrameFolder(
                range(len(places)), partial(_at_places, members, row, places), self.dataset.request, size
            )
        whole = video_of(members, row, self.dataset.request)
        if not isinstance(whole, VideoFile) or size not in (None, whole.size):
            raise ValueError(
                f"its video has {whole.size[1]}x{whole.size[0]} pixels, and not the declared {width}x{height}"
            )
        return whole.at_times(numbers[2:], _TOLERANCE)

    def faults(self) -> dict[int, BadSample]:
        """One whose length is known is bad only when a feature is read, so that each of its rows is counted."""
        has_a_length = self._cells[:, _LENGTH_CELL, 1]
        unknown = {row: cause for row, cause in self.causes.items() if not has_a_length[row]}
        return {row: self.bad(row, "*", cause) for row, cause in unknown.items()} | super().faults()

    def missing(self, row: int, field: str) -> BadSample:
        return self.bad(row, field, self.causes.get(row, "the episode lacks it"))

    def _slot(self, row: int, field: str) -> int:
        return 0

    @cached_property
    def causes(self) -> dict[int, str]:
        """Why each bad episode is, by its row."""
        cells = self._cells[:, _FAULT_CELL]
        rows = np.flatnonzero(cells.any(axis=1)).tolist()
        causes = self._at(cells).take(rows).read().as_bytes() if rows else []
        return {row: cause.decode() for row, cause in zip(rows, causes, strict=True)}

    def _frames_of(self, field: str) -> list[Array]:
        """For each row: the height, the width, and then the places or the times."""
        if field not in self._frames:
            fields = list(self.dataset.fields)
            second_cells = self._cells[:, 1 + len(fields) :]  # after the key, and each field's first
            stored = self._at(second_cells[:, fields.index(field)]).read().rows()
            self._frames[field] = [content.view(np.float64) for content in stored]
        return self._frames[field]

    @cached_property
    def _frames(self) -> dict[str, list[Array]]:
        return {}


def _at_places(members: Members, row: int, places: Array, numbers: Array) -> Members:
    return members.take(np.full(len(numbers), row)).ranges(places[numbers, 0], places[numbers, 1])


def wants_episodes(request: Request) -> bool:
    return request.reads(kinds.STEPS) or request.reads(kinds.CAMERA) or bool(request.copies and request.copies.any_kind)


class Episodes(Dataset):
    """A format implements `stored_description` and `episodes_in`."""

    rows_class = EpisodeRows
    copied_at_once = 2

    @property
    @abstractmethod
    def stored_description(self) -> Description: ...

    @abstractmethod
    def episodes_in(self, shard: Shard, index: Index, names: list[str]) -> Iterator[Episode]:
        """With the values of these features. Damage to the shard goes into the index's notes."""

    def declaration(self) -> Description:
        """With the names that `modality_name_map` gives."""
        stored = self.stored_description
        return Description(self._renamed(stored.features), stored.fps, self._renamed(stored.statistics))

    @cached_property
    def features_of_fields(self) -> dict[str, Feature]:
        features = self.stored_description.features
        return {field: features[name] for field, name in self._stored_names().items() if name}

    @property
    def cell_count(self) -> int:
        """The last two are the length and the fault."""
        return 2 * len(self.fields) + 2

    def scan(self, shard: Shard, index: Index) -> None:
        features = self._stored_names()
        columns: dict[str, None] = {}
        for episode in self.episodes_in(shard, index, list(dict.fromkeys(filter(None, features.values())))):
            stated = {} if episode.length is None else episode.columns | {LENGTH: episode.length}
            columns |= dict.fromkeys(stated)
            pairs = []
            for field in self.fields:
                if field not in features:
                    pairs.append((self._column_cell(index, field, stated), NO_CELL))
                elif episode.fault or not (name := features[field]):
                    pairs.append((NO_CELL, NO_CELL))
                else:
                    pairs.append(_cells_of(index, episode.values[name]))
            length = NO_CELL if episode.length is None else (episode.length, 1)  # The cell itself holds it.
            fault = index.hold(episode.fault.encode(errors="replace")) if episode.fault else NO_CELL
            key = index.hold_keys([episode.key])[0].tolist()
            cells = [key, *(member for member, _ in pairs), *(frames for _, frames in pairs), length, fault]
            index.add(np.array([cells], np.int64), index.hashes, index.hashes)
        index.notes.stored = list({**self.stored_description.features, **columns, LENGTH: None})
        of_columns = self.names.columns([*columns, LENGTH])
        index.notes.chosen = [
            features.get(field, column) for field, column in zip(self.fields, of_columns, strict=True)
        ]

    def wholes(self, number: int) -> Iterator[Whole]:
        unreadable = [name for name, feature in self.declaration().features.items() if feature.form == Form.UNREADABLE]
        if unreadable:
            leaving = spelt("storage.modality_name_map", dict.fromkeys(unreadable, "unused"))
            raise DataError(
                f"{self.layout.source} has features that cannot be read. To go without them, give {leaving}."
            )
        keys = list(self.keys_of(number))[: self.extent(number)[0]]
        version = self.index_name(number)
        return (Whole(key, place=(row, version)) for row, key in enumerate(keys))

    def completed(self, whole: Whole) -> Whole:
        assert whole.place
        rows = self._with_all_features.rows_of(whole.shard, np.array([whole.place[0]]))
        assert isinstance(rows, EpisodeRows)
        if rows.causes:
            return replace(whole, fault=rows.causes[0])
        values: dict[str, Any] = {}
        for name, feature in self.declaration().features.items():
            members = rows.members(name)
            if feature.form == Form.CAMERA:
                values[name] = rows.video(name, 0, members)
            elif feature.form == Form.TEXT:
                values[name] = json.loads(members.read().as_bytes()[0])
            else:
                values[name] = npy.read_array(members.read().values)
        columns = json.loads(rows.members(_ALL_COLUMNS).read().as_bytes()[0])
        values.setdefault("episode_index", np.full(columns.pop(LENGTH), whole.number))  # as a loader numbers them
        return replace(whole, episode=Copied(values, columns))

    @cached_property
    def _with_all_features(self) -> "Episodes":
        fields = {name: Unasked((name.lower(),), kind=kinds.STEPS) for name in self.declaration().features}
        return self.reopened(self.request.through(fields | {_ALL_COLUMNS: Unasked((_ALL_COLUMNS,))}))

    @cached_property
    def _reading(self) -> str:
        return digest(super()._reading, self.stored_description.features, self._declared_version())

    def _declared_version(self) -> str:
        """Of what else the scan takes from files beside the shards."""
        return ""

    def _renamed(self, by_name: dict[str, Any]) -> dict[str, Any]:
        renames = {old.lower(): new for old, new in (self.source.modality_name_map or {}).items()}
        kept = {name: value for name, value in by_name.items() if name.lower() not in renames}
        renamed = {renames[name.lower()]: value for name, value in by_name.items() if name.lower() in renames}
        return {name: value for name, value in (kept | renamed).items() if name != "unused"}

    def _stored_names(self) -> dict[str, str | None]:
        """For each field that has a value for every step. The others read an episode's columns."""
        stored_names = self._renamed({name: name for name in self.stored_description.features})
        by_lower_case = {name.lower(): stored for name, stored in stored_names.items()}
        features = {}
        for name, field in self.fields.items():
            if field.kind in (kinds.STEPS, kinds.CAMERA):
                spelt_alike = stored_names.get(name) if name.lower() in field.names else None
                features[name] = spelt_alike or next(filter(None, map(by_lower_case.get, field.names)), None)
        return features

    def _column_cell(self, index: Index, field: str, stated: dict[str, Any]) -> Cell:
        column = self.names.columns(stated)[list(self.fields).index(field)]
        if field != _ALL_COLUMNS and column is None:
            return NO_CELL
        value = stated if column is None else stated[column]
        if type(value) is int:
            return index.hold(np.int64(value).tobytes(), Encoding.INT64)
        return index.hold(json.dumps(value, default=str).encode(), Encoding.JSON)


def _cells_of(index: Index, value: Array | Runs | Frames | Film | Cell) -> tuple[Cell, Cell]:
    if isinstance(value, Frames | Film):
        numbers = np.append(value.size or (0, 0), value.places if isinstance(value, Frames) else value.times)
        member = index.hold(value.member, Encoding.IMAGES) if isinstance(value.member, bytes) else value.member
        return member, index.hold(numbers.astype(np.float64).tobytes())
    if isinstance(value, tuple):
        return value, NO_CELL
    if isinstance(value, list):
        return index.hold(json.dumps(value).encode(), Encoding.JSON), NO_CELL
    np.save(stored := io.BytesIO(), np.ascontiguousarray(value))
    return index.hold(stored.getvalue(), Encoding.NPY), NO_CELL


def check_length(name: str, found: int, length: int) -> None:
    if found != length:
        raise ValueError(f"its feature {name!r} has {found} steps, and the episode has {length}")


def as_declared(name: str, values: Array, feature: Feature) -> Array:
    """Floats may be rounded to the declared precision. No other value may change."""
    with np.errstate(invalid="ignore"):
        converted = values.astype(feature.dtype, copy=False)
    if converted.dtype.kind != "f" and (converted != values).any():
        raise ValueError(f"its feature {name!r} is not {feature}, as it is declared to be")
    return converted
