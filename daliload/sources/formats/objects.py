"""A user's own data set: anything with `__len__` and `__getitem__`. Its items are fetched where they are planned."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import fold_each, key_of
from daliload.base.errors import BadSample, DataError, listed
from daliload.base.generators import Generators
from daliload.base.identity import digest, identity
from daliload.sources.content.members import Encoding, Files, Members, find_file
from daliload.sources.content.python_values import as_decoded, as_encoded_image, as_pages, as_value, first_filled, plain
from daliload.sources.content.sums import Sums
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Index, Notes
from daliload.sources.formats.rows import Rows
from daliload.sources.formats.tables import hub_split
from daliload.sources.image_folders import by_paths
from daliload.sources.labels import label_text
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.naming import split_name
from daliload.sources.request import Request
from daliload.sources.wanted import KEY

_PROBES = 32


class ObjectRows(Rows):
    dataset: "Objects"

    def __init__(self, dataset: "Objects", shards: Array, rows: Array) -> None:
        self.dataset, self._shards, self._rows, self._lost = dataset, shards, rows, {}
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
        own = (item.get(self.dataset.names.key_column(list(item)) or KEY) for item in self._items)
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
        paths: list[str] = []
        image, stored = field in self.dataset.request.images, []
        decoded = {}
        file, sizes = np.full(len(values), -1), np.zeros(len(values), np.int64)
        for place, (row, value) in enumerate(values):
            if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
                value = value["bytes"] or value["path"]
            try:
                if isinstance(value, os.PathLike) or (image and isinstance(value, str)):
                    path, sizes[place] = find_file(
                        self.dataset.root(0), name := os.fspath(value), videos=field in self.dataset.request.videos
                    )
                    file[place] = len(paths)
                    paths.append(path)
                    stored.append((b"", own.encoding if (own := split_name(name)) else Encoding.RAW))
                elif not image and not isinstance(value, Image.Image):
                    stored.append(as_value(value))
                elif (pixels := as_decoded(value)) is not None:
                    decoded[place] = pixels
                    stored.append((b"", Encoding.RAW))
                else:
                    stored.append(as_encoded_image(value))
            except (ValueError, TypeError, OSError) as error:
                stored.append((b"", Encoding.MISSING))
                self._lost[row, field] = str(error)
        held = Members.in_memory(Ragged.of_bytes([content for content, _ in stored]))
        offset, size = np.where(file < 0, held.offset, 0), np.where(file < 0, held.size, sizes)
        encoding = np.array([encoding for _, encoding in stored], np.int64)
        return Members(Files(paths), file, offset, size, encoding, held.data, decoded)

    def _slot(self, row: int, field: str) -> int:
        return 0


class Objects(Dataset):
    is_versioned = False
    rows_class = ObjectRows

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        self._items = given = request.source.path
        if len(layout.shards) > 1:
            raise DataError("The splits of a DatasetDict with a transform cannot be merged. Concatenate them first.")
        if layout.shards[0].files[0].version:
            self._items = hub_split(given, layout.shards[0])
        elif (paths := by_paths(given)) is not None:
            self._items = paths
        elif (pandas := sys.modules.get("pandas")) and isinstance(given, pandas.DataFrame):  # whose items are columns
            self._items = given.astype(object).where(given.notna(), None).to_dict("records")
        self._columns: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._notes: Notes | None = None
        self.generators = Generators([self._items])
        self._main = "video" if request.needs_video else "image"

    def root(self, number: int) -> str:
        return os.path.abspath(os.path.expanduser(self.source.image_root or "."))

    def item(self, number: int) -> dict[str, Any]:
        """A pair is an image and its label or caption, and anything else but a dict is an image."""
        item = self._items[number]
        if isinstance(item, Mapping):
            return {str(name): value for name, value in item.items()}
        if not isinstance(item, tuple | list):
            return {self._main: item}
        if hasattr(item, "_fields"):
            return item._asdict()  # type: ignore[union-attr]
        others = [field.spellings[0] for field in self.fields.values() if field.role not in ("image", "key")]
        names = others or ["text", "label"]
        if self.names.with_role("image"):
            names = [self._main, *(others or ["label"])]
        is_image_alone = not others and self.names.with_role("image")
        if len(item) > max(len(names), 2) and not is_image_alone:
            raise ValueError(
                f"it is a tuple of {len(item)} values, and nothing says which are the recipe's ({listed(names)}); "
                "return a pair, or a dict with those keys"
            )
        return dict(zip(names, item, strict=False))

    def with_whole_row(self, item: dict[str, Any]) -> dict[str, Any]:
        """With a field that is made from all of it: an item of just that, its images and its key."""
        if self.names.whole is None:
            return item
        whole, images = (list(self.fields)[number] for number in (self.names.whole, self.names.lists[0]))
        record, found = self.names.of_row(item, self.value(item, images))
        key = item.get(self.names.key_column(list(item)) or KEY)
        return {KEY: key, self.fields[whole].names[0]: record, self.fields[images].names[0]: found}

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

    def scan(self, shard: Shard, index: Index) -> None:
        """Nothing is cached of an object, which has no version."""

    def _stored_notes(self, number: int, *, verify: bool) -> Notes:
        if self._notes is None:
            with self.generators.borrowed():
                self.generators.seed(0)
                self._notes = self._probe()
        return self._notes

    def _probe(self) -> Notes:
        """Looks at a few items; or at all, where those show labels that are no plain numbers, or a split."""
        count, notes = len(self._items), Notes(len(self._items), files=0)
        items = list(self._readable(range(0, count, count // _PROBES + 1)))
        if count and not items:
            try:
                self.item(0)
            except Exception as error:  # the user's own code
                raise DataError(f"No item of {self.label(0)} can be had: {type(error).__name__}: {error}") from error
        notes.stored = list(dict.fromkeys(name for item in items for name in item))
        notes.chosen = self.names.with_whole(self.names.columns(notes.stored))
        split = self.names.split_column(notes.stored)
        if key := self.names.key_column(notes.stored):
            notes.keys = Sums.of(np.array([key_of(item.get(key)) for item in items]))
        classes = getattr(self.source.path, "classes", None)
        if isinstance(classes, list | tuple) and not getattr(self.source.path, "target_transform", None):
            notes.classes = list(map(str, classes))
        label = next((notes.chosen[number] for number in self.names.with_role("label")), None) or ""
        notes.add_labels((_as_label(item.get(label)), 1) for item in items)
        unknown = (notes.label_names or self.request.labelling.several) and not (self.request.classes or notes.classes)
        if split or unknown or (label and isinstance(self._items, list | tuple)):
            everything = self._readable(tqdm(range(count), "Listing the classes", leave=False, delay=1, disable=None))
            found = Counter((label_text(_as_label(item.get(label))), item.get(split or "")) for item in everything)
            notes.add_labels((text, count) for (text, _), count in found.items())
            notes.split_values = sorted({str(value) for _, value in found if value not in (None, "")})
        return notes

    def _readable(self, numbers: Iterable[int]) -> Iterator[dict[str, Any]]:
        for number in numbers:
            try:
                item = self.item(number)
            except Exception:  # The loader reports that item when it meets it.
                continue
            yield item


def _as_label(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
