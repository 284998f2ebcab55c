"""Pixel work, described as data: what a recipe declares once, and what it chooses for each batch."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_choice, check_count, check_flags

COLOR_STEPS = ("jitter", "gray", "blur", "solarize")


class Input(NamedTuple):
    """An image that is decoded once, for all the views of it."""

    field: str
    channels: str
    exif_transpose: bool

    @classmethod
    def of(cls, view: "View") -> "Input":
        return cls(view.field, view.channels, view.exif_transpose)


@dataclass(frozen=True)
class View:
    """An image tensor of the batch: decoded, cropped, resized, flipped, coloured and normalised, in that order.

    Args:
        field: The recipe's field that holds the image.
        size: The output's side, or (height, width).
        interpolation: "bilinear", "bicubic" or "nearest".
        antialias: Widen the filter when shrinking, as Pillow does.
        channels: "rgb" (3 channels), "gray", "depth" (16-bit grey) or "index" (palette indices or grey values).
        mean, std: On a scale of 0 to 1; one number, or one for each channel.
        dtype: "float32", "float16", "bfloat16", or "uint8", which is not normalised.
        layout: "CHW" gives [batch, channels, height, width], and "HWC" gives [batch, height, width, channels].
        channels_last: Store a "CHW" tensor in torch's `channels_last` memory format.
        exif_transpose: Apply the EXIF orientation. Sizes and crops are then those of the upright image.
        color: The steps of `Color` that the recipe uses: any of "jitter", "gray", "blur" and "solarize".
        grid: The side of the patch grid of `Crops.hidden`.
        channel: For "index": which channel of a colour image holds the labels.
        lookup: For "index": 256 values that replace the stored ones, before a crop is padded with 0.
        finish: `finish(batch, xp)` returns the final array. `xp` is NumPy on the CPU and CuPy on a GPU.
    """

    field: str = "image"
    _: KW_ONLY
    size: int | Sequence[int] = 224
    interpolation: str = "bilinear"
    antialias: bool = True
    channels: str = "rgb"
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    dtype: str = "float32"
    layout: str = "CHW"
    channels_last: bool = False
    exif_transpose: bool = False
    color: tuple[str, ...] = ()
    grid: int | None = None
    channel: int = 0
    lookup: tuple[int, ...] | None = None
    finish: Callable[[Any, ModuleType], Any] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        check_choice("interpolation", self.interpolation, ("bilinear", "bicubic", "nearest"))
        check_choice("channels", self.channels, ("rgb", "gray", "depth", "index"))
        check_choice("dtype", self.dtype, ("float32", "float16", "bfloat16", "uint8"))
        check_choice("layout", self.layout, ("CHW", "HWC"))
        check_flags(antialias=self.antialias, channels_last=self.channels_last, exif_transpose=self.exif_transpose)
        sides = self.size if isinstance(self.size, list | tuple) and len(self.size) == 2 else (self.size, self.size)
        for side in sides:
            check_count("size", side)
        object.__setattr__(self, "size", tuple(sides))
        for setting in ("mean", "std"):
            object.__setattr__(self, setting, self._per_channel(setting))
        for step in self.color:
            check_choice("color", step, COLOR_STEPS)
        self._check_combination()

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
        if self.color and self.channels != "rgb":
            raise ValueError(f'color needs channels="rgb", not {self.channels!r}.')
        if self.channels == "depth" and self.dtype == "uint8":
            raise ValueError('dtype="uint8" cannot hold 16-bit depth. Choose a float dtype.')
        if self.channels == "index" and self.interpolation != "nearest":
            raise ValueError('channels="index" needs interpolation="nearest", since any other invents labels.')
        if self.channel not in (0, 1, 2):
            raise ValueError(f"channel must be 0, 1 or 2, not {self.channel!r}.")
        if self.lookup is not None and (len(self.lookup) != 256 or not all(0 <= n < 256 for n in self.lookup)):
            raise ValueError("lookup must be 256 numbers from 0 to 255.")
        if self.grid is not None:
            check_count("grid", self.grid)
            if any(side % self.grid for side in self.shape):
                raise ValueError(f"size {self.shape} must be a multiple of grid={self.grid}.")

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        height, width = np.broadcast_to(self.size, 2).tolist()
        return height, width

    @property
    def channel_count(self) -> int:
        """3 for "rgb", and otherwise 1."""
        return 3 if self.channels == "rgb" else 1


@dataclass(kw_only=True)
class Color:
    """The colour steps of a batch, in the order in which they run. Each is one value, or an array [batch].

    Args:
        gain, offset: A pixel, on a scale of 0 to 1, becomes gain * pixel + offset. These may be [batch, 3].
        contrast: A factor about each channel's mean, or with `contrast_about_gray` about the mean grey level.
        saturation: A factor about each pixel's grey level.
        hue: A rotation in YIQ space, in turns. The step "jitter" is all of the above, and then clips.
        gray: Whether to replace the colours with their grey level.
        blur: The Gaussian's sigma in pixels; 0 for none.
        solarize: Whether to invert the values from 0.5 up.
    """

    gain: Any = 1.0
    offset: Any = 0.0
    contrast: Any = 1.0
    contrast_about_gray: bool = False
    saturation: Any = 1.0
    hue: Any = 0.0
    gray: Any = False
    blur: Any = 0.0
    solarize: Any = False


@dataclass
class Crops:
    """What a recipe returns for a view. The batch holds the view's pixels in its place.

    Args:
        box: int [batch, 4]: top, left, height and width in the image's pixels. What lies outside the image is 0.
        flip: bool [batch]: mirror left and right.
        color: For a view that declares colour steps.
        hidden: bool [batch, grid, grid]: these patches of the output are 0, after normalising.
        present: bool [batch]: where False, nothing is decoded and the output is 0.
    """

    box: Array
    _: KW_ONLY
    flip: Any = False
    color: Color | None = None
    hidden: Array | None = None
    present: Any = True
