"""Data sets in Python: Hugging Face's, and anything with `__len__` and `__getitem__`."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import fold_each, key_of
from daliload.base.errors import BadSample, DataError, listed
from daliload.base.generators import Generators
from daliload.base.identity import digest, identity
from daliload.base.parallel.properties import cached_property
from daliload.sources import kinds
from daliload.sources.content.annotations import class_names_in, have_named_classes
from daliload.sources.content.decoded import Decoded
from daliload.sources.content.members import Encoding, Files, Members
from daliload.sources.content.python_values import as_decoded, as_encoded_image, as_pages, as_value, first_filled, plain
from daliload.sources.content.sums import Sums
from daliload.sources.formats.image_folders import by_paths
from daliload.sources.formats.item_marks import hashes_of
from daliload.sources.formats.tables import DerivedTables
from daliload.sources.indexing.copying import refuse_paths
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Index, Notes
from daliload.sources.indexing.rows import Rows
from daliload.sources.indexing.whole import FIRST, SECOND, Whole
from daliload.sources.indexing.whole_rows import WholeRows
from daliload.sources.kinds import KEY_COLUMN, Kind
from daliload.sources.labels import label_text
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating import splits
from daliload.sources.locating.tree import Tree
from daliload.sources.pairing.members import split_name
from daliload.sources.paths import find_file
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.tables.arrow import arrow_pieces, rows_a_piece, schema_classes
from daliload.sources.tables.pieces import Piece, Reading

_PROBES = 32
_MOST_MARKED = 100_000  # items of a list
_HUB_NAME = "dataset.parquet"  # Saved states and the keys of a data set's rows have this name.


class HubDataset(DerivedTables):
    """A `datasets.Dataset`, with its selection and order applied; or splits of a `DatasetDict`."""

    name = "datasets"
    description = "a Hugging Face data set"
    settings = ("image_root",)
    has_paths = False

    @classmethod
    def recognise(cls, tree: Tree) -> Layout | None:
        source = tree.request.source
        library = sys.modules.get("datasets")
        if not library or not isinstance(source.path, library.Dataset | library.DatasetDict):
            return None
        chosen = [source.path]
        split = None
        others: dict[str, tuple[str, ...]] = {}
        if isinstance(source.path, library.DatasetDict):
            split, names = splits.choose({str(name): [name] for name in source.path}, source.split, "The DatasetDict")
            chosen = [dataset for name, dataset in source.path.items() if name in names]
            others = dict.fromkeys(map(str, source.path), ())
        shards = tuple(Shard((File(_HUB_NAME, None, dataset._fingerprint),)) for dataset in chosen)
        is_transformed = any(dataset.format["type"] == "custom" for dataset in chosen)  # Only its items show it then.
        return Layout(type(source.path).__name__, Objects if is_transformed else cls, split, others, shards=shards)

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        dataset = _hub_split(self.source.path, shard).with_format("arrow")
        rows = rows_a_piece(dataset.data.num_rows, dataset.data.nbytes)
        return arrow_pieces(dataset.features.arrow_schema, dataset.iter(rows), reading)

    def _stored_classes(self) -> dict[str, list[str]]:
        return schema_classes(_hub_split(self.source.path, self.shards[0]).features.arrow_schema)


def _hub_split(given: Any, shard: Shard) -> Any:
    datasets = given.values() if isinstance(given, dict) else [given]
    return next(dataset for dataset in datasets if dataset._fingerprint == shard.files[0].version)


class ObjectRows(Rows):
    dataset: "Objects"

    def __init__(self, dataset: "Objects", shards: Array, rows: Array) -> None:
        self.dataset = dataset
        self._shards = shards
        self._rows = rows
        self._lost = {}
        self.named_files = {}
        self._draw_keys: Callable[[], Array] = partial(fold_each, key_of("scan"), rows.astype(np.int64))

    def draw_from(self, keys: Callable[[], Array]) -> None:
        self._draw_keys = keys

    @cached_property
    def _fetched(self) -> list[dict[str, Any] | str]:
        """Each item, or why it cannot be had."""
        generators = self.dataset.generators
        with generators.borrowed():
            return generators.each(self._fetch, self._rows.tolist(), self._draw_keys().tolist())

    def _fetch(self, number: int) -> dict[str, Any] | str:
        try:
            return self.dataset.with_whole_row(self.dataset.item(number))
        except Exception as error:  # the user's own code
            return f"__getitem__ raised {type(error).__name__}: {error}"

    @cached_property
    def _items(self) -> list[dict[str, Any]]:
        return [{} if isinstance(item, str) else item for item in self._fetched]

    @cached_property
    def keys(self) -> list[str]:
        own = (item.get(self.dataset.names.key_column(list(item)) or KEY_COLUMN) for item in self._items)
        return [str(number if key is None else key) for key, number in zip(own, self._rows.tolist(), strict=True)]

    def faults(self) -> dict[int, BadSample]:
        return {row: self.bad(row, "*", cause) for row, cause in enumerate(self._fetched) if isinstance(cause, str)}

    def missing(self, row: int, field: str) -> BadSample:
        return self.bad(row, field, self._lost.get((row, field), "the field is missing"))

    def pages(self, field: str) -> list[list[str]]:
        return [list(as_pages(self.dataset.value(item, field))) for item in self._items]

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        values = [self.dataset.value(item, field) for item in self._items]
        if pages is not None:
            values = [as_pages(value).get(page) for value, page in zip(values, pages, strict=True)]
        elif self.dataset.fields[field].parts:
            values = [b"" if as_pages(value) else None for value in values]
        return self._held(field, list(enumerate(values)))

    def all_pages(self, field: str) -> tuple[Members, Array]:
        pages = [as_pages(self.dataset.value(item, field)).values() for item in self._items]
        values = [(row, value) for row, own in enumerate(pages) for value in own]
        return self._held(field, values), np.cumsum([0, *map(len, pages)])

    def _held(self, field: str, values: list[tuple[int, Any]]) -> Members:
        """Each value comes with its row."""
        kind = self.dataset.request.kinds[field]
        stored = []
        for row, value in values:
            try:
                stored.append(self._stored_as(value, kind))
            except (ValueError, TypeError, OSError) as error:
                stored.append(_Stored(encoding=Encoding.MISSING))
                self._lost[row, field] = str(error)
        held = Members.in_memory(Ragged.of_bytes([member.content for member in stored]))
        in_file = np.array([bool(member.path) for member in stored], bool)
        return Members(
            Files([member.path for member in stored if member.path]),
            np.where(in_file, in_file.cumsum() - 1, -1),
            np.where(in_file, 0, held.offset),
            np.where(in_file, np.array([member.size for member in stored], np.int64), held.size),
            np.array([member.encoding for member in stored], np.int64),
            held.data,
            {place: member.pixels for place, member in enumerate(stored) if member.pixels is not None},
        )

    def _stored_as(self, value: Any, kind: Kind) -> "_Stored":
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
            value = value["bytes"] or value["path"]
        if isinstance(value, os.PathLike) or (kind.is_file and isinstance(value, str)):
            name = split_name(os.fspath(value))
            path, size = find_file(self.dataset.root(0), os.fspath(value), kind)
            return _Stored(encoding=name.encoding if name else Encoding.RAW, path=path, size=size)
        if not kind.is_visual and not isinstance(value, Image.Image):
            return _Stored(*as_value(value))
        if (pixels := as_decoded(value)) is not None:
            return _Stored(pixels=pixels)
        return _Stored(*as_encoded_image(value))

    def _slot(self, row: int, field: str) -> int:
        return 0


class _Stored(NamedTuple):
    """A value as a member: bytes, a file, or pixels."""

    content: bytes = b""
    encoding: int = Encoding.RAW
    path: str = ""
    size: int = 0  # of that file
    pixels: Decoded | None = None


class Objects(Dataset):
    """Its items are fetched where they are planned."""

    name = "objects"
    description = "a Python data set"
    settings = ("image_root",)
    is_versioned = False
    has_named_shards = False
    classes_by_split = False
    rows_class = ObjectRows

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        if len(layout.shards) > 1:
            raise DataError("The splits of a DatasetDict with a transform cannot be merged. Concatenate them first.")
        self._items = _items_of(request.source.path, layout.shards[0])
        self._columns: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._notes: Notes | None = None
        self.generators = Generators([self._items])

    @classmethod
    def recognise(cls, tree: Tree) -> Layout | None:
        source = tree.request.source
        name = type(source.path).__name__
        return Layout(name, cls, shards=(Shard((File(name, None, ""),)),)) if source.is_object else None

    def root(self, number: int) -> str:
        return os.path.abspath(os.path.expanduser(self.source.image_root or "."))

    def numbers_its_rows(self, number: int) -> bool:
        return not self.names.key_column(self.notes(number).stored)

    def item(self, number: int) -> dict[str, Any]:
        item = self._items[number]
        is_tuple = isinstance(item, tuple | list)
        return self._named(item, self.request.tuple_names if is_tuple else [self.request.lead.names[0]])

    def _named(self, item: Any, names: Sequence[str]) -> dict[str, Any]:
        """`names` are those of a tuple's values. Anything else but a dict is an image."""
        if isinstance(item, Mapping):
            return {str(name): value for name, value in item.items()}
        if hasattr(item, "_asdict"):
            return dict(item._asdict())
        values = item if isinstance(item, tuple | list) else [item]
        reads_only_images = all(field.kind.leads or field.kind == kinds.KEY for field in self.request.header.fields)
        if len(values) > max(len(names), 2) and not reads_only_images:
            raise ValueError(
                f"it is a tuple of {len(values)} values, and nothing says which are the recipe's ({listed(names)}); "
                "return a pair, or a dict with those keys"
            )
        return dict(zip(names, values, strict=False))

    def wholes(self, number: int) -> Iterator[Whole]:
        return (Whole(str(row)) for row in range(len(self._items)))

    def completed(self, whole: Whole) -> Whole:
        number = int(whole.key)
        with self.generators.borrowed():
            self.generators.seed(int(fold_each(key_of("scan"), np.array([number]))[0]))
            item = self._items[number]
        is_pair = isinstance(item, tuple | list) and not hasattr(item, "_asdict")
        if is_pair and len(item) > 2:
            raise ValueError(f"it is a tuple of {len(item)} values; return a pair, or a dict that names them")
        row = self._named(item, [FIRST, SECOND] if is_pair else [self.request.lead.names[0]])
        chosen = self.names.columns(row)
        if is_pair:  # What its values are depends on the recipe that will read them.
            chosen = [FIRST if field.kind.leads else SECOND for field in self.names.fields]
        rows = WholeRows(self.request, self.label(0), chosen, lambda _: self.root(0))
        (completed,) = rows.of(Piece(1, list(row), {name: [value] for name, value in row.items()}))
        stored_key = row.get(KEY_COLUMN)
        key = whole.key if stored_key is None else str(stored_key)
        return replace(completed, key=key, shard=whole.shard, number=whole.number)

    def with_whole_row(self, item: dict[str, Any]) -> dict[str, Any]:
        """With a field that is made from all of it: an item of just that, its images and its key."""
        if self.names.whole is None:
            return item
        whole, images = (list(self.fields)[number] for number in (self.names.whole, self.names.lists[0]))
        record, found = self.names.of_row(item, self.value(item, images))
        key = item.get(self.names.key_column(list(item)) or KEY_COLUMN)
        return {KEY_COLUMN: key, self.fields[whole].names[0]: record, self.fields[images].names[0]: found}

    def value(self, item: dict[str, Any], field: str) -> Any:
        if (names := tuple(item)) not in self._columns:
            self._columns[names] = {own: self.names.alternatives(list(names), n) for n, own in enumerate(self.fields)}
        values = [item[name] for name in self._columns[names][field]]
        return values[0] if len(values) == 1 else first_filled(map(plain, values))

    def lasting_name(self) -> str:
        """Its source is only the name of its class, so its first item's paths and bytes go into it."""
        with self.generators.borrowed():
            self.generators.seed(0)
            first = next(self._readable(range(min(len(self._items), _PROBES))), {})
        stored = [value for value in first.values() if isinstance(value, str | bytes | os.PathLike)]
        return digest(super().lasting_name(), identity(stored))

    def value_sums(self, notes: Notes) -> Sums:
        """A list's items are at hand. Any other data set's may be costly, so only those count that were probed."""
        if not isinstance(self._items, list | tuple):
            return notes.values
        numbers = range(0, len(self._items), len(self._items) // _MOST_MARKED + 1)
        return Sums.of(self._hashes(list(self._readable(numbers)), are_stored=True))

    def _hashes(self, items: list[dict[str, Any]], *, are_stored: bool) -> Array:
        """Of what the recipe reads of each."""
        is_path = {field: kind.is_file for field, kind in self.request.kinds.items()}
        columns = [([self.value(item, field) for item in items], is_path[field]) for field in self.fields]
        if self.names.whole is not None:  # That field is made from all of an item.
            columns.append((list(items), False))
        return hashes_of(columns, len(items), are_stored=are_stored)

    def scan(self, shard: Shard, index: Index) -> None:
        """Nothing is cached of an object, which has no version."""

    def _stored_notes(self, number: int, *, verify: bool) -> Notes:
        if self._notes is None:
            with self.generators.borrowed():
                self.generators.seed(0)
                self._notes = self._probe()
        return self._notes

    def _probe(self) -> Notes:
        """Looks at a few items; or at all, where those show a split, or classes that have yet to be listed."""
        count = len(self._items)
        items = list(self._readable(range(0, count, count // _PROBES + 1)))
        if count and not items:
            try:
                self.item(0)
            except Exception as error:  # the user's own code
                raise DataError(f"No item of {self.label(0)} can be had: {type(error).__name__}: {error}") from error
        notes = Notes(count, files=0, filled=self.names.of_kind(kinds.TEXT))
        notes.stored = list(dict.fromkeys(name for item in items for name in item))
        notes.chosen = self.names.with_whole(self.names.columns(notes.stored))
        notes.classes = self._own_classes()
        if key := self.names.key_column(notes.stored):
            notes.keys = Sums.of(np.array([key_of(item.get(key)) for item in items]))
        notes.values = Sums.of(self._hashes(items, are_stored=False))
        for name, field, column in zip(self.fields, self.names.fields, notes.chosen, strict=True):
            refuse_paths(self.label(0), name, field, [item.get(column or "") for item in items])
        has_names = have_named_classes(item.get(self._column_of(kinds.OBJECTS, notes)) for item in items)
        self._note_values(notes, items, has_names=has_names)
        if self._needs_every_item(notes):
            numbers = tqdm(range(count), "Listing the classes", leave=False, delay=1, disable=None)
            self._note_values(notes, self._readable(numbers), has_names=has_names)
        return notes

    def _own_classes(self) -> list[str]:
        """Its attribute `classes`. In torchvision those are of whole images, and not of a label map's pixels."""
        given = self.source.path
        classes = getattr(given, "classes", None)
        if not isinstance(classes, list | tuple) or getattr(given, "target_transform", None):
            return []
        if self.request.reads(kinds.LABEL_MAP) and type(given).__module__.startswith("torchvision."):
            return []
        return list(map(str, classes))

    def _needs_every_item(self, notes: Notes) -> bool:
        has_names = bool(notes.label_names or self.request.labelling.several)
        has_classes = bool(self.request.classes or notes.classes)
        is_cheap = bool(self._column_of(kinds.LABEL, notes)) and isinstance(self._items, list | tuple)
        return bool(self.names.split_column(notes.stored)) or (has_names and not has_classes) or is_cheap

    def _note_values(self, notes: Notes, items: Iterable[dict[str, Any]], *, has_names: bool) -> None:
        """Their labels; the classes of their objects, if those have names; and their splits."""
        label = self._column_of(kinds.LABEL, notes)
        objects = self._column_of(kinds.OBJECTS, notes)
        split = self.names.split_column(notes.stored) or ""
        labels: Counter[str] = Counter()
        values = set()
        for item in items:
            if objects:
                labels.update(class_names_in(item.get(objects)) if has_names else ())
            elif not (self.request.copies and _is_no_label(item.get(label))):
                labels[label_text(_as_label(item.get(label)))] += 1
            values.add(item.get(split))
        notes.add_labels(labels.items())
        notes.split_values = sorted(str(value) for value in values if value not in (None, ""))

    def _column_of(self, kind: Kind, notes: Notes) -> str:
        return next((notes.chosen[number] for number in self.names.of_kind(kind)), None) or ""

    def _readable(self, numbers: Iterable[int]) -> Iterator[dict[str, Any]]:
        for number in numbers:
            try:
                item = self.item(number)
            except Exception:  # The loader reports that item when it meets it.
                continue
            yield item


def _items_of(given: Any, shard: Shard) -> Any:
    if shard.files[0].version:
        return _hub_split(given, shard)
    if (paths := by_paths(given)) is not None:
        return paths
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(given, pandas.DataFrame):  # whose own items are its columns
        return given.astype(object).where(given.notna(), None).to_dict("records")
    return given


def _is_no_label(value: Any) -> bool:
    """For a copy, to which the second of a pair may be anything."""
    return isinstance(value, Mapping | Image.Image) or getattr(value, "ndim", 0) > 1


def _as_label(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
