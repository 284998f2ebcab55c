"""What a recipe reads of a sample, and what is known of the ways in which people store it."""

from dataclasses import dataclass

from daliload.sources.content.extensions import IMAGE_EXTENSIONS
from daliload.sources.wanted import Conventions, Role

CONVENTIONS = Conventions(
    # ImageNet's own conversion script names its features after their place in a tree.
    aliases={"image/encoded": "image", "image/class/label": "label"},
    keys=("__key__", "file_name", "image/filename"),
    # GLUE's CoLA
    headers={r"[^\t]*\t *[01] *\t[^\t]*\t[^\t]*": ("source", "label", "notes", "sentence")},
)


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

    @property
    def role(self) -> Role | None:
        """Whether this is the "image" or the "label", by its spellings. A label may be the name of a folder."""
        if "jpg" in self.extensions or "rgb" in self.names:
            return "image"
        return "label" if "cls" in self.spellings else None
