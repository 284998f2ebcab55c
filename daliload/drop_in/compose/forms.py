"""What an image is between two steps of a transform. That is found by running them, and never predicted."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

PILLOW, ARRAY, TENSOR = "a Pillow image", "an array", "a tensor"
_CHANNELS_OF_MODE = {"RGB": 3, "L": 1}
_TENSOR_TYPES = ("torch.Tensor", "torchvision.tv_tensors._image.Image")


class Form(NamedTuple):
    kind: str
    channels: int  # 1 or 3
    dtype: str
    size: tuple[int, int]  # height and width

    def is_like(self, other: "Form | None") -> bool:
        """Whether they differ in size alone."""
        return other is not None and self[:3] == other[:3]


def type_name(thing: Any) -> str:
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def form_of(image: Any) -> Form | None:
    """None for anything but one grey or RGB image: an array [height, width, channels], or a tensor in torch's order."""
    if isinstance(image, Image.Image):
        channels = _CHANNELS_OF_MODE.get(image.mode)
        return Form(PILLOW, channels, "uint8", image.size[::-1]) if channels else None
    if type(image) in (np.ndarray, np.memmap):
        if image.ndim == 2:
            return Form(ARRAY, 1, image.dtype.name, image.shape)
        if image.ndim == 3 and image.shape[2] in (1, 3):
            return Form(ARRAY, image.shape[2], image.dtype.name, image.shape[:2])
    if type_name(image) in _TENSOR_TYPES and image.is_cpu and image.ndim == 3 and len(image) in (1, 3):
        return Form(TENSOR, len(image), str(image.dtype).removeprefix("torch."), tuple(image.shape[1:]))
    return None


def as_pixels(image: Any, form: Form) -> Any:
    """An 8-bit image as the engine takes it: a Pillow image, or an array [height, width] or [height, width, 3]."""
    if form.kind == PILLOW:
        return image
    pixels = image.numpy().transpose(1, 2, 0) if form.kind == TENSOR else np.asarray(image)
    return pixels.reshape(form.size) if form.channels == 1 else pixels
