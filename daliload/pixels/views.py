"""Pixel work, described as data: what a recipe declares once, and what it chooses for each batch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_choice, check_count, check_flags
from daliload.pixels.step import PixelStep

# How far each filter reaches, in pixels of the coarser image.
FILTER_RADII = {"nearest": 0, "bilinear": 1, "bicubic": 2, "lanczos": 3, "random": 2}
FILTERS_OF_PILLOW = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by its numbers


class Input(NamedTuple):
    """An image that is decoded once, for all the views of it."""

    field: str
    channels: str
    exif_transpose: bool
    on_white: bool = False

    @classmethod
    def of(cls, view: "View") -> "Input":
        return cls(view.field, view.channels, view.exif_transpose, view.on_white and view.channels != "index")


@dataclass(frozen=True)
class Pieces:
    """Lets a view show any number of images in a row, each at its own size, cut into patches or tiles.

    The view's tensor is then [pieces, channels, side, side], or with `layout="HWC"` [pieces, side, side, channels].
    Pieces go by row, by crop, and within a crop from left to right and then down.

    Args:
        side: Of a square piece. Each output size must be a multiple of `side * merge`.
        merge: Keep blocks of `merge` x `merge` pieces together.
        frames: Repeat each piece as a video would, which gives [pieces, channels, frames, side, side].
        per_row: Pad each row with pieces of zeros, which gives [batch, per_row, ...]. "most": to the batch's longest.
    """

    side: int
    _: KW_ONLY
    merge: int = 1
    frames: int = 1
    per_row: int | str | None = None

    def __post_init__(self) -> None:
        for name in ("side", "merge", "frames"):
            check_count(name, getattr(self, name))
        if self.per_row not in (None, "most"):
            check_count("per_row", self.per_row)


@dataclass(frozen=True)
class View:
    """An image tensor of the batch: decoded, cropped, resized, flipped, changed by its steps and normalised.

    Args:
        field: The recipe's field that holds the image.
        size: The output's side, or (height, width). None: as `Crops.size` says, which is one size for a batch.
        interpolation: "bilinear", "bicubic", "lanczos" or "nearest"; or "random", which draws one of the first two.
        antialias: Widen the filter when shrinking, as Pillow does.
        channels: "rgb" (3 channels), "gray", "depth" (16-bit grey) or "index" (palette indices or grey values).
        mean, std: On a scale of 0 to 1; one number, or one for each channel.
        dtype: "float32", "float16", "bfloat16", or "uint8", which is not normalised.
        layout: "CHW" gives [batch, channels, height, width], and "HWC" gives [batch, height, width, channels].
        channels_last: Store a "CHW" tensor in torch's `channels_last` memory format.
        exif_transpose: Apply the EXIF orientation. Sizes and crops are then those of the upright image.
        grid: The side of the patch grid of `Crops.hidden`.
        channel: For "index": which channel of a colour image holds the labels.
        lookup: For "index": 256 values that replace the stored ones, before a crop is padded.
        finish: `finish(batch, xp)` returns the final array. `xp` is NumPy on the CPU and CuPy on a GPU.
        steps: `PixelStep`s, which run in this order. `daliload.steps` has the built-in ones.
        padding: The stored level of what lies outside the image, such as 255 for a label that the loss ignores.
        pieces: For any number of images in a row, each at its own size.
        on_white: Put an image with transparency on white, as transformers' processors do. Otherwise alpha is dropped.
        frames: For a video: how many frames a clip has. The tensor is then [batch, frames, channels, height, width].
        clips: How many clips a row has. With more than one, the tensor is [batch, clips, frames, ...].
        padded: Each row has its own `Crops.size`, and is padded at the right and bottom with 0 after normalising: to
            `size`, or without one to the batch's largest.
    """

    field: str = "image"
    _: KW_ONLY
    size: int | Sequence[int] | None = 224
    interpolation: str = "bilinear"
    antialias: bool = True
    channels: str = "rgb"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    dtype: str = "float32"
    layout: str = "CHW"
    channels_last: bool = False
    exif_transpose: bool = False
    grid: int | None = None
    channel: int = 0
    lookup: tuple[int, ...] | None = None
    finish: Callable[[Any, ModuleType], Any] | None = None
    steps: Sequence[PixelStep] = ()
    padding: int = 0
    pieces: Pieces | None = None
    on_white: bool = False
    frames: int | None = None
    clips: int = 1
    padded: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.steps, Iterable):
            raise ValueError(f"steps must be a list, as in steps=[{self.steps!r}].")
        object.__setattr__(self, "steps", tuple(self.steps))
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        check_choice("interpolation", self.interpolation, tuple(FILTER_RADII))
        check_choice("channels", self.channels, ("rgb", "gray", "depth", "index"))
        check_choice("dtype", self.dtype, ("float32", "float16", "bfloat16", "uint8"))
        check_choice("layout", self.layout, ("CHW", "HWC"))
        check_flags(on_white=self.on_white, padded=self.padded)
        check_flags(antialias=self.antialias, channels_last=self.channels_last, exif_transpose=self.exif_transpose)
        sides = self.size if isinstance(self.size, list | tuple) and len(self.size) == 2 else (self.size, self.size)
        if self.size is not None:
            for side in sides:
                check_count("size", side)
            object.__setattr__(self, "size", tuple(sides))
        for setting in ("mean", "std"):
            object.__setattr__(self, setting, self._per_channel(setting))
        self._check_combination()
        self._check_steps()
        self._check_pieces()
        self._check_frames()

    def _per_channel(self, setting: str) -> tuple[float, ...]:
        value = getattr(self, setting)
        try:
            values = np.broadcast_to(np.asarray(value, float), self.channel_count)
        except (TypeError, ValueError):
            raise ValueError(f"{setting} must be a number or {self.channel_count} of them, not {value!r}.") from None
        if not ((values <= 1) & (values > 0 if setting == "std" else values >= -1)).all():
            raise ValueError(f"{setting}={value!r} is not on the scale of 0 to 1. Divide levels by 255.")
        return tuple(values.tolist())

    def _check_combination(self) -> None:
        if self.channels == "depth" and self.dtype == "uint8":
            raise ValueError('dtype="uint8" cannot hold 16-bit depth. Choose a float dtype.')
        if self.channels == "index" and self.interpolation != "nearest":
            raise ValueError('channels="index" needs interpolation="nearest", since any other invents labels.')
        if self.channel not in (0, 1, 2):
            raise ValueError(f"channel must be 0, 1 or 2, not {self.channel!r}.")
        if self.lookup is not None and (len(self.lookup) != 256 or not all(0 <= n < 256 for n in self.lookup)):
            raise ValueError("lookup must be 256 numbers from 0 to 255.")
        if (self.padded or self.size is None) and (self.grid or self.pieces):
            raise ValueError("A view that is padded or has no size can have no grid or pieces.")
        if self.padded and any(step.paired for step in self.steps):
            raise ValueError("The images of a padded view differ in size, so it can have no paired step.")
        if self.grid is not None:
            check_count("grid", self.grid)
            if any(side % self.grid for side in self.shape):
                raise ValueError(f"size {self.shape} must be a multiple of grid={self.grid}.")
        if self.padding not in range(65536 if self.channels == "depth" else 256):
            raise ValueError(f"padding must be a level that the image can hold, not {self.padding!r}.")

    def _check_steps(self) -> None:
        for step in self.steps:
            if not isinstance(step, PixelStep):
                raise ValueError(f"steps takes instances of daliload.PixelStep, not {step!r}.")
            name = type(step).__name__
            if step.rgb_only and self.channels != "rgb":
                raise ValueError(f'{name} needs channels="rgb", unless it sets rgb_only = False.')
            if step.whole_levels and (step.normalized or self.channels == "depth"):
                raise ValueError(f"{name} asks for whole_levels, which neither depth nor normalised pixels have.")
            if "size" in step.parameters:
                raise ValueError(f'{name} has a parameter "size", which is the name of the image\'s. Rename it.')
            if step.selective and not step.parameters:
                raise ValueError(f"{name} is selective and has no parameter, so it would never run.")
            if step.paired and ("partner" not in step.parameters or step.selective or self.pieces):
                raise ValueError(f'{name} is paired: it needs a parameter "partner", and not selective or pieces.')
        if (stages := [step.normalized for step in self.steps]) != sorted(stages):
            raise ValueError("List the steps that run before normalising first.")

    def _check_pieces(self) -> None:
        if self.pieces is None:
            return
        if not isinstance(self.pieces, Pieces):
            raise ValueError(f"pieces must be a daliload.Pieces, not {self.pieces!r}.")
        if self.grid or self.channels_last or (self.pieces.frames > 1 and self.layout == "HWC"):
            raise ValueError('A view with pieces can have neither grid nor channels_last, nor frames with "HWC".')

    def _check_frames(self) -> None:
        check_count("clips", self.clips)
        if self.frames is not None:
            check_count("frames", self.frames)
            if self.pieces or self.channels not in ("rgb", "gray"):
                raise ValueError('A view with frames has no pieces, and its channels are "rgb" or "gray".')
        elif self.clips > 1:
            raise ValueError("A view with clips needs `frames`.")

    @property
    def varies(self) -> bool:
        """Whether each crop has its own size."""
        return bool(self.pieces or self.padded or self.size is None)

    @property
    def time_axes(self) -> tuple[int, ...]:
        """Those between the batch's axis and an image's."""
        return () if self.frames is None else (self.clips, self.frames)[self.clips == 1 :]

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width; 1 x 1 without a `size`."""
        height, width = np.broadcast_to(self.size or 1, 2).tolist()
        return height, width

    @property
    def channel_count(self) -> int:
        """3 for "rgb", and otherwise 1."""
        return 3 if self.channels == "rgb" else 1


@dataclass
class Crops:
    """What a recipe returns for a view. The batch holds the view's pixels in its place.

    Args:
        box: [batch, 4]: top, left, height and width in the image's pixels. Integers crop and then resize. Floats may
            have fractions, and are as a resize and then a crop: the filter also reads the pixels around the box.
        flip: bool [batch]: mirror left and right.
        hidden: bool [batch, grid, grid]: these patches of the output are 0, after normalising.
        present: bool [batch]: where False, nothing is decoded and the output is 0.
        steps: For each of the view's steps, a dict of parameters: one value, or an array [batch, ...].
        size: For a view with pieces, padding or no size: int [crops, 2], each output's height and width.
        image: For a view with pieces: int [crops], which of the field's images each crop shows. None: each in turn.
        frames: For a video: int [batch, frames], the number of each frame. For a view without `frames`, int [crops].

    For a view with pieces, every array has an entry for each crop, and one that is not `present` is left out. For a
    view with several clips, every array has an entry for each clip, row after row.
    """

    box: Array
    _: KW_ONLY
    flip: Any = False
    hidden: Array | None = None
    present: Any = True
    steps: Sequence[Mapping[str, Any]] = ()
    size: Array | None = None
    image: Array | None = None
    frames: Array | None = None
    linear: Any = field(default=False, init=False, repr=False)  # drawn by the loader, for interpolation="random"
