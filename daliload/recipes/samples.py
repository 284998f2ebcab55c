"""A batch of stored samples, as a recipe reads it."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import RejectedError
from daliload.base.parallel.properties import cached_property
from daliload.pixels.views import Crops, Input, View
from daliload.recipes.decoding import as_pixels, checked_copy
from daliload.recipes.values import Parts, Reading, Values
from daliload.recipes.videos import Videos, inspect_videos
from daliload.sources.content import values as stored
from daliload.sources.content.decoded import Decoded
from daliload.sources.content.images import Images, inspect_images, stored_sizes
from daliload.sources.content.members import GZIPPED, Encoding, Members
from daliload.sources.indexing.rows import Rows
from daliload.sources.request import SEGMENT
from daliload.sources.videos.segments import segment_of
from daliload.sources.videos.video import Video, video_of


class Samples(Values):
    """Reads a field for all samples of a batch at once. Each method returns one entry for each sample.

    If a field is missing or unreadable, the method does not return: the loader replaces the bad samples and calls
    the recipe again. `parts` names, for each sample, the part to read of a `Field(parts=True)`.
    """

    def __init__(
        self, rows: Rows, views: Collection[View], _reading: Reading | None = None, _seats: Array | None = None
    ) -> None:
        super().__init__(rows, _reading or Reading(), np.arange(len(rows)) if _seats is None else _seats)
        self._inputs = {view.field: Input.of(view) for view in views}
        self._channels, self._decodes = {view.field: view.channel for view in views}, False

    def sizes(self, field: str, parts: Parts = None, *, exif_transpose: bool = False) -> Array:
        """int64 [batch, 2]: the height and width of images. If the field has views, their `exif_transpose` holds.

        An absent optional image has the size 1 x 1. Of a field with parts, the views show those last asked for.
        """
        self._inputs.setdefault(field, Input(field, "rgb", exif_transpose))
        return self._inspect(field, parts).sizes

    def orientations(self, field: str) -> Array:
        """int64 [batch]: the EXIF orientation that each image is stored with, whether or not a view applies it."""
        members = self._located(field, None, blank_if_optional=True)
        return stored_sizes(members, upright=True, max_pixels=self._source.max_pixels).orientations

    def agreed_sizes(self, field: str, stated: Array, source: str) -> Array:
        """As `sizes`. A sample is bad if its field `source` has `stated` another size, where 0 states none.

        Annotations may be of a sideways photo as it is stored. If the size says so, that photo is not turned.
        """
        self.sizes(field)
        images = self._reading.images[field]
        unturned = (
            (images.orientations > 4)
            & (images.sizes != stated).any(axis=1)
            & (images.sizes[:, ::-1] == stated).all(axis=1)
        )
        images.sizes[unturned], images.orientations[unturned] = stated[unturned], 1
        wrong = (stated.all(axis=1) & (images.sizes != stated).any(axis=1)).nonzero()[0].tolist()
        cause = "it is for {1}x{0} pixels, and the image has {3}x{2}"
        self._reject(source, {row: cause.format(*stated[row], *images.sizes[row]) for row in wrong})
        return images.sizes

    def videos(self, field: str) -> Videos:
        """The `frames`, `rates` and `sizes` of a `Field.video()`, for which nothing is decoded.

        Of `Field.images(videos=True)` they are those of `all_sizes`, and an image has 0 frames.
        """
        if not self._declared(field).kind.in_frames:
            raise ValueError(f"The field {field!r} holds no videos. Declare it as Field.video().")
        if field not in self._reading.described:
            (self.all_sizes if self._declared(field).parts == "all" else self.sizes)(field)
        return self._reading.described[field]

    def all_sizes(self, field: str, *, exif_transpose: bool = False) -> Ragged:
        """The height and width of all images of a field with parts, from their headers alone.

        `(values, bounds)`: sample i has the int64 [images, 2] `values[bounds[i]:bounds[i + 1]]`, which may be none.
        A view with pieces can show them all. If the field has one, its `exif_transpose` holds.
        """
        wanted, limit = self._inputs.get(field), self._source.max_pixels
        if wanted is None or self._reading.measuring:
            upright = wanted.exif_transpose if wanted else exif_transpose
            images, bounds = self._all(field, partial(stored_sizes, upright=upright, max_pixels=limit))
            return Ragged(images.sizes, bounds)
        images, bounds = self._all(field, partial(self._inspected, wanted))
        self._reading.images[field], sizes = images, Ragged(images.sizes, bounds)
        self._reading.owners[field] = sizes.owners
        return sizes

    def decoded(self, field: str, parts: Parts = None) -> list[Array]:
        """Whole images, decoded here by Pillow, for work that no step does. Their views then show what `show` is given.

        They are uint8 [height, width, 3]; or, as the field's views say, [height, width] of grey, depth or labels.
        """
        wanted = self._inputs.setdefault(field, Input(field, "rgb", False))
        if self._reading.measuring and not self._decodes:  # Headers alone have been looked at so far.
            self._decodes = True
            self._reading.images.clear()
        images = self._inspect(field, parts)
        decode = partial(as_pixels, channels=wanted.channels, channel=self._channels.get(field, 0))
        return self.map(field, decode, images.members.contents(), images.orientations.tolist())

    def as_given(self, field: str) -> list[bytes | Decoded]:
        """As `bytes`, but a Python data set's Pillow image stays one, and its array is [height, width, ...]."""
        return self._located(field, None).contents()

    def show(self, field: str, pixels: Sequence[Any]) -> Crops:
        """Have a field's views show these arrays, of any size, in place of the stored images. Returns whole crops."""
        if field not in self._inputs or len(pixels) != len(self):
            raise ValueError(f"`show` takes a field that has a view, and an image for each sample; not {field!r}.")
        arrays = [checked_copy(np.asarray(own), self._inputs[field].channels) for own in pixels]
        sizes = np.array([own.shape[:2] for own in arrays], np.int64)
        self._reading.images[field] = Images(Members.of_decoded(arrays), sizes, np.ones(len(self), np.int64), {})
        self._reading.shown.add(field)
        for stored_only in (self._reading.absent, self._reading.owners):
            stored_only.pop(field, None)
        return Crops(np.column_stack([np.zeros_like(sizes), sizes]))

    def _inspect(self, field: str, parts: Parts = None) -> Images:
        pages = None if parts is None else list(parts)
        known = field in self._reading.images and self._reading.pages.get(field) == pages
        if not known and field not in self._reading.shown:
            wanted, members = self._inputs[field], self._located(field, parts, blank_if_optional=True)
            started = time.perf_counter()
            images = self._with_videos(field, members, partial(self._inspected, wanted))
            self._reading.seconds += time.perf_counter() - started
            self._reject(field, images.faults)
            self._reading.images[field], self._reading.pages[field] = images, pages
        return self._reading.images[field]

    def _inspected(self, wanted: Input, members: Members) -> Images:
        indices, limit = wanted.channels == "index", self._source.max_pixels
        if self._reading.measuring and not self._decodes:
            return stored_sizes(members, upright=wanted.exif_transpose, max_pixels=limit)
        bits = self._source.image_bits if wanted.channels in ("rgb", "gray") else 16
        shown = {"indices": indices, "upright": wanted.exif_transpose, "on_white": wanted.on_white}
        return inspect_images(members, max_pixels=limit, bits=bits, **shown)

    def _with_videos(self, field: str, members: Members, inspect: Callable[[Members], Images]) -> Images:
        request = self._rows.dataset.request
        declared = self._declared(field)
        if not declared.kind.in_frames:
            return inspect(members)
        may_be_still = not declared.kind.timed or not declared.required  # An absent video is a blank image.
        if declared.parts == "all":
            opened = partial(video_of, members, request=request)
        else:
            opened = partial(self._video, field, members)
        images, self._reading.videos[field] = inspect_videos(members, opened, inspect if may_be_still else None)
        self._reading.described[field] = Videos.of(self._reading.videos[field], images.sizes)
        return images

    def _video(self, field: str, members: Members, row: int) -> Video:
        video = self._rows.video(field, row, members)
        if not self._source.segment:
            return video
        start, end = (column[row] for column in self._segments)
        return segment_of(video, start, end, in_frames=self._source.segment_unit == "frames")

    @cached_property
    def _segments(self) -> list[list[Any]]:
        return [self.optional(name) for name in SEGMENT]

    def _all(self, field: str, inspect: Callable[[Members], Images]) -> tuple[Images, Array]:
        started, limit = time.perf_counter(), self._source.max_member_bytes
        members, bounds = self._rows.all_pages(self._with_parts(field))
        owners = np.arange(len(self)).repeat(np.diff(bounds))
        if missing := owners[members.encoding == Encoding.MISSING].tolist():
            raise RejectedError({row: self._rows.missing(row, field) for row in missing})
        too_large = owners[members.size > limit].tolist()
        self._reject(field, dict.fromkeys(too_large, f"it is larger than max_member_bytes={limit:,}"))
        unpacked, faults = {}, {}
        for at in (members.encoding >= GZIPPED).nonzero()[0].tolist():
            try:
                unpacked[at] = stored.gunzip(members.take([at]).read().values.tobytes(), limit)
            except ValueError as error:
                faults[at] = str(error)
        images = self._with_videos(field, members.replaced(unpacked) if unpacked else members, inspect)
        self._reading.seconds += time.perf_counter() - started
        causes = {}
        for at, cause in (images.faults | faults).items():
            first, end = bounds[owners[at] : owners[at] + 2]
            causes[int(owners[at])] = f"image {at - first + 1} of {end - first}: {cause}" if end - first > 1 else cause
        self._reject(field, causes)
        return images, bounds
