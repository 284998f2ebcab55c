"""A VAE's outputs for one image, as they are stored: `KEY.latent.npy`, and what it was made from in `KEY.json`."""

from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from daliload.base.arrays import Array
from daliload.base.identity import identity
from daliload.recipes.fields import Field

VERSION: Literal[2] = 2
FIELDS = {"latent": Field("latent"), "facts": Field(extensions="json")}
_Pair = tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**31)], Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]
_NO_VAE = "The model must be one of diffusers' VAEs for images, or return a mean and a standard deviation."


class Vae(NamedTuple):
    """A model sees (latent - shift - means) x scale / deviations."""

    name: str
    scale: float
    shift: float
    means: tuple[float, ...] = ()  # of each channel, if it declares them
    deviations: tuple[float, ...] = ()


class Facts(msgspec.Struct):
    version: Literal[1, 2]
    key: str
    caption: Any
    original_size: _Pair  # height and width
    target_size: _Pair
    crop_top_lefts: list[_Pair]  # of the image, and then of the flipped one if that is stored
    shape: tuple[int, int, int]  # of one latent
    vae: str
    scale: float
    shift: float
    means: tuple[float, ...] = ()  # These two are since version 2.
    deviations: tuple[float, ...] = ()

    @property
    def made_by(self) -> Vae:
        return Vae(self.vae, self.scale, self.shift, self.means, self.deviations)


def vae_of(model: Any) -> Vae:
    config = getattr(model, "config", {})
    if hasattr(model, "encode") and hasattr(model, "bn"):
        raise ValueError("This VAE normalises its latents by a batch norm, which cannot be stored. " + _NO_VAE)
    return Vae(
        config.get("_name_or_path") or _name_by_weights(model),
        float(config.get("scaling_factor") or 1),
        float(config.get("shift_factor") or 0),
        tuple(map(float, config.get("latents_mean") or ())),
        tuple(map(float, config.get("latents_std") or ())),
    )


def _name_by_weights(model: Any) -> str:
    """For one that was built in code. The signs of its weights are the same in every precision."""
    first = next(iter(model.parameters()), None) if hasattr(model, "parameters") else None
    return f"{type(model).__name__} #{identity(model if first is None else first.signbit())[:8]}"


def first_vae(records: list[Any]) -> Vae | None:
    for record in records:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(record, Facts).made_by
    return None


def checked(latent: Array, facts: Facts) -> Array:
    """float16 [unflipped and flipped, mean and deviation, channels, height, width]"""
    if latent.shape != (len(facts.crop_top_lefts), 2, *facts.shape) or latent.dtype.kind != "f" or not latent.size:
        raise ValueError(f"it is {latent.dtype} {list(latent.shape)}, and its JSON says otherwise")
    if {len(facts.means), len(facts.deviations)} - {0, facts.shape[0]} or 0 in facts.deviations:
        raise ValueError("its JSON lacks a mean or a deviation above 0 for some of its channels")
    if not np.isfinite(latent).all():
        raise ValueError("it holds numbers that are not finite; SDXL's VAE gives such in float16")
    return latent


def normalised(latent: Array, vae: Vae) -> Array:
    """float32 [batch, channels, height, width]"""
    latent = latent - np.float32(vae.shift)
    if vae.means:
        latent -= np.array(vae.means, np.float32)[:, None, None]
    if vae.deviations:
        latent /= np.array(vae.deviations, np.float32)[:, None, None]
    return latent * np.float32(vae.scale)


def encoded(model: Any, pixels: Any) -> Array:
    """float16 [batch, mean and deviation, channels, height, width]"""
    parts = _mean_and_deviation(model, pixels)
    if not isinstance(parts, tuple | list) or len(parts) != 2 or getattr(parts[0], "ndim", 0) != 4:
        raise ValueError(_NO_VAE)
    stored = np.stack([part.float().cpu().numpy() for part in parts], axis=1).astype(np.float16)
    if not np.isfinite(stored).all():
        raise ValueError("The VAE gives numbers that are not finite in float16. Run it in float32 or bfloat16.")
    return stored


def _mean_and_deviation(model: Any, pixels: Any) -> Any:
    if not hasattr(model, "encode"):
        return model(pixels)
    if any("temp" in setting for setting in getattr(model, "config", {})):  # as in temporal_compression_ratio
        raise ValueError("This VAE is one for videos. " + _NO_VAE)
    output = model.encode(pixels.to(getattr(model, "dtype", pixels.dtype)))
    if hasattr(output, "latent_dist"):
        return output.latent_dist.mean, output.latent_dist.std
    for name in ("latent", "latents"):  # of a VAE that draws nothing
        if hasattr(output, name):
            return getattr(output, name), getattr(output, name) * 0
    return None
