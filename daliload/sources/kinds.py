"""The kinds of field. A format asks a field's kind how it is stored, and knows no kind's extensions itself."""

from dataclasses import dataclass

from daliload.sources.content.extensions import FRAMES, IMAGE_EXTENSIONS, VIDEO_EXTENSIONS


@dataclass(frozen=True)
class Kind:
    """What a field holds, and how that is stored. `Field.of(kind)` reads it.

    Args:
        name: What messages call it, such as "audio".
        names: The names that its columns, members and folders usually have, best first.
        extensions: Those of its files, in lower case and without a dot.
        is_file: Whether a text in a table's cell is the path of a file, and not the value itself.
        leads: Whether a sample is made around it, as around a photo. Each such file in a class folder is then a sample,
            a column such as `file_name` names it, and its path is its row's key.
        timed: Whether it runs in time. Data with a column such as `start` is then refused, since all of it is read.
        in_frames: Whether it is video, which may also be stored as a folder of images.
    """

    name: str
    names: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    is_file: bool = False
    leads: bool = False
    timed: bool = False
    in_frames: bool = False

    def __post_init__(self) -> None:
        for setting in ("names", "extensions"):
            spellings = getattr(self, setting)
            if isinstance(spellings, str):
                spellings = [spellings]
            object.__setattr__(self, setting, tuple(spelling.lower().lstrip(".") for spelling in spellings))
        if self.leads and not self.names:
            raise ValueError(f"The kind {self.name!r} leads its samples, so it needs `names` for its column.")

    @property
    def is_visual(self) -> bool:
        """Whether a Python data set may give it as pixels."""
        return self.in_frames or not set(self.extensions).isdisjoint(IMAGE_EXTENSIONS)


KEY_COLUMN = "__key__"
_MAP_NAMES = (
    *("label_map", "segmentation", "segmentation_map", "annotation", "seg", "semseg"),
    *("mask", "label", "labels", "annotations", "masks"),
)

IMAGE = Kind("image", ("image", "rgb", "img", "images"), IMAGE_EXTENSIONS, is_file=True, leads=True)
VIDEO = Kind(
    "video", ("video", "videos"), (*VIDEO_EXTENSIONS, FRAMES), is_file=True, leads=True, timed=True, in_frames=True
)
IMAGE_OR_VIDEO = Kind(
    "image or video",
    IMAGE.names + VIDEO.names,
    IMAGE.extensions + VIDEO.extensions,
    is_file=True,
    leads=True,
    in_frames=True,
)
STEPS = Kind("steps")  # of an episode
CAMERA = Kind("camera", is_file=True, timed=True, in_frames=True)
FURTHER_IMAGE = Kind("further image", (), IMAGE_EXTENSIONS, is_file=True)  # such as a depth map
LABEL_MAP = Kind("label map", _MAP_NAMES, IMAGE_EXTENSIONS, is_file=True)
FILE = Kind("file", is_file=True)
LABEL = Kind("label", ("cls", "label", "class", "cls_id", "labels"))
TEXT = Kind("text", ("caption", "text"), ("txt",))
OBJECTS = Kind("objects", ("objects", "annotations"), ("json",))
KEY = Kind("key", (KEY_COLUMN,))
VALUE = Kind("value")  # a number, an array or a record

# Label maps and photos are neither of these, whatever their files and folders are called.
NEVER_IMAGES = (LABEL, TEXT)
