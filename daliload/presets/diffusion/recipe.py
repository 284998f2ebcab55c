"""Batches of one shape from photos of many, with SDXL's conditioning and the captions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_flags, check_fraction, spelt
from daliload.pixels.views import Crops
from daliload.presets.diffusion import latents
from daliload.presets.diffusion.table import bucket_table, changed_tags, covering
from daliload.presets.images.base import ImagePreset
from daliload.recipes.abilities import Arranging, Precomputable
from daliload.recipes.base import Recipe
from daliload.recipes.captions import CaptionTokens, captions_among
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.crops import box_of_resized, nearest_bucket
from daliload.recipes.fields import CAPTION, Field
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.tokenizer import declared_length

_SIZE, _ORIGINAL = ("height", "width"), ("original_height", "original_width")
_USUAL_LENGTH = 77


@dataclass(kw_only=True, eq=False)
class Diffusion(ImagePreset, Arranging, Precomputable):
    """Gives `pixel_values` float32 [B,3,H,W] or `latents`; `original_sizes`, `crop_top_lefts` and `target_sizes` int64
    [B,2]; `caption_dropped` bool [B]; and `caption`, or each tokenizer's `input_ids` and `attention_mask`.
    """

    defaults, tiny_model = "diffusion", "daliload.presets.diffusion.models.Denoiser"
    size: int = PRESET
    step: int = PRESET
    min_side: int | None = PRESET
    max_side: int | None = PRESET
    buckets: Sequence[Sequence[int]] | None = PRESET
    group_size: int = PRESET
    distance: str = PRESET
    max_aspect_error: float | None = PRESET
    min_size: int = PRESET
    crop: str = PRESET
    flip: float = PRESET
    interpolation: str = PRESET
    caption_dropout: float = PRESET
    shuffle_tags: bool = PRESET
    keep_tags: int = PRESET
    tag_dropout: float = PRESET
    tokenizers: Sequence[Any] = PRESET
    max_length: int | Sequence[int] | None = PRESET
    latents: bool = PRESET
    latent_scale: float | None = PRESET
    latent_shift: float | None = PRESET

    def _build(self) -> None:
        check_choice("crop", self.crop, ("center", "random"))
        check_choice("distance", self.distance, ("ratio", "log"))
        check_flags(shuffle_tags=self.shuffle_tags, latents=self.latents)
        for name in ("flip", "caption_dropout", "tag_dropout"):
            check_fraction(name, getattr(self, name))
        for name, least in {"size": 1, "step": 1, "keep_tags": 0, "min_size": 0}.items():
            check_count(name, getattr(self, name), least)
        self._settle(buckets=self._table(), group_size=1 if self.group_size is None else self.group_size)
        self._targets = np.array(self.buckets)[:, ::-1]  # height first
        self._tokens, self._raw_captions = self._tokenizers(), False
        self.text_tokenizer = self._tokens[0].tokenizer if self._tokens else None
        if self.latents and self.crop == "random":
            raise ValueError(f"A latent cannot be cropped. Give {spelt('crop', 'center')}.")
        if self.latents:
            self.fields = latents.FIELDS
            return
        optional = {name: Field(name, required=False) for name in (*_SIZE, *_ORIGINAL)}
        self.fields = {
            "image": Field.image(),
            "caption": CAPTION,
            "record": Field(extensions="json", required=False),
        } | optional
        look = {"interpolation": self.interpolation, "mean": 0.5, "std": 0.5, "on_white": True}
        self.views = {"pixel_values": self._view("image", size=None, **look)}

    def arrangement(self) -> Arrangement:
        """Its rows draw alone. The setting `group_size` says how many share a bucket."""
        check_count("group_size", self.group_size)
        run = None if self.group_size == 1 else self.group_size
        keeps_its_shape = self.latents or self._raw_captions
        return Arrangement(buckets=self.buckets, bucket_run=run, fits_any_bucket=not keeps_its_shape)

    def bucket_of(self, samples: Samples) -> Array:
        if self.latents:
            sizes = np.array([own.target_size for own in samples.json("facts", latents.Facts)])
            matches = (sizes[:, None] == self._targets).all(axis=2)
            samples.reject(
                "facts", ~matches.any(axis=1), "it was made for another table of buckets; give the same size"
            )
            return matches.argmax(axis=1)
        sizes = samples.stated(_SIZE)
        sizes = sizes if sizes.all() else np.where(sizes.all(axis=1, keepdims=True), sizes, samples.sizes("image"))
        buckets, errors = nearest_bucket(sizes, self.buckets or (), log=self.distance == "log")
        return np.where(
            (errors >= (self.max_aspect_error or np.inf)) | (sizes.min(axis=1) < self.min_size), -1, buckets
        )

    def lengths_key(self) -> Any:
        return self.latents, self.distance, self.max_aspect_error, self.min_size, self.exif_transpose

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        batch, captions = (self._of_latents if self.latents else self._of_pixels)(samples, random)
        batch["target_sizes"] = self._targets[samples.buckets]
        texts = captions_among(
            samples, "facts" if self.latents else "caption", captions, random.integers("caption", 2**31), wrap=True
        )
        if self._raw_captions:
            return batch | {"caption": captions}
        if self.shuffle_tags or self.tag_dropout:
            most = (max(text.count(",") for text in texts) + 1,)
            draws = np.stack([random.uniform(purpose, shape=most) for purpose in ("tag order", "tag dropout")], axis=1)
            texts = [
                changed_tags(text, self.keep_tags, own, self.shuffle_tags, self.tag_dropout)
                for text, own in zip(texts, draws, strict=True)
            ]
        batch["caption_dropped"] = dropped = random.chance("caption dropout", self.caption_dropout)
        texts = ["" if gone else text for text, gone in zip(texts, dropped.tolist(), strict=True)]
        for number, tokens in enumerate(self._tokens, 1):
            batch |= {key + f"_{number}" * (number > 1): value for key, value in tokens.encode(texts).items()}
        return batch if self._tokens else batch | {"caption": texts}

    def for_evaluation(self) -> Recipe:
        return replace(self, crop="center", flip=0.0, caption_dropout=0.0, shuffle_tags=False, tag_dropout=0.0)

    def for_precomputing(self) -> Recipe:
        """Each image in its own bucket, with all its captions."""
        if self.latents or self.crop == "random":
            raise ValueError(
                f"Latents are made of photos, with one crop each. Give {spelt('crop', 'center')} and no `latents`."
            )
        plain = replace(self, flip=0.0, group_size=1)
        vars(plain).update(_raw_captions=True)
        return plain

    def precomputed(self, batch: dict[str, Any], model: Any) -> list[dict[str, Any]]:
        pixels, config = batch["pixel_values"], getattr(model, "config", {})
        stored = np.stack(
            [latents.encoded(model, own) for own in (pixels, *[pixels.flip(3)] * bool(self.flip))], axis=1
        )
        vae = (
            config.get("_name_or_path") or type(model).__name__,
            config.get("scaling_factor") or 1.0,
            config.get("shift_factor") or 0.0,
        )
        members = []
        for row, latent in enumerate(stored):
            original, target, (top, left), (_, other) = (
                batch[key][row].tolist() for key in ("original_sizes", "target_sizes", "crop_top_lefts", "far_margins")
            )
            corners = [(top, left), (top, other)][: len(latent)]
            facts = latents.Facts(
                1, batch["__key__"][row], batch["caption"][row], original, target, corners, latent.shape[2:], *vae
            )
            members.append({"latent.npy": latent, "json": msgspec.json.encode(facts)})
        return members

    def check_samples(self, samples: Samples) -> dict[str, Any]:
        targets = self._targets[samples.buckets]
        name = "{1}x{0}".format(*targets[0])
        if self.latents:
            return {"bucket": [name] * len(samples)}
        shares = 1 - targets.prod(axis=1) / covering(samples.sizes("image"), targets).prod(axis=1)
        return {"bucket": [name] * len(samples), "share cropped away": shares, f"share cropped away in {name}": shares}

    def preview_card(self, row: Row) -> Card:
        row.values.pop("latents", None)
        return super().preview_card(row)

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(settings={"size": 128, "step": 16})

    def _table(self) -> list[tuple[int, int]]:
        if self.buckets is None:
            least = self.min_side or max(self.size // 2 // self.step, 1) * self.step
            greatest = self.max_side or 2 * self.size // self.step * self.step
            table = bucket_table(self.size**2, self.step, least, greatest)
        elif isinstance(self.buckets, list | tuple) and all(np.shape(own) == (2,) for own in self.buckets):
            table = [(width, height) for width, height in self.buckets]
        else:
            raise ValueError(
                f"buckets must be a list of widths and heights, as [[1024, 1024], [832, 1216]]; not {self.buckets!r}."
            )
        for side in (side for own in table for side in own):
            check_count("A bucket's side", side)
            if side % self.step:
                raise ValueError(f"A bucket has the side {side}, which is no multiple of {spelt('step', self.step)}.")
        return table

    def _tokenizers(self) -> list[CaptionTokens]:
        given = (
            self.tokenizers
            if isinstance(self.tokenizers, list | tuple)
            else [self.tokenizers] * (self.tokenizers is not None)
        )
        lengths: Any = self.max_length if isinstance(self.max_length, list | tuple) else [self.max_length] * len(given)
        if len(lengths) != len(given):
            raise ValueError(f"max_length has {len(lengths)} lengths, for {len(given)} tokenizers.")
        pairs = zip(given, lengths, strict=True)
        return [CaptionTokens(own, length or declared_length(own) or _USUAL_LENGTH, None) for own, length in pairs]

    def _of_pixels(self, samples: Samples, random: Random) -> tuple[dict[str, Any], list[Any]]:
        sizes, targets = samples.sizes("image"), self._targets[samples.buckets]
        resized, flips = covering(sizes, targets), random.chance("flip", self.flip)
        excess = resized - targets
        corners = random.integers("crop", excess + 1, (2,)) if self.crop == "random" else excess // 2
        unflipped = np.where(flips[:, None] & [False, True], excess - corners, corners)
        crops = Crops(box_of_resized(sizes, resized, unflipped, targets), flip=flips, size=targets)
        originals = samples.stated(_ORIGINAL, samples.optional("record"))
        originals = np.where(originals.all(axis=1, keepdims=True), originals, sizes)
        batch = {"pixel_values": crops, "original_sizes": originals, "crop_top_lefts": corners}
        return batch | ({"far_margins": excess - corners} if self._raw_captions else {}), samples.values("caption")

    def _of_latents(self, samples: Samples, random: Random) -> tuple[dict[str, Any], list[Any]]:
        facts = samples.json("facts", latents.Facts)
        samples.reject(
            "facts", self.bucket_of(samples) != samples.buckets, "its size has changed since it was measured"
        )
        stored = samples.map("latent", latents.checked, samples.arrays("latent"), facts)
        if self.flip and any(len(own) < 2 for own in stored):
            raise ValueError(
                f"These latents have no flipped ones. Give {spelt('flip', 0)}, or precompute them with `flip`."
            )
        if len({own.shape for own in facts}) > 1:
            raise ValueError("The latents of one bucket differ in shape, so they are of several VAEs. Read them apart.")
        flips = random.chance("flip", self.flip).astype(int).tolist()
        means, deviations = np.stack([own[flip] for own, flip in zip(stored, flips, strict=True)], axis=1).astype(
            np.float32
        )
        drawn = means + deviations * random.normal("latent noise", means.shape[1:]).astype(np.float32)
        shifts = np.array([own.shift if self.latent_shift is None else self.latent_shift for own in facts], np.float32)
        scales = np.array([self.latent_scale or own.scale for own in facts], np.float32)
        return {
            "latents": ((drawn.T - shifts) * scales).T,
            "original_sizes": np.array([own.original_size for own in facts]),
            "crop_top_lefts": np.array([own.crop_top_lefts[flip] for own, flip in zip(facts, flips, strict=True)]),
        }, [own.caption for own in facts]

    @property
    def finish_is_idle(self) -> bool:
        return not self.latents or self.dtype not in ("float16", "bfloat16")

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if not self.finish_is_idle:
            batch["latents"] = batch["latents"].half() if self.dtype == "float16" else batch["latents"].bfloat16()
        return batch
