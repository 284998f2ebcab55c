"""What a recipe asks a source for."""

from collections.abc import Mapping
from dataclasses import dataclass

IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "gif", "jp2", "ppm", "pgm", "avif")


@dataclass(frozen=True, init=False)
class Field:
    """Where to find one value of a sample. Earlier names win, names beat extensions, and case is ignored.

    Args:
        names: Match a member `KEY.name.ext` or `KEY.name`, a per-modality folder, a column or a TFRecord feature.
        extensions: Match a member `KEY.ext`.
        required: False lets the loader start on data that lacks the field.
        parts: A sample has several members `KEY.PART.ext`, and the recipe reads one of them.
    """

    names: tuple[str, ...]
    extensions: tuple[str, ...]
    required: bool
    parts: bool

    def __init__(self, *names: str, extensions: tuple[str, ...] = (), required: bool = True, parts: bool = False):
        object.__setattr__(self, "names", tuple(name.lower() for name in names))
        object.__setattr__(self, "extensions", tuple(extension.lower() for extension in extensions))
        object.__setattr__(self, "required", required)
        object.__setattr__(self, "parts", parts)

    @classmethod
    def image(cls) -> "Field":
        """The sample's one image, however it is named."""
        return cls("image", "rgb", "img", "images", extensions=IMAGE_EXTENSIONS)

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names and then the extensions, in the order of preference."""
        return self.names + self.extensions


Fields = Mapping[str, Field]


class Names:
    """Finds the fields that a stored name stands for, through the user's renaming."""

    def __init__(self, fields: Fields, renames: Mapping[str, str] | None) -> None:
        self.fields = list(fields.values())
        self._renames = {old.lower(): new.lower() for old, new in (renames or {}).items()}

    def resolve(self, stored: str) -> str:
        name = stored.strip().lower()
        return self._renames.get(name, name)

    def matches(self, stored: str, *, extensions: bool = True) -> list[tuple[int, int]]:
        """(field number, preference) for each match; a lower preference wins."""
        name = self.resolve(stored)
        return [
            (number, field.spellings.index(name))
            for number, field in enumerate(self.fields)
            if name in (field.spellings if extensions else field.names)
        ]

    def columns(self, stored: list[str]) -> list[str | None]:
        """The best of the stored names for each field."""
        best: dict[int, tuple[int, str]] = {}
        for name in stored:
            for number, preference in self.matches(name):
                best[number] = min(best.get(number, (preference, name)), (preference, name))
        return [best[number][1] if number in best else None for number in range(len(self.fields))]
