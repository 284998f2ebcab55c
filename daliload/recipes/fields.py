"""What a recipe reads of a sample, and what is known of the ways in which people store it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from daliload.sources import kinds
from daliload.sources.content.extensions import VIDEO_EXTENSIONS
from daliload.sources.kinds import Kind
from daliload.sources.wanted import Conventions

CONVENTIONS = Conventions(
    aliases={
        # ImageNet's own conversion script names its features after their place in a tree.
        "image/encoded": "image",
        "image/class/label": "label",
        # Hugging Face's imagefolder, open_clip's tables, and their like
        **dict.fromkeys(("file_name", "image_file_name", "filepath", "file_path", "image_path", "img_path"), "image"),
        **dict.fromkeys(("filename", "image_file", "image_name", "path", "file", "imgs"), "image"),
        **dict.fromkeys(("captions", "texts", "title"), "caption"),
        "file_names": "images",
        **dict.fromkeys(("video_path", "video_file", "video_name", "video_id", "frame_dir", "clip"), "video"),
    },
    paths=("file_name", "filepath", "file_path", "filename", "path", "file", "image_path", "image_name"),
    ids=("image_id", "img_id", "id"),
    keys=("__key__", "file_name", "image/filename"),
    # GLUE's CoLA
    headers={r"[^\t]*\t *[01] *\t[^\t]*\t[^\t]*": ("source", "label", "notes", "sentence")},
    # SNLI and MNLI have a column for each vote, and rows with more votes than the header.
    repeated_columns=r"label\d",
    maps=r"(depth|disp(arity)?|mask|seg(mentation)?|semseg|semantic|instance|panoptic|normal|label|annotation|gt|alpha"
    r"|matte|trimap|edge|canny|flow|albedo|saliency|thermal|infrared|nir|tok)s?([_@-]?\w*(map|id|@|_)\w*)?",
    photos=r"rgb|colou?r|image|img|photo|input|left|sat",
    scores=("score", "similarity", "similarity_score", "rating"),
    segment_words=(
        *("time", "timestamp", "ts", "t", "s", "sec", "secs", "second", "seconds", "ms"),
        *("frame", "frames", "index", "idx", "video", "clip", "segment"),
    ),
    counted_from_one=("image/class/label",),
)


@dataclass(frozen=True, init=False)
class Field:
    """Where to find one value of a sample. Earlier names win, names beat extensions, and case is ignored.

    Args:
        names: Match a member `KEY.name.ext` or `KEY.name`, a per-modality folder, a column or a TFRecord feature.
        extensions: Match a member `KEY.ext`.
        required: False lets samples lack the field. Ask `Samples.has`, and give an absent image `present=False`.
        parts: A sample has several members `KEY.PART.ext`, and the recipe reads one of them. With "all" it reads a
            list: those members in order, or a lone `KEY.ext`, or the items of a cell.
        kind: What it holds. The methods below set it, and are the usual way to make a field.
    """

    names: tuple[str, ...]
    extensions: tuple[str, ...]
    required: bool
    parts: bool | Literal["all"]

    def __init__(
        self,
        *names: str,
        extensions: str | Sequence[str] = (),
        required: bool = True,
        parts: bool | Literal["all"] = False,
        kind: Kind | None = None,
    ):
        extensions = [extensions] if isinstance(extensions, str) else extensions
        if not all(isinstance(name, str) for name in (*names, *extensions)):
            raise ValueError(f'A Field takes its names one by one, as in Field("caption", "text"), not {names!r}.')
        object.__setattr__(self, "names", tuple(name.lower() for name in names))
        object.__setattr__(self, "extensions", tuple(extension.lower().lstrip(".") for extension in extensions))
        object.__setattr__(self, "required", required)
        object.__setattr__(self, "parts", parts)
        # No field of the dataclass, since those name saved states and selections.
        object.__setattr__(self, "_kind", kind or _kind_spelt_by(self))

    @classmethod
    def of(cls, kind: Kind, *names: str, required: bool = True) -> "Field":
        """A sample's one value of this kind, however it is named; or with `names`, the one that has any of those."""
        if names:
            return cls(*names, required=required, kind=kind)
        return cls(*kind.names, extensions=kind.extensions, required=required, kind=kind)

    @classmethod
    def image(cls, *names: str) -> "Field":
        """The sample's one image. Of several, `names` choose one: "left" is `KEY.left.jpg`, or a column `left`."""
        return cls.of(kinds.IMAGE, *names)

    @classmethod
    def images(cls, *, videos: bool = False) -> "Field":
        """All of a sample's images, of which it may have none. With `videos`, any of them may be a video."""
        kind = kinds.IMAGE_OR_VIDEO if videos else kinds.IMAGE
        extensions = kinds.IMAGE.extensions + (VIDEO_EXTENSIONS if videos else ())
        return cls("images", "image", "rgb", "img", extensions=extensions, required=False, parts="all", kind=kind)

    @classmethod
    def video(cls, *names: str) -> "Field":
        """As `image`, for a video: a file, or a folder of frames. `Samples.videos` describes it."""
        return cls.of(kinds.VIDEO, *names)

    @classmethod
    def steps(cls, name: str) -> "Field":
        """A feature of episodes: numbers, for `Samples.entries`; or texts, as JSON pairs of a text and its steps."""
        return cls(name, kind=kinds.STEPS)

    @classmethod
    def camera(cls, name: str) -> "Field":
        """A camera of episodes. It is a video with a frame for each step."""
        return cls(name, kind=kinds.CAMERA)

    @classmethod
    def file(cls, *names: str, extensions: str | Sequence[str] = (), required: bool = True) -> "Field":
        """Any file, for `Samples.bytes`. A table's cell holds its content, or its path."""
        return cls(*names, extensions=extensions, required=required, kind=kinds.FILE)

    @classmethod
    def key(cls, *names: str) -> "Field":
        """Makes the first of these columns that a table has its rows' keys. They need not be unique."""
        return cls(*kinds.KEY.names, *names, required=False, kind=kinds.KEY)

    @classmethod
    def label(cls, *names: str) -> "Field":
        """A class, stored as its number or its name. `Samples.integers` numbers it alike in every split and part."""
        return cls.of(kinds.LABEL, *names)

    @classmethod
    def objects(cls) -> "Field":
        """An image's boxes and masks, as COCO, YOLO, VOC or the Hub store them. `daliload.read_objects` reads it."""
        return cls.of(kinds.OBJECTS)

    @classmethod
    def label_map(cls) -> "Field":
        """A class for each of an image's pixels. `daliload.read_label_maps` reads it."""
        return cls(*kinds.LABEL_MAP.names, extensions="png", kind=kinds.LABEL_MAP)

    @property
    def kind(self) -> Kind:
        """What it holds."""
        kind: Kind = vars(self)["_kind"]
        return kind

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names and then the extensions, in the order of preference."""
        return self.names + self.extensions


# `Field("cls")` and `Field(extensions="jpg")` say their kind by its best-known spelling. Nothing else goes by those.
_SPELT_KINDS = (
    ({"jpg", "mp4"}, kinds.IMAGE_OR_VIDEO),
    ({"mp4"}, kinds.VIDEO),
    ({"jpg"}, kinds.IMAGE),
    ({"rgb"}, kinds.IMAGE),
    ({"cls"}, kinds.LABEL),
    ({"txt"}, kinds.TEXT),
)


def _kind_spelt_by(field: Field) -> Kind:
    return next((kind for spellings, kind in _SPELT_KINDS if spellings <= set(field.spellings)), kinds.VALUE)


def image_field(name: str) -> Field:
    """A bare KEY.jpg is a sample's photo, and no other modality."""
    if name == "rgb":
        return Field("rgb", "image", extensions=kinds.IMAGE.extensions, kind=kinds.IMAGE)
    return Field(name)


def check_multi_label(value: object) -> None:
    if not isinstance(value, bool | str) or str(value).lower() in ("", "true", "false") * isinstance(value, str):
        raise ValueError(f"multi_label must be True, False or the labels' separator, not {value!r}.")


LABEL = Field.label()
CAPTION = Field(*kinds.TEXT.names, extensions=("txt", "json"), kind=kinds.TEXT)
