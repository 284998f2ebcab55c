"""Label maps in a folder beside that of their images, as ADE20K, Cityscapes and VOC have them."""

import os
import re
from typing import Any

from daliload.base.errors import DataError, listed
from daliload.sources import kinds
from daliload.sources.content.image_headers import PNG_HEADER
from daliload.sources.formats.annotated import Annotated, Pairing, as_spelt, places_in
from daliload.sources.formats.voc import IMAGES, voc_lists
from daliload.sources.layout import Layout
from daliload.sources.locating.tree import Tree
from daliload.sources.pairing.members import Member
from daliload.sources.tables.pieces import Reading

# A JPEG is paired so that it can be refused for what it is.
_EXTENSIONS = ("png", "gif", "bmp", "tif", "tiff", "pgm", "ppm", "jpg", "jpeg")
_CITYSCAPES = Pairing("leftImg8bit", "gtFine", ("png",))
_VOC = Pairing(IMAGES, "SegmentationClass", _EXTENSIONS)
_PAIRINGS = [*(Pairing("images", name, _EXTENSIONS) for name in ("annotations", "masks", "labels")), _CITYSCAPES, _VOC]
_CITYSCAPES_ENDINGS = ("_gtFine_labelTrainIds", "_gtFine_labelIds")
_MARK = re.compile(r"[._-](?=[^/]*$)")
_COLOUR_TYPE, _PALETTE = 25, 3  # in a PNG's header


class LabelMaps(Annotated):
    description = "images with label maps"
    annotation = kinds.LABEL_MAP
    column = "label_map"

    @classmethod
    def _recognise_at(cls, tree: Tree, path: str) -> Layout | None:
        if not os.path.isdir(path):
            return None
        pairings = [as_spelt(tree, path, pairing) for pairing in _PAIRINGS]
        fitting = {pairing: places for pairing in pairings if (places := places_in(tree, path, pairing))}
        if len(fitting) > 1:
            folders = listed(pairing.annotations for pairing in fitting)
            raise DataError(f"{path} has label maps in {folders}. Move all but one away.")
        for pairing, places in fitting.items():
            lists = voc_lists(tree, path, pairing, "Segmentation") if _is(pairing, _VOC) else {}
            return cls._layout(tree, path, pairing, lists or places)
        return None

    def _columns(self, annotation: str | None, reading: Reading) -> dict[str, Any]:
        if annotation is None:
            raise ValueError("its label map is missing")
        return {
            "label_map": self._from_root(annotation),
            "cityscapes_ids": int(annotation.endswith("_labelIds.png")),
            "ignore_255": int(self._ignores_255(annotation)),
        }

    def _ignores_255(self, path: str) -> bool:
        """Cityscapes and VOC say so. But a grey mask in VOC's folders has been made by somebody else's rules."""
        if not _is(self._details.pairing, _VOC):
            return _is(self._details.pairing, _CITYSCAPES)
        with open(path, "rb") as file:
            header = file.read(PNG_HEADER)
        return len(header) == PNG_HEADER and header[_COLOUR_TYPE] == _PALETTE

    def _paired(self, stems: dict[str, str], candidates: dict[str, list[Member]]) -> dict[str, str]:
        if not _is(self._details.pairing, _CITYSCAPES):
            return super()._paired(stems, candidates) or self._by_shared_ending(stems, candidates)
        paired = {}
        for image, stem in stems.items():
            names = (stem.removesuffix("_leftImg8bit") + ending for ending in _CITYSCAPES_ENDINGS)
            if name := next(filter(candidates.__contains__, names), None):
                paired[image] = name
        return paired

    def _by_shared_ending(self, stems: dict[str, str], candidates: dict[str, list[Member]]) -> dict[str, str]:
        """`1_mask.png` for `1.jpg` or `1_image.jpg`, if all maps end alike."""
        photo = re.compile(rf"[._-](?:{self.request.conventions.photos})$", re.IGNORECASE)
        images = {photo.sub("", stem): image for image, stem in stems.items()}
        images |= {stem: image for image, stem in stems.items()}
        by_ending: dict[str, dict[str, str]] = {}
        for stem in candidates:
            cuts = [len(stem), *(mark.start() for mark in reversed(list(_MARK.finditer(stem))))]
            if cut := next((cut for cut in cuts if stem[:cut] in images), None):
                by_ending.setdefault(stem[cut:], {})[images[stem[:cut]]] = stem
        if len(by_ending) > 1:
            raise DataError(
                f"The label maps of {self.root(0)} end in several ways: {listed(map(repr, by_ending), 5)}. Keep one "
                "kind in their folder, or give the source as a data set in Python that names each image's map."
            )
        return next(iter(by_ending.values()), {})

    def _subject_of(self, stem: str) -> str:
        """Cityscapes has several maps of each image."""
        return stem.partition("_gtFine_")[0] if _is(self._details.pairing, _CITYSCAPES) else stem


def _is(pairing: Pairing, known: Pairing) -> bool:
    return pairing.annotations.lower() == known.annotations.lower()
