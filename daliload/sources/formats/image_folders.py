"""torchvision's `ImageFolder`, read by its paths so that DALI decodes the images."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from daliload.sources.kinds import KEY_COLUMN


class _ImageFolder:
    def __init__(self, folder: Any) -> None:
        self._samples = folder.samples
        self._root = folder.root
        self._relabel = folder.target_transform
        if folder.transform:
            raise ValueError("The recipe crops and normalises, in place of a transform. Give the ImageFolder none.")

    @staticmethod
    def fits(thing: Any) -> bool:
        """Not a subclass that reads its items otherwise."""
        library = sys.modules.get("torchvision.datasets.folder")
        if not library or not isinstance(thing, library.ImageFolder):
            return False
        unchanged = all(
            getattr(type(thing), name) is getattr(library.ImageFolder, name) for name in ("__getitem__", "__len__")
        )
        return unchanged and thing.loader in (library.default_loader, library.pil_loader)

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, number: int) -> dict[str, Any]:
        path, label = self.pair(number)
        key = os.path.splitext(os.path.relpath(path, self._root))[0]
        return {KEY_COLUMN: key, "image": path, "label": label}

    def pair(self, number: int) -> tuple[str, Any]:
        path, label = self._samples[number]
        return os.fspath(path), self._relabel(label) if self._relabel else label


class _Subset:
    """torch's `Subset` of an `ImageFolder`, as `random_split` makes one. Its keys stay its own numbers."""

    def __init__(self, items: "_ImageFolder | _Subset", numbers: Sequence[int]) -> None:
        self._items = items
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: int) -> tuple[str, Any]:
        return self._items.pair(self._numbers[number])

    pair = __getitem__


def by_paths(thing: Any) -> _ImageFolder | _Subset | None:
    """None for a data set that does more than open its files."""
    if _ImageFolder.fits(thing):
        return _ImageFolder(thing)
    torch_data = sys.modules.get("torch.utils.data")
    if not torch_data or type(thing) is not torch_data.Subset or getattr(thing.dataset, "transform", None):
        return None
    items = by_paths(thing.dataset)
    return None if items is None else _Subset(items, thing.indices)
