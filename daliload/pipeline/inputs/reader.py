"""Turns a plan's images into what the graph is fed."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daliload.base.arrays import Array
from daliload.pipeline.cpu.reduction import Reduction, factors_of
from daliload.pipeline.cuda.widening import is_narrow, widened
from daliload.pipeline.inputs.cache import ImageCache, entry_of
from daliload.pipeline.inputs.entries import Entry
from daliload.pipeline.probe import HostDecoder
from daliload.pipeline.setup import Setup, is_encoded
from daliload.pixels.orientation import upright
from daliload.pixels.table import ORIENTATION
from daliload.pixels.views import Input
from daliload.sources.content.decoded import region_of
from daliload.sources.content.image_headers import PNG_HEADER
from daliload.sources.content.members import Members
from daliload.sources.content.soundness import is_jpeg, lacks_scans

# For each thread, of the images that are held whole on their way into the cache:
_MOST_WHOLE_IMAGES, _MOST_WHOLE_BYTES = 32, 64 * 2**20


@dataclass
class Tally:
    """What reading one batch's images came to."""

    from_cache: int = 0  # images
    cacheable: int = 0
    reading_seconds: float = 0.0  # of all threads together
    decoding_seconds: float = 0.0

    def add(self, other: "Tally") -> None:
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)


class _Batch:
    """One input's images, while they are being read. Each thread sees to its own lines."""

    def __init__(self, setup: Setup, wanted: Input, members: Members, table: Array) -> None:
        self.wanted, self.table = wanted, table
        self.members = members.without_decoded()
        self.images: dict[int, Array] = {}
        self.missed: dict[int, Entry] = {}  # the lines that the cache does not have
        self.factors = factors_of(setup, wanted, table).tolist()
        self.boxes = setup.columns.stored_regions(table, wanted).astype(int).tolist()
        self.sizes = setup.columns.stored_sizes(table, wanted).tolist()


class ImageReader:
    def __init__(self, setup: Setup, cache: ImageCache | None) -> None:
        self._setup, self._cache = setup, cache
        self._threads = ThreadPoolExecutor(setup.num_threads, "daliload-decoder")
        on_host = replace(setup.for_whole_images(), batch_size=_MOST_WHOLE_IMAGES * setup.num_threads)
        self._host_decoders = {wanted: HostDecoder(on_host, wanted) for wanted in setup.columns.regions}

    def read(self, wanted: Input, members: Members, table: Array, tally: Tally) -> list[Array]:
        """For each line its encoded bytes, or its region's pixels. Those lines of `table` are rewritten to match."""
        batch = _Batch(self._setup, wanted, members, table)
        for line, region in members.decoded.items():
            batch.images[line] = self._as_fed(np.asarray(region), wanted)
        shares = self._shares(batch, [line for line in range(len(table)) if line not in members.decoded])
        in_turn = map if len(shares) == 1 else self._threads.map
        for own_tally in in_turn(partial(self._read_share, batch), shares):
            tally.add(own_tally)

        started = time.perf_counter()
        if self._cache and batch.missed:
            self._decode_and_keep(batch, self._cache)
        images = [batch.images[line] for line in range(len(table))]
        if self._setup.gpu:
            self._widen(batch, images)
        as_pixels = [line for line, image in enumerate(images) if not is_encoded(image)]
        if as_pixels:
            self._setup.columns.narrow_to_regions(table, wanted, as_pixels)
        if as_pixels and not self._setup.gpu:
            self._turn_upright(batch, images, as_pixels)
        tally.decoding_seconds += time.perf_counter() - started
        return images

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._cache:
            self._cache.close()

    def _as_fed(self, region: Array, wanted: Input) -> Array:
        """Grey labels have one channel, unless a view asks for another than the first."""
        is_grey_map = wanted.channels == "index" and region.shape[2] == 1
        if is_grey_map and any(view.channel for view in self._setup.columns.of(wanted).values()):
            region = region.repeat(3, axis=2)
        return region if region.flags.carray else region.copy()  # contiguous and writeable

    def _shares(self, batch: _Batch, lines: list[int]) -> list[list[int]]:
        """A large photo is a share by itself, so that only as many are in memory as there are threads."""
        large = [[line] for line in lines if batch.factors[line] > 1]
        others = [line for line in lines if batch.factors[line] == 1]
        count = self._setup.num_threads if self._cache else 1
        return [share for share in (*large, *(others[first::count] for first in range(count))) if share]

    def _read_share(self, batch: _Batch, lines: list[int]) -> Tally:
        tally, started = Tally(), time.perf_counter()
        contents = dict(zip(lines, batch.members.take(lines).rows(), strict=True))
        tally.reading_seconds = time.perf_counter() - started
        batch.images.update(contents)
        at_full_scale = {}
        for line, content in contents.items():
            if reduction := Reduction.of(content, batch.boxes[line], batch.factors[line]):
                self._reduce(batch, line, reduction, tally)
            else:
                at_full_scale[line] = content
        self._look_up(batch, at_full_scale, tally)
        tally.decoding_seconds = time.perf_counter() - started - tally.reading_seconds
        return tally

    def _look_up(self, batch: _Batch, contents: dict[int, Array], tally: Tally) -> None:
        if not self._cache or not contents:
            return
        # A GPU decodes a JPEG sooner than the host could send it the pixels.
        lines = [line for line, content in contents.items() if not (self._setup.gpu and is_jpeg(content))]
        entries = [entry_of(contents[line], batch.wanted.channels, batch.sizes[line]) for line in lines]
        regions = self._cache.regions(entries, [batch.boxes[line] for line in lines])
        for line, entry, region in zip(lines, entries, regions, strict=True):
            if region is None:
                batch.missed[line] = entry
            else:
                batch.images[line] = region
                tally.from_cache += 1
        tally.cacheable += len(lines)

    def _decode_and_keep(self, batch: _Batch, cache: ImageCache) -> None:
        """An image that the cache has no room for stays encoded, and only its region is decoded."""
        admitted = cache.admit(list(batch.missed.values()))
        lines_of: dict[Entry, list[int]] = {}
        for line, entry in batch.missed.items():
            if entry.name in admitted:
                lines_of.setdefault(entry, []).append(line)

        def keep(entry: Entry, whole: Array | None) -> None:
            as_stated = whole is not None and whole.shape == (entry.height, entry.width, entry.channels)
            if not as_stated or lacks_scans(batch.images[lines_of[entry][0]]):
                whole = None
            cache.keep(entry, whole)
            if whole is not None:
                for line in lines_of[entry]:
                    top, left, height, width = batch.boxes[line]
                    batch.images[line] = whole[top : top + height, left : left + width].copy()

        entries = list(lines_of)
        writing: Iterable[None] = ()
        largest = max(entry.size for entry in batch.missed.values())
        at_once = self._setup.num_threads * min(max(_MOST_WHOLE_BYTES // largest, 1), _MOST_WHOLE_IMAGES)
        for first in range(0, len(entries), at_once):
            some = entries[first : first + at_once]
            lines = [lines_of[entry][0] for entry in some]
            wholes = self._host_decoders[batch.wanted].decode([batch.images[n] for n in lines], batch.table[lines])
            list(writing)  # Those before were written while these were decoded.
            writing = self._threads.map(keep, some, wholes)
        list(writing)

    def _reduce(self, batch: _Batch, line: int, reduction: Reduction, tally: Tally) -> None:
        """If that fails, the image stays encoded."""
        region = self._reduced_by_the_cache(reduction, self._cache, tally) if self._cache else None
        if region is None:
            region = reduction.decode_region()
        if region is not None:
            batch.images[line] = np.ascontiguousarray(region)
            reduction.rewrite(batch.table[line], self._setup.columns, batch.wanted)

    def _reduced_by_the_cache(self, reduction: Reduction, cache: ImageCache, tally: Tally) -> Array | None:
        entry = entry_of(reduction.content, "rgb", reduction.size, reduction.factor)
        (region,) = cache.regions([entry], [reduction.box])
        tally.cacheable += 1
        tally.from_cache += region is not None
        if region is not None or not cache.admit([entry]):
            return region
        whole = reduction.decode_whole()
        cache.keep(entry, whole)
        return None if whole is None else region_of(whole, reduction.box, "rgb")

    def _turn_upright(self, batch: _Batch, images: list[Array], lines: list[int]) -> None:
        """A graph that can turn images costs something for each, also for those that are upright."""
        orientations = batch.table[:, self._setup.columns.regions[batch.wanted] + ORIENTATION]

        def turn(line: int) -> None:
            images[line] = upright(images[line], int(orientations[line]))
            orientations[line] = 1

        list(self._threads.map(turn, np.compress(orientations[lines] > 1, lines).tolist()))

    def _widen(self, batch: _Batch, images: list[Array]) -> None:
        def widen(line: int) -> None:
            region = widened(images[line], batch.boxes[line], batch.wanted.channels)
            if region is None:
                images[line] = images[line][:PNG_HEADER]  # DALI fails on that, and the sample is bad.
            else:
                images[line] = self._as_fed(region, batch.wanted)

        narrow = [line for line, image in enumerate(images) if is_encoded(image) and is_narrow(image)]
        list(self._threads.map(widen, narrow))
