"""A VAE's outputs for one image, as they are stored: `KEY.latent.npy`, and what it was made from in `KEY.json`."""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from daliload.base.arrays import Array
from daliload.recipes.fields import Field

FIELDS = {"latent": Field("latent"), "facts": Field(extensions="json")}
_Pair = tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**31)], Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]


class Facts(msgspec.Struct):
    version: Literal[1]
    key: str
    caption: Any
    original_size: _Pair  # height and width
    target_size: _Pair
    crop_top_lefts: list[_Pair]  # of the image, and then of the flipped one if that is stored
    shape: tuple[int, int, int]  # of one latent
    vae: str
    scale: float
    shift: float


def checked(latent: Array, facts: Facts) -> Array:
    """float16 [unflipped and flipped, mean and deviation, channels, height, width]"""
    if latent.shape != (len(facts.crop_top_lefts), 2, *facts.shape) or latent.dtype.kind != "f" or not latent.size:
        raise ValueError(f"it is {latent.dtype} {list(latent.shape)}, and its JSON says otherwise")
    if not np.isfinite(latent).all():
        raise ValueError("it holds numbers that are not finite; SDXL's VAE gives such in float16")
    return latent


def encoded(model: Any, pixels: Any) -> Array:
    """[batch, 2, channels, height, width], from diffusers' VAE, or from what returns a mean and a deviation."""
    if hasattr(model, "encode"):
        found = model.encode(pixels.to(getattr(model, "dtype", pixels.dtype))).latent_dist
        parts = found.mean, found.std
    elif not isinstance(parts := model(pixels), tuple | list) or len(parts) != 2:
        raise ValueError("The model must be one of diffusers' VAEs, or return a mean and a standard deviation.")
    stored = np.stack([own.float().cpu().numpy() for own in parts], axis=1).astype(np.float16)
    if not np.isfinite(stored).all():
        raise ValueError("The VAE gives numbers that are not finite in float16. Run it in float32 or bfloat16.")
    return stored
