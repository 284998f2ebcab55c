"""The numbers that class names and class folders stand for."""

from collections.abc import Sequence


class Labels:
    """`depth` says which folder of a key is its class. `named` says that the stored labels are names."""

    def __init__(self, classes: Sequence[str] = (), *, depth: int | None = None, named: bool = False) -> None:
        self.classes, self.depth, self.named = list(classes), depth, named
        self.numbers = {name: number for number, name in enumerate(classes)}

    def of_key(self, key: str) -> int | None:
        folders = key.split("/")[:-1]
        return self.numbers.get(folders[self.depth]) if self.depth is not None and self.depth < len(folders) else None
