"""Batches of one shape from photos of many, with SDXL's conditioning and the captions."""

import re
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
from daliload.presets.diffusion.latents import Facts, Vae
from daliload.presets.diffusion.table import bucket_table, changed_tags, covering
from daliload.presets.images.base import ImagePreset
from daliload.recipes.abilities import Arranging, Precomputable
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.crops import box_of_resized, nearest_bucket
from daliload.recipes.fields import CAPTION, Field
from daliload.recipes.hooks.cards import Card, Row
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.text.captions import CaptionTokens, captions_among
from daliload.recipes.text.tokenizer import declared_length

_SIZE = "height", "width"
_ORIGINAL = "original_height", "original_width"
_NUMBERED = re.compile(r"(?:^|/)(\d+)_[^/]+/[^/]+$")  # as in img/10_ohwx dog/1
_MOST_REPEATS = 1000  # A larger number is a year or a date.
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
    stated_sizes: bool = PRESET
    numbered_folders: bool = PRESET
    crop: str = PRESET
    flip: float = PRESET
    interpolation: str = PRESET
    prompt: str | None = PRESET
    caption_dropout: float = PRESET
    shuffle_tags: bool = PRESET
    keep_tags: int = PRESET
    tag_dropout: float = PRESET
    tokenizers: Sequence[Any] = PRESET
    max_length: int | Sequence[int] | None = PRESET
    latents: bool = PRESET
    latent_scale: float | None = PRESET
    latent_shift: float | None = PRESET
    same_vae: bool = PRESET

    def _build(self) -> None:
        self._check_settings()
        self._settle(buckets=self._table(), group_size=1 if self.group_size is None else self.group_size)
        self._targets = np.array(self.buckets)[:, ::-1]  # height first
        self._tokens = self._tokenizers()
        self._is_precomputing = False
        self.text_tokenizer = self._tokens[0].tokenizer if self._tokens else None
        if self.latents:
            self.fields = latents.FIELDS
            return
        fields = {"image": Field.image(), "caption": CAPTION, "record": Field(extensions="json", required=False)}
        if self.prompt is not None:
            del fields["caption"]
        self.fields = fields | {name: Field(name, required=False) for name in (*_SIZE, *_ORIGINAL)}
        look = {"interpolation": self.interpolation, "mean": 0.5, "std": 0.5, "on_white": True}
        self.views = {"pixel_values": self._view("image", size=None, **look)}

    def arrangement(self) -> Arrangement:
        """Its rows draw alone. The setting `group_size` says how many share a bucket."""
        check_count("group_size", self.group_size)
        run = None if self.group_size == 1 else self.group_size
        keeps_its_shape = self.latents or self._is_precomputing
        return Arrangement(buckets=self.buckets, bucket_run=run, fits_any_bucket=not keeps_its_shape)

    def bucket_of(self, samples: Samples) -> Array:
        if self.latents:
            return self._stored_buckets(samples, samples.json("facts", latents.Facts))
        if not self.numbered_folders:
            _refuse_repeats(samples)
        sizes = self._sizes(samples)
        buckets, errors = nearest_bucket(sizes, self.buckets or (), log=self.distance == "log")
        are_too_far = errors >= (self.max_aspect_error or np.inf)
        are_too_small = sizes.min(axis=1) < self.min_size
        return np.where(are_too_far | are_too_small, -1, buckets)

    def lengths_key(self) -> Any:
        key = self.latents, self.distance, self.max_aspect_error, self.min_size, self.exif_transpose
        # Saved selections are named by this, so a later setting adds to it only if it is set.
        return *key, *(name for name in ("stated_sizes", "numbered_folders", "same_vae") if getattr(self, name))

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        read = self._of_latents if self.latents else self._of_pixels
        batch, stored_captions = read(samples, random)
        batch["target_sizes"] = self._targets[samples.buckets]
        field = "facts" if self.latents else "caption"
        captions = captions_among(samples, field, stored_captions, random.integers("caption", 2**31), wrap=True)
        if self._is_precomputing:
            return batch | {"caption": stored_captions}
        captions = self._with_tags_changed(captions, random)
        are_dropped = random.chance("caption dropout", self.caption_dropout)
        captions = ["" if dropped else text for text, dropped in zip(captions, are_dropped.tolist(), strict=True)]
        return batch | {"caption_dropped": are_dropped} | self._encoded(captions)

    def for_evaluation(self) -> Recipe:
        return replace(self, crop="center", flip=0.0, caption_dropout=0.0, shuffle_tags=False, tag_dropout=0.0)

    def for_precomputing(self) -> Recipe:
        """Each image in its own bucket, with all its captions."""
        if self.latents or self.crop == "random":
            raise ValueError(
                f"Latents are made of photos, with one crop each. Give {spelt('crop', 'center')} and no `latents`."
            )
        plain = replace(self, flip=0.0, group_size=1)
        vars(plain).update(_is_precomputing=True)
        return plain

    def precomputed(self, batch: dict[str, Any], model: Any) -> list[dict[str, Any]]:
        vae = latents.vae_of(model)
        pixels = batch["pixel_values"]
        variants = [pixels, pixels.flip(3)] if self.flip else [pixels]
        stored = np.stack([latents.encoded(model, variant) for variant in variants], axis=1)
        members = []
        for row, latent in enumerate(stored):
            top, left = batch["crop_top_lefts"][row].tolist()
            _, right = batch["far_margins"][row].tolist()
            facts = latents.Facts(
                latents.VERSION,
                batch["__key__"][row],
                batch["caption"][row],
                batch["original_sizes"][row].tolist(),
                batch["target_sizes"][row].tolist(),
                [(top, left), (top, right)][: len(variants)],
                latent.shape[2:],
                *vae,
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

    def _check_settings(self) -> None:
        check_choice("crop", self.crop, ("center", "random"))
        check_choice("distance", self.distance, ("ratio", "log"))
        flags = "shuffle_tags", "latents", "stated_sizes", "numbered_folders", "same_vae"
        check_flags(**{name: getattr(self, name) for name in flags})
        for name in ("flip", "caption_dropout", "tag_dropout"):
            check_fraction(name, getattr(self, name))
        for name, least in {"size": 1, "step": 1, "keep_tags": 0, "min_size": 0}.items():
            check_count(name, getattr(self, name), least)
        if not isinstance(self.prompt, str | None):
            raise ValueError(f"prompt must be a text, not {self.prompt!r}.")
        if self.latents and self.crop == "random":
            raise ValueError(f"A latent cannot be cropped. Give {spelt('crop', 'center')}.")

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
        tokenizers: Any = self.tokenizers or []
        if not isinstance(tokenizers, list | tuple):
            tokenizers = [tokenizers]
        lengths: Any = self.max_length
        if not isinstance(lengths, list | tuple):
            lengths = [lengths] * len(tokenizers)
        if len(lengths) != len(tokenizers):
            raise ValueError(f"max_length has {len(lengths)} lengths, for {len(tokenizers)} tokenizers.")
        return [
            CaptionTokens(tokenizer, length or declared_length(tokenizer) or _USUAL_LENGTH, None)
            for tokenizer, length in zip(tokenizers, lengths, strict=True)
        ]

    def _sizes(self, samples: Samples) -> Array:
        """Of the images as they are shown. A table states those of a phone's photos as they are stored."""
        stated = samples.stated(_SIZE)
        are_stated = stated.all(axis=1)
        if are_stated.all() and (self.stated_sizes or not self.exif_transpose):
            return stated
        shown = samples.sizes("image")
        # A resized copy may have its original's stated size, which then still counts for `min_size`.
        ratios = stated[:, 0] * shown[:, 1] / np.maximum(stated[:, 1] * shown[:, 0], 1)
        have_its_shape = are_stated & np.isclose(ratios, 1, atol=0.02)
        return np.where(have_its_shape[:, None], stated, shown)

    def _with_tags_changed(self, captions: list[str], random: Random) -> list[str]:
        if not self.shuffle_tags and not self.tag_dropout:
            return captions
        most_tags = (max(caption.count(",") for caption in captions) + 1,)
        draws = np.stack([random.uniform(purpose, shape=most_tags) for purpose in ("tag order", "tag dropout")], axis=1)
        return [
            changed_tags(caption, self.keep_tags, of_row, self.shuffle_tags, self.tag_dropout)
            for caption, of_row in zip(captions, draws, strict=True)
        ]

    def _encoded(self, captions: list[str]) -> dict[str, Any]:
        if not self._tokens:
            return {"caption": captions}
        encoded: dict[str, Any] = {}
        for number, tokens in enumerate(self._tokens, 1):
            ending = f"_{number}" if number > 1 else ""
            encoded |= {key + ending: value for key, value in tokens.encode(captions).items()}
        return encoded

    def _of_pixels(self, samples: Samples, random: Random) -> tuple[dict[str, Any], list[Any]]:
        sizes = samples.sizes("image")
        targets = self._targets[samples.buckets]
        resized = covering(sizes, targets)
        flips = random.chance("flip", self.flip)
        excess = resized - targets
        corners = random.integers("crop", excess + 1, (2,)) if self.crop == "random" else excess // 2
        unflipped = np.where(flips[:, None] & [False, True], excess - corners, corners)
        stated = samples.stated(_ORIGINAL, samples.optional("record"))
        batch = {
            "pixel_values": Crops(box_of_resized(sizes, resized, unflipped, targets), flip=flips, size=targets),
            "original_sizes": np.where(stated.all(axis=1, keepdims=True), stated, sizes),
            "crop_top_lefts": corners,
        }
        if self._is_precomputing:
            batch["far_margins"] = excess - corners
        return batch, samples.values("caption") if self.prompt is None else [self.prompt] * len(samples)

    def _stored_buckets(self, samples: Samples, facts: list[Facts]) -> Array:
        sizes = np.array([of_sample.target_size for of_sample in facts])
        matches = (sizes[:, None] == self._targets).all(axis=2)
        samples.reject("facts", ~matches.any(axis=1), "it was made for another table of buckets; give the same size")
        self._check_one_vae(samples, facts)
        return np.asarray(matches.argmax(axis=1))

    def _check_one_vae(self, samples: Samples, facts: list[Facts]) -> None:
        def described(vae: Vae) -> str:
            return repr(vae._replace(name="") if self.same_vae else vae)

        first = samples.verdict("facts", latents.first_vae) or facts[0].made_by
        are_of_another = np.array([described(of_sample.made_by) != described(first) for of_sample in facts])
        other = facts[int(are_of_another.argmax())].made_by
        cause = f"it is of the VAE {other.name!r}, and the first latents of {first.name!r} or with other statistics"
        samples.refuse("facts", are_of_another, f"{cause}; if only the names differ, give {spelt('same_vae', True)}")
        samples.declare("VAE", described(first))

    def _of_latents(self, samples: Samples, random: Random) -> tuple[dict[str, Any], list[Any]]:
        facts = samples.json("facts", latents.Facts)
        have_moved = self._stored_buckets(samples, facts) != samples.buckets
        samples.reject("facts", have_moved, "its size has changed since it was measured")
        stored = samples.map("latent", latents.checked, samples.arrays("latent"), facts)
        if self.flip and any(len(variants) < 2 for variants in stored):
            raise ValueError(
                f"These latents have no flipped ones. Give {spelt('flip', 0)}, or precompute them with `flip`."
            )
        if len({of_sample.shape for of_sample in facts}) > 1:
            raise ValueError("The latents of one bucket differ in shape, so they are of several VAEs. Read them apart.")
        flips = random.chance("flip", self.flip).astype(int).tolist()
        chosen = np.stack([variants[flip] for variants, flip in zip(stored, flips, strict=True)], axis=1)
        means, deviations = chosen.astype(np.float32)
        drawn = means + deviations * random.normal("latent noise", means.shape[1:]).astype(np.float32)
        corners = [of_sample.crop_top_lefts[flip] for of_sample, flip in zip(facts, flips, strict=True)]
        batch = {
            "latents": latents.normalised(drawn, self._with_settings(facts[0].made_by)),
            "original_sizes": np.array([of_sample.original_size for of_sample in facts]),
            "crop_top_lefts": np.array(corners),
        }
        return batch, [of_sample.caption if self.prompt is None else self.prompt for of_sample in facts]

    def _with_settings(self, vae: Vae) -> Vae:
        shift = vae.shift if self.latent_shift is None else self.latent_shift
        return vae._replace(scale=self.latent_scale or vae.scale, shift=shift)

    @property
    def finish_is_idle(self) -> bool:
        return not self.latents or self.dtype not in ("float16", "bfloat16")

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if not self.finish_is_idle:
            batch["latents"] = batch["latents"].half() if self.dtype == "float16" else batch["latents"].bfloat16()
        return batch


def _refuse_repeats(samples: Samples) -> None:
    cause = (
        "its folder's name asks kohya's scripts to repeat it; make each such folder a Part with that weight, or if the "
        f"number means nothing give {spelt('numbered_folders', True)}"
    )
    matches = map(_NUMBERED.search, samples.keys)
    are_repeated = np.array([bool(match and 1 < int(match[1]) <= _MOST_REPEATS) for match in matches])
    samples.refuse("image", are_repeated, cause)
