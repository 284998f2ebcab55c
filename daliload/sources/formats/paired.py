"""Images with their annotations in files of their own, as a table with a row for each image."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from daliload.base.errors import DataError
from daliload.sources.content.extensions import is_description, is_hidden, is_image
from daliload.sources.formats.tables import Tables
from daliload.sources.layout import Pairing, Shard
from daliload.sources.locating.pairs import listed_images, twin_of
from daliload.sources.locating.walk import files_under
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

_SLACK = 0.01  # by which a fraction may lie outside the image


class Paired(Tables):
    @property
    def _pairing(self) -> Pairing:
        assert self.layout.pairing
        return self.layout.pairing

    def root(self, number: int) -> str:
        return self.shards[0].files[0].url

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        images, pairing = list(dict.fromkeys(self._images(reading))), self._pairing
        annotations = list(map(self._annotation_of, images))
        if images and not any(map(os.path.exists, annotations)):
            raise DataError(
                f"No image of {self.root(0)} has annotations. Those of {images[0]} would be {annotations[0]}."
            )
        for path in (path for path in annotations if pairing.is_yolo and not os.path.exists(path)):
            reading.left_out.add(path, "missing, so its image has no objects", data=False)
        self._note_strays(set(annotations), reading)
        for start in range(0, len(images), PIECE_ROWS):
            own, faults = annotations[start : start + PIECE_ROWS], dict[int, str]()
            columns: dict[str, Any] = {
                "image": [os.path.relpath(path, self.root(0)) for path in images[start : start + PIECE_ROWS]]
            }
            if pairing.is_yolo:
                columns["objects"] = [self._objects(path, row, faults) for row, path in enumerate(own)]
            else:
                columns |= {"label_map": own, "cityscapes_ids": [int(path.endswith("_labelIds.png")) for path in own]}
            yield Piece(len(own), list(columns), columns, faults)

    def _images(self, reading: Reading) -> Iterator[str]:
        for place in self.layout.places:
            if not os.path.isdir(place):
                yield from listed_images(place, self.root(0), self._pairing)
                continue
            for _, path in files_under(place, reading.left_out):
                if is_image(path) and not is_hidden(path):
                    yield path
                else:
                    reading.left_out.add_stray(path, "no image")

    def _annotation_of(self, image: str) -> str:
        pairing = self._pairing
        stem = os.path.splitext(twin_of(image, pairing) or image)[0].removesuffix(pairing.ending)
        paths = [
            stem + spelling for ending in pairing.endings for spelling in (ending, ending[:-3] + ending[-3:].upper())
        ]
        return next(filter(os.path.exists, paths), paths[0])

    def _note_strays(self, used: set[str], reading: Reading) -> None:
        pairing = self._pairing
        stems = {path.removesuffix(ending) for path in used for ending in pairing.endings}
        for place in filter(os.path.isdir, self.layout.places):
            for _, path in files_under(twin_of(place, pairing) or place, reading.left_out):
                own = next((path.removesuffix(ending) for ending in pairing.endings if path.endswith(ending)), None)
                if (
                    own
                    and own not in stems
                    and not (is_hidden(path) or is_description(path) or path.endswith("/classes.txt"))
                ):
                    reading.left_out.add(
                        path, "it annotates no image", "Name it as its image is named, or restore that.", lost=True
                    )

    def _objects(self, path: str, row: int, faults: dict[int, str]) -> bytes | None:
        """A missing or empty file means no objects."""
        try:
            if not os.path.exists(path):
                return msgspec.json.encode([])
            if not os.path.isfile(path) or os.path.getsize(path) > self.source.max_member_bytes:
                raise ValueError("it is no file, or too large")
            with open(path, encoding="utf-8-sig") as file:
                kept = 5 if self._pairing.keypoints else None
                lines = dict.fromkeys(tuple(map(float, line.split()[:kept])) for line in file if line.strip())
            if len({len(line) > 6 for line in lines}) > 1:
                raise ValueError("it has both boxes and polygons")
            return msgspec.json.encode({"box_format": "yolo", "objects": list(map(_object, lines))})
        except (ValueError, OSError) as error:
            faults[row] = f"{path}: {error}"
            return None


def _object(line: tuple[float, ...]) -> dict[str, Any]:
    label, *numbers = line
    if len(numbers) < 4 or len(numbers) % 2 or not label.is_integer():
        raise ValueError("a line is no whole class number with a box or a polygon")
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers):
        raise ValueError("a line has numbers that are no fractions of the image")
    if len(numbers) == 4:
        return {"category_id": int(label), "bbox": numbers}
    (left, right), (top, bottom) = ((min(own), max(own)) for own in (numbers[::2], numbers[1::2]))
    box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return {"category_id": int(label), "bbox": box, "segmentation": [numbers]}
