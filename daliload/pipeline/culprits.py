"""Keeps undecodable images from failing the pipeline, each of which would cost several batches and a rebuild.

Other decoders only point out suspects. DALI's own has the last word, so the stream does not depend on what a process
has met before.
"""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import replace

from daliload.base.arrays import Array
from daliload.pipeline.probe import CAUSE, Failures, undecodable
from daliload.pipeline.setup import Setup, is_encoded
from daliload.pixels.table import PER_INPUT
from daliload.pixels.views import Input
from daliload.sources.content.soundness import fails_in_pillow, has_unusable_tables, has_wrong_checksum, is_jpeg

_Images = Mapping[Input, list[Array]]
_FEW = 0.1  # the share of a batch that may be decoded twice
_REMEMBERED = 1_000_000
_START = 2048  # bytes, which with its size tell an image from others


class Culprits:
    """Does nothing until the first failure, so sound data pays nothing."""

    def __init__(self, setup: Setup) -> None:
        self.active = False
        self._setup = setup
        self._checksums: dict[int, set[int]] = {}  # of the images that have failed, by their size
        self._verdicts: dict[bytes, bool] = {}  # whether the decoder fails on a suspect
        self._cleared: set[int] = set()  # the images that were no suspects

    def foreseen(self, table: Array, encoded: _Images) -> Failures:
        found: Failures = {}
        for wanted, images in encoded.items():
            rows = {row: image for row, image in enumerate(images) if is_encoded(image)}
            few = sum(not is_jpeg(image) for image in rows.values()) <= max(1, _FEW * len(images))
            for row, image in rows.items():
                suspect = self._is_suspect(image, may_decode=few)
                known = len(image) in self._checksums and zlib.crc32(image.data) in self._checksums[len(image)]
                if (suspect or known) and self._fails(table[row], wanted, image, anywhere=suspect):
                    found.setdefault(row, (wanted.field, CAUSE))
        return found

    def blamed(self, table: Array, encoded: _Images) -> Failures:
        """For a batch that has failed."""
        self.active = True
        if found := self.foreseen(table, encoded):
            return found
        found = undecodable(self._setup, table, encoded)
        for wanted, images in encoded.items():
            for row in (row for row, (field, _) in found.items() if field == wanted.field):
                self._remember(images[row], self._name(table[row], wanted, images[row], anywhere=False), fails=True)
        return found

    def _is_suspect(self, image: Array, *, may_decode: bool) -> bool:
        """An image that is taken for a cleared one by mistake only fails the pipeline, and is found then."""
        if (mark := hash((len(image), image[:_START].tobytes()))) in self._cleared:
            return False
        if is_jpeg(image):
            suspect = has_unusable_tables(image)
        else:
            suspect = has_wrong_checksum(image) or (may_decode and fails_in_pillow(image))
        if not suspect and len(self._cleared) < _REMEMBERED:
            self._cleared.add(mark)
        return suspect

    def _fails(self, parameters: Array, wanted: Input, image: Array, *, anywhere: bool) -> bool:
        name = self._name(parameters, wanted, image, anywhere=anywhere and is_jpeg(image))
        if name not in self._verdicts:
            failures = undecodable(replace(self._setup, num_threads=1), parameters[None], {wanted: [image]})
            self._remember(image, name, fails=bool(failures))
        return self._verdicts[name]

    def _name(self, parameters: Array, wanted: Input, image: Array, *, anywhere: bool) -> bytes:
        """On the CPU, a crop need not reach the damage. A JPEG with unusable tables fails `anywhere`."""
        start, digest = self._setup.columns.regions[wanted], hashlib.blake2b(image.data, digest_size=16)
        if not anywhere and not self._setup.gpu:
            digest.update(parameters[start : start + PER_INPUT].tobytes())
        return digest.digest()

    def _remember(self, image: Array, name: bytes, *, fails: bool) -> None:
        if len(self._verdicts) >= _REMEMBERED:
            self._verdicts, self._checksums = {}, {}
        self._verdicts[name] = fails
        if fails:
            self._checksums.setdefault(len(image), set()).add(zlib.crc32(image.data))
