"""How each family of processors sizes an image, and which tokens stand for it."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import listed
from daliload.pixels.views import FILTERS_OF_PILLOW, Pieces
from daliload.recipes.crops import box_of_resized, whole_image

_IDEFICS_LARGEST_SIDE = 4096
_QWEN_LARGEST_RATIO = 200
Size = tuple[int, int]


class Picture(NamedTuple):
    """What stands in the place of one image token of a text."""

    number: int  # among its sample's images and videos
    sizes: tuple[Size, ...]  # at which the model sees it
    frames: tuple[int, ...] = ()  # of a video
    seconds: float = 0  # that a step of its time lasts


class Family(ABC):
    """Holds plain values alone, which say all that an image's geometry depends on."""

    pieces: Pieces
    boundary: str  # the token that an image's tokens begin and end with
    takes_bounds: ClassVar[bool] = True  # whether its model may be given `cu_seq_lens_q` and the like

    def __init__(self, processor: Any) -> None:
        self.image_token = self.boundary = str(processor.image_token)

    @abstractmethod
    def outputs(self, height: int, width: int) -> tuple[Size, ...]:
        """The sizes at which the model sees an image. Raises ValueError for one that it cannot take."""

    @abstractmethod
    def text(self, outputs: tuple[Size, ...]) -> str:
        """What stands in such an image's place."""

    def boxes(self, sizes: Array) -> Array:
        return whole_image(sizes)


class Idefics3(Family):
    """Tiles, and then the whole image as one more."""

    def __init__(self, processor: Any) -> None:
        super().__init__(processor)
        images = processor.image_processor
        self.boundary, self._tokens = str(processor.fake_image_token), int(processor.image_seq_len)
        self._splits, self._side = bool(images.do_image_splitting), int(images.max_image_size["longest_edge"])
        self._longest = int(_size(images, "longest_edge") or 0) if images.do_resize else None
        if self._longest == 0:
            raise ValueError("The processor's size must have a longest_edge.")
        self.pieces = Pieces(self._side, per_row="most")

    def outputs(self, height: int, width: int) -> tuple[Size, ...]:
        tile = self._side, self._side
        if not self._splits:
            return (tile,)
        if self._longest:
            wide, (height, width) = width >= height, _scaled(height, width, self._longest)
            height, width = (max(height + height % 2, 1), width) if wide else (height, max(width + width % 2, 1))
            if max(height, width) > _IDEFICS_LARGEST_SIDE:
                height, width = (max(side, 1) for side in _scaled(height, width, _IDEFICS_LARGEST_SIDE))
        height, width = map(self._raised, _scaled(height, width, self._raised(max(height, width))))
        return (tile,) if (height, width) == tile else ((height, width), tile)

    def _raised(self, side: int) -> int:
        return max(-(-side // self._side), 1) * self._side

    def text(self, outputs: tuple[Size, ...]) -> str:
        tile, lines = self.image_token * self._tokens, []
        for height, width in outputs[:-1]:
            for row in range(1, height // self._side + 1):
                columns = range(1, width // self._side + 1)
                lines.append("".join(f"{self.boundary}<row_{row}_col_{column}>{tile}" for column in columns))
            lines.append("")
        return "\n".join([*lines, f"{self.boundary}<global-img>{tile}{self.boundary}"])


class Qwen(Family):
    """The image at about its own size, with a token for each block of patches."""

    def __init__(self, processor: Any) -> None:
        super().__init__(processor)
        images = processor.image_processor
        self.pieces = Pieces(images.patch_size, merge=images.merge_size, frames=images.temporal_patch_size)
        self.block = self.pieces.side * self.pieces.merge
        self._least = getattr(images, "min_pixels", None) or _size(images, "shortest_edge")
        self._most = getattr(images, "max_pixels", None) or _size(images, "longest_edge")
        if not (images.do_resize and self._least and self._most):
            raise ValueError("The processor must resize, and its size needs a shortest_edge and a longest_edge.")

    def outputs(self, height: int, width: int) -> tuple[Size, ...]:
        return (self.sized(height, width, self._least, self._most),)

    def sized(self, height: int, width: int, least: Any, most: Any) -> Size:
        """In whole blocks, and with an area from `least` to `most`."""
        if max(height, width) > _QWEN_LARGEST_RATIO * min(height, width):
            raise ValueError(f"an image of {width}x{height} pixels has a ratio of sides over {_QWEN_LARGEST_RATIO}")
        block, sides = self.block, (height, width)
        blocks = [round(side / block) for side in sides]
        if blocks[0] * blocks[1] * block**2 > most:
            shrink = math.sqrt(height * width / most)
            blocks = [max(1, math.floor(side / shrink / block)) for side in sides]
        elif blocks[0] * blocks[1] * block**2 < least:
            growth = math.sqrt(least / (height * width))
            blocks = [math.ceil(side * growth / block) for side in sides]
        return blocks[0] * block, blocks[1] * block

    def text(self, outputs: tuple[Size, ...]) -> str:
        return self.image_token * (math.prod(outputs[0]) // self.block**2)


class Llava(Family):
    """A square from the centre, with a fixed number of tokens."""

    takes_bounds = False  # The model hands them on to its vision tower.

    def __init__(self, processor: Any) -> None:
        super().__init__(processor)
        images = processor.image_processor
        self._shorter, self._resized = _size(images, "shortest_edge"), (_size(images, "height"), _size(images, "width"))
        crops = getattr(images, "do_center_crop", False)
        side, other = (images.crop_size["height"], images.crop_size["width"]) if crops else self._resized
        pads = getattr(images, "do_pad", False)
        if pads or not (images.do_resize and side and side == other and processor.patch_size):
            raise ValueError("The processor must resize or crop to a square, without do_pad, and have a patch_size.")
        self._tokens = (side // processor.patch_size) ** 2 + processor.num_additional_image_tokens
        if processor.vision_feature_select_strategy == "default":
            self._tokens -= 1
        self.pieces = Pieces(side)

    def outputs(self, height: int, width: int) -> tuple[Size, ...]:
        return ((self.pieces.side, self.pieces.side),)

    def text(self, outputs: tuple[Size, ...]) -> str:
        return self.image_token * self._tokens

    def boxes(self, sizes: Array) -> Array:
        if self._shorter:
            resized = np.floor(self._shorter * sizes / sizes.min(axis=1, keepdims=True))
        else:
            resized = np.broadcast_to(self._resized, sizes.shape)
        return box_of_resized(sizes, resized, (resized - self.pieces.side) // 2, self.pieces.side)


_FAMILIES: dict[str, type[Family]] = {
    "Idefics3Processor": Idefics3,
    "SmolVLMProcessor": Idefics3,
    "Qwen2VLProcessor": Qwen,
    "Qwen2_5_VLProcessor": Qwen,
    "Qwen3VLProcessor": Qwen,
    "LlavaProcessor": Llava,
}


def library_class(processor: Any) -> type:
    """A user's subclass counts as its base. The library's own may treat images otherwise, so they do not."""
    kinds = type(processor).__mro__
    return next((kind for kind in kinds if kind.__module__.startswith("transformers.")), kinds[0])


def family_of(processor: Any) -> Family:
    known = library_class(processor)
    if known.__name__ not in _FAMILIES:
        raise ValueError(
            f"The processor {type(processor).__name__} is not known. The vlm recipe takes {listed(_FAMILIES)}; "
            "for another, write a recipe with `capacity` and a view with `pieces`."
        )
    return _FAMILIES[known.__name__](processor)


def pixel_settings(processor: Any, part: str = "image_processor") -> dict[str, Any]:
    """A view's filter and statistics."""
    images = getattr(processor, part)
    resample = getattr(images.resample, "value", images.resample)
    if (interpolation := FILTERS_OF_PILLOW.get(resample, resample)) not in FILTERS_OF_PILLOW.values():
        raise ValueError(f"The processor's resample={resample!r} is not one of {listed(FILTERS_OF_PILLOW.values())}.")
    white = 255 * images.rescale_factor if images.do_rescale else 255
    mean, std = (images.image_mean, images.image_std) if images.do_normalize else (0, 1)
    return {
        "interpolation": interpolation,
        "mean": np.divide(mean, white).tolist(),
        "std": np.divide(std, white).tolist(),
    }


def _size(images: Any, name: str) -> Any:
    return images.size.get(name) if isinstance(images.size, dict) else getattr(images.size, name, None)


def _scaled(height: int, width: int, longer: int) -> Size:
    """The other side is truncated, with the processor's own rounding errors."""
    ratio = width / height
    return (int(longer / ratio), longer) if width >= height else (longer, int(longer * ratio))
