"""What `precompute` loads: the images of a packed set, each in the crops that its key draws or that are stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random, key_of
from daliload.base.errors import DataError, RejectedError
from daliload.base.identity import digest
from daliload.building.destination import ADDED
from daliload.building.extend import PackedSet
from daliload.building.freshness import digest_files
from daliload.pixels.views import Crops, View
from daliload.planning.measuring.key import copied_key
from daliload.recipes.base import Recipe
from daliload.recipes.crops import CROP_SETTINGS, OUTSIDE, largest_square, random_resized_crop, whole_image
from daliload.recipes.fields import CONVENTIONS, Field, image_field
from daliload.recipes.samples import Samples
from daliload.sources.content.extensions import IMAGE_EXTENSIONS
from daliload.sources.formats.webdataset import WebDataset
from daliload.sources.indexing.rows import Rows
from daliload.sources.locating.declared import manifest_in
from daliload.sources.opening import counted, examine
from daliload.sources.request import Request
from daliload.sources.source import Source
from daliload.sources.storage.urls import base_name

_KEYS_AT_ONCE = 1024
_TURNED = (
    "it is stored turned, as phones store photos; give exif_transpose=True to see it upright, or False to see it as "
    "stored, and train with the same; the presets of 4M have False"
)


class Images:
    """A data set of the images, or the pages, of some shards."""

    def __init__(self, packed: PackedSet, field: str, *, pages: bool, cropped: bool) -> None:
        fields = {"image": Field(extensions=IMAGE_EXTENSIONS, parts=True) if pages else image_field(field)}
        own = packed.folder_for(field) if packed.folder_for(field).is_dir() else packed.reference
        folders = [own.name]
        self._pages = pages
        self._cropped = cropped
        self._dataset = self._open(own, folders, fields)
        self.version = digest(copied_key(self._dataset), pages)
        self.has_crops = cropped and any(packed.folder_for(CROP_SETTINGS).glob("*.tar"))
        self.stored_crops = _crops_version(packed.folder_for(CROP_SETTINGS)) if self.has_crops else None
        if self.has_crops:
            folders.append(packed.folder_for(CROP_SETTINGS).name)
            self._dataset = self._open(own, folders, fields | {CROP_SETTINGS: Field(CROP_SETTINGS)})
        self.shards = [base_name(shard.files[0].url) for shard in self._dataset.shards]
        self.chosen: list[tuple[str, int, int]] = []  # each shard's name, samples and images
        self._places = np.empty((0, 3), np.int64)  # shard, row and page

    def crop_count(self, asked: int | None) -> int:
        if not self.has_crops:
            return (asked or 1) if self._cropped else 0
        for row in range(int(self._dataset.counts.max())):
            with suppress(RejectedError):
                (table,) = Samples(self._rows(int(self._dataset.counts.argmax()), [row]), ()).arrays(CROP_SETTINGS)
                if asked not in (None, len(table)):
                    raise ValueError(
                        f"The set has {len(table)} crops a sample, which every modality shares, not {asked}."
                    )
                return len(table)
        raise DataError("The set's crop_settings cannot be read. Run `daliload check` on it.")

    def choose(self, shards: Sequence[str]) -> None:
        places = [self._places]
        for name in shards:
            count = int(self._dataset.counts[shard := self.shards.index(name)])
            own = self._rows(shard, range(count)).pages("image") if self._pages and count else [[""]] * count
            found = [(shard, row, page) for row, pages in enumerate(own) for page in range(len(pages))]
            places.append(np.array(found, np.int64).reshape(-1, 3))
            self.chosen.append((name, count, len(found)))
        self._places = np.concatenate(places)

    def keys(self) -> Iterator[str]:
        """Those of all images, in order."""
        for first in range(0, len(self), _KEYS_AT_ONCE):
            shards, rows, pages = self._places[first : first + _KEYS_AT_ONCE].T
            yield from self._named(self._dataset.rows(shards, rows), pages.tolist())[1]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, number: int) -> dict[str, Any]:
        rows, page, key = self._find(number)
        samples = Samples(rows, ())
        item = {"__key__": key, "image": samples.bytes("image", page)[0]}
        return item | {CROP_SETTINGS: samples.arrays(CROP_SETTINGS)[0]} if self.has_crops else item

    def _find(self, number: int) -> tuple[Rows, list[str] | None, str]:
        shard, row, page = self._places[number].tolist()
        rows = self._rows(shard, [row])
        pages, (key,) = self._named(rows, [page])
        return rows, pages, key

    def _named(self, rows: Rows, page_numbers: list[int]) -> tuple[list[str] | None, list[str]]:
        """The name of each row's page, if there are pages; and each image's key."""
        if not self._pages:
            return None, rows.keys
        pages = [names[number] for names, number in zip(rows.pages("image"), page_numbers, strict=True)]
        return pages, [f"{key}.{page}" for key, page in zip(rows.keys, pages, strict=True)]

    def _rows(self, shard: int, rows: Sequence[int]) -> Rows:
        return self._dataset.rows(np.full(len(rows), shard), np.array(rows, np.int64))

    @staticmethod
    def _open(own: Any, folders: list[str], fields: dict[str, Field]) -> Any:
        path = f"{own.parent}/[{','.join(folders)}]" if len(folders) > 1 else own
        source = Source(path, format=WebDataset)  # The outputs need the members' keys, also for a packed table.
        examine(dataset := counted(Request(source, fields, CONVENTIONS, strict=True)))
        return dataset


def _crops_version(folder: Path) -> str:
    """Those that `precompute` drew keep the digest that they had before they were stored."""
    manifest = manifest_in(folder)
    if manifest and manifest.job.startswith(ADDED):
        return manifest.job.removeprefix(ADDED)
    return digest_files(sorted(folder.glob("*.tar")))


class Cropping(Recipe):
    """`count` views of each image, or with 0 one of the whole. The crops depend on the key, not on the position."""

    def __init__(
        self, view: View, count: int, seed: int, drawing: tuple[Any, Any, float], *, stored: bool, may_be_turned: bool
    ) -> None:
        """Unless images `may_be_turned`, one with an EXIF orientation is refused."""
        self._may_be_turned = may_be_turned
        self.count = count
        self.drawing = drawing
        self._seed = seed
        self._stored = stored
        self.fields = {"image": Field.image()} | ({CROP_SETTINGS: Field(CROP_SETTINGS)} if stored else {})
        self.views = {f"crop {number}": view for number in range(max(count, 1))}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        if self._stored:
            tables = np.array(samples.map(CROP_SETTINGS, self._checked, samples.arrays(CROP_SETTINGS)), np.int64)
            samples.reject(CROP_SETTINGS, (tables[..., :2] >= samples.sizes("image")[:, None]).max((1, 2)), OUTSIDE)
        else:
            tables = self._drawn(samples.sizes("image"), Random(self._seed, np.array(list(map(key_of, samples.keys)))))
        if not self._may_be_turned:
            samples.refuse("image", samples.orientations("image") > 1, _TURNED)
        crops = {name: Crops(tables[:, n, :4], flip=tables[:, n, 4] != 0) for n, name in enumerate(self.views)}
        return crops | {CROP_SETTINGS: tables}

    def _checked(self, table: Array) -> Array:
        if table.shape != (self.count, 5) or table[:, 2:4].min() < 1:
            raise ValueError(f"it is not {self.count} rows of top, left, height, width and flip")
        return table

    def _drawn(self, sizes: Array, random: Random) -> Array:
        """int64 [batch, crops, 5]"""
        scale, ratio, flip = self.drawing
        tables = np.zeros((len(sizes), len(self.views), 5), np.int64)
        tables[:, 0, :4] = largest_square(sizes) if self.count else whole_image(sizes)
        for number in range(1, self.count):
            tables[:, number, :4] = random_resized_crop(sizes, random, scale, ratio, f"crop {number}")
            tables[:, number, 4] = random.chance(f"flip {number}", flip)
        return tables
