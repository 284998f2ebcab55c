"""What a recipe reads of a sample, and what is known of the ways in which people store it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from daliload.sources.content.extensions import FRAMES, IMAGE_EXTENSIONS, VIDEO_EXTENSIONS
from daliload.sources.wanted import KEY, Conventions, Role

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
    segments=tuple(
        form.format(end)
        for end in ("start", "end")
        for form in ("{}", "{}_time", "time_{}", "{}_sec", "{}_frame", "{}_timestamp", "video_{}", "clip_{}")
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
    ):
        extensions = [extensions] if isinstance(extensions, str) else extensions
        if not all(isinstance(name, str) for name in (*names, *extensions)):
            raise ValueError(f'A Field takes its names one by one, as in Field("caption", "text"), not {names!r}.')
        object.__setattr__(self, "names", tuple(name.lower() for name in names))
        object.__setattr__(self, "extensions", tuple(extension.lower().lstrip(".") for extension in extensions))
        object.__setattr__(self, "required", required)
        object.__setattr__(self, "parts", parts)

    @classmethod
    def image(cls) -> "Field":
        """The sample's one image, however it is named."""
        return cls("image", "rgb", "img", "images", extensions=IMAGE_EXTENSIONS)

    @classmethod
    def images(cls, *, videos: bool = False) -> "Field":
        """All of a sample's images, of which it may have none. With `videos`, any of them may be a video."""
        extensions = (*IMAGE_EXTENSIONS, *VIDEO_EXTENSIONS * videos)
        return cls("images", "image", "rgb", "img", extensions=extensions, required=False, parts="all")

    @classmethod
    def video(cls) -> "Field":
        """The sample's one video: a file, or a folder of frames. `Samples.videos` describes it."""
        return cls("video", "videos", extensions=(*VIDEO_EXTENSIONS, FRAMES))

    @classmethod
    def key(cls, *names: str) -> "Field":
        """Makes the first of these columns that a table has its rows' keys. They need not be unique."""
        return cls(KEY, *names, required=False)

    @classmethod
    def label(cls, *names: str) -> "Field":
        """A class, stored as its number or its name. `Samples.integers` numbers it alike in every split and part."""
        return cls(*names)._as("label")

    @classmethod
    def objects(cls) -> "Field":
        """An image's boxes and masks, as COCO, YOLO or the Hub store them. `daliload.read_objects` reads it."""
        return cls("objects", "annotations", extensions="json")._as("objects")

    @classmethod
    def label_map(cls) -> "Field":
        """A class for each of an image's pixels. `daliload.read_label_maps` reads it."""
        names = (
            "label_map",
            "segmentation",
            "segmentation_map",
            "annotation",
            "seg",
            "semseg",
            "mask",
            "label",
            "labels",
        )
        return cls(*names, "annotations", "masks", extensions="png")._as("map")

    def _as(self, role: Role) -> "Field":
        object.__setattr__(self, "_role", role)
        return self

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names and then the extensions, in the order of preference."""
        return self.names + self.extensions

    @property
    def role(self) -> Role | None:
        """What it is to a source, such as the "image", "label" or "key". A label may be the name of a folder."""
        if KEY in self.names:
            return "key"
        if {"jpg", "mp4"}.intersection(self.extensions) or "rgb" in self.names:
            return "image"
        return "label" if "cls" in self.spellings else getattr(self, "_role", None)


def image_field(name: str) -> Field:
    """A bare KEY.jpg is a sample's photo, and no other modality."""
    return Field("rgb", "image", extensions=IMAGE_EXTENSIONS) if name == "rgb" else Field(name)


def check_multi_label(value: object) -> None:
    if not isinstance(value, bool | str) or str(value).lower() in ("", "true", "false") * isinstance(value, str):
        raise ValueError(f"multi_label must be True, False or the labels' separator, not {value!r}.")


LABEL = Field("cls", "label", "class", "cls_id", "labels")
CAPTION = Field("caption", "text", extensions=("txt", "json"))
