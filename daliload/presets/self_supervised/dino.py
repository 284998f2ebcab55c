"""DINOv2 and DINOv3: global and local crops of an image, and iBOT's masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags, check_fraction
from daliload.masking.patches import hide_blocks
from daliload.pixels.steps.convolve import Convolve
from daliload.pixels.steps.enhance import BRIGHTNESS, SATURATION, Enhance
from daliload.pixels.steps.tones import Tones
from daliload.pixels.views import Crops
from daliload.presets.images.base import ImagePreset
from daliload.presets.self_supervised.joining import concatenated
from daliload.recipes.abilities import Reshaping
from daliload.recipes.augmentation.jitter import ColorJitter
from daliload.recipes.crops import check_range, patch_grid, random_resized_crop
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import (
    BLUE,
    SIDE,
    Card,
    Row,
    picture,
    shaded,
)
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples

GLOBAL_CROPS = 2
_LOCAL_SIZE = 96
_BLUR_RADIUS = 4
_SMALLEST_BLOCK, _BLOCK_RATIO = 4, 0.3
_COUNTS = "masked counts"


@dataclass(kw_only=True, eq=False)
class Dino(ImagePreset, Reshaping):
    """Gives the keys of DINOv2's collated batch. Its crops go by kind: all first crops, then all second ones."""

    defaults, row_wise, tiny_model = "dino", False, "daliload.presets.self_supervised.models.Distiller"
    global_size: int = PRESET
    local_size: int | None = PRESET
    local_crops: int = PRESET
    global_scale: Sequence[float] = PRESET
    local_scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    flip: float = PRESET
    color_jitter: float = PRESET
    jitter_strength: Sequence[float] = PRESET
    grayscale: float = PRESET
    blur: Sequence[float] = PRESET
    blur_sigma: Sequence[float] = PRESET
    solarize: float = PRESET
    patch_size: int = PRESET
    group_size: int = PRESET
    mask_probability: float = PRESET
    mask_ratio: Sequence[float] = PRESET
    top_up_masks: bool = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        self.grid = patch_grid(self.global_size, self.patch_size, size_name="global_size")
        local_size = self.local_size or -(-_LOCAL_SIZE // self.patch_size) * self.patch_size
        check_count("local_size", local_size)
        check_count("local_crops", self.local_crops, 0)
        check_count("group_size", self.group_size)
        check_flags(top_up_masks=self.top_up_masks)
        for name in ("global_scale", "local_scale", "mask_ratio"):
            check_range(name, getattr(self, name), 1)
        for name in ("ratio", "blur_sigma"):
            check_range(name, getattr(self, name))
        for name in ("flip", "color_jitter", "grayscale", "solarize", "mask_probability"):
            check_fraction(name, getattr(self, name))
        if np.shape(self.blur) != (3,):
            raise ValueError("blur must be three probabilities: for the first crop, the second, and the local ones.")
        for probability in self.blur:
            check_fraction("blur", probability)
        self._jitter = ColorJitter(self.jitter_strength)
        masked = int(GLOBAL_CROPS * self.group_size * self.mask_probability)
        # The ratios of a group's masked crops: one between each two neighbours.
        self._strata = np.linspace(self.mask_ratio[0], self.mask_ratio[1], masked + 1)
        steps = [*self._jitter.steps, Enhance(), Convolve(_BLUR_RADIUS, reflect=True)]
        shared = {"interpolation": "bicubic", "mean": self.mean, "std": self.std}
        self.fields = {"image": Field.image()}
        self.views = {
            "global/0": self._view("image", size=self.global_size, steps=steps, **shared),
            "global/1": self._view("image", size=self.global_size, steps=[*steps, Tones()], **shared),
            **{
                f"local/{n}": self._view("image", size=local_size, steps=steps, **shared)
                for n in range(self.local_crops)
            },
        }

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        sizes, masks = samples.sizes("image"), self._masks(random)
        first, second = (self._crops(sizes, random, f"global {n}", self.global_scale, self.blur[n]) for n in range(2))
        solarized = {"threshold": np.where(random.chance("solarize", self.solarize), 128, 256)}
        second.steps = [*second.steps, solarized]
        return {
            "global": {"0": first, "1": second},
            "local": {
                str(n): self._crops(sizes, random, f"local {n}", self.local_scale, self.blur[2])
                for n in range(self.local_crops)
            },
            "masks": masks,
            _COUNTS: masks.sum(axis=(1, 2)).tolist(),
        }

    def _crops(self, sizes: Array, random: Random, name: str, scale: Sequence[float], blur: float) -> Crops:
        gray, blurred = random.chance(f"{name} gray", self.grayscale), random.chance(f"{name} blur", blur)
        sigmas = random.uniform(f"{name} sigma", self.blur_sigma[0], self.blur_sigma[1], (1,))
        weights = np.exp(-0.5 * (np.arange(_BLUR_RADIUS + 1) / sigmas) ** 2)
        weights[~blurred, 1:] = 0
        return Crops(
            random_resized_crop(sizes, random, scale, self.ratio, f"{name} crop"),
            flip=random.chance(f"{name} flip", self.flip),
            steps=[
                *self._jitter.draw(random, f"{name} jitter", random.chance(f"{name} jittered", self.color_jitter)),
                {"kind": np.where(gray, SATURATION, BRIGHTNESS), "factor": np.where(gray, 0, 1)},
                {"weights": weights / (2 * weights.sum(axis=1, keepdims=True) - 1)},
            ],
        )

    def _masks(self, random: Random) -> Array:
        """bool [batch, 2, patches]. The strata are dealt among the global crops of a group, and the rest has none."""
        patches, masks = self.grid**2, []
        dealt = random.group.permutation("strata", GLOBAL_CROPS * self.group_size)
        for crop in range(GLOBAL_CROPS):
            strata = dealt[np.arange(len(dealt)), GLOBAL_CROPS * random.places + crop]
            ratios = np.interp(strata + random.uniform(f"mask {crop} ratio"), range(len(self._strata)), self._strata)
            goals = np.where(strata < len(self._strata) - 1, patches * ratios, 0).astype(np.int64)
            keys = random.keys(f"mask {crop}")
            mask = hide_blocks(self.grid, goals, _SMALLEST_BLOCK, _BLOCK_RATIO, keys, patches // 2).reshape(-1, patches)
            if self.top_up_masks:
                masked_first = np.where(mask, -1, random.uniform(f"mask {crop} top-up", shape=(patches,)))
                mask = masked_first.argsort(kind="stable").argsort() < goals[:, None]
            masks.append(mask)
        return np.stack(masks, axis=1)

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        masks, counts = batch.pop("masks").transpose(0, 1).flatten(0, 1), batch.pop(_COUNTS)
        # The count is known on the host, so a GPU need not be waited for, as `nonzero` would.
        indices = (~masks).flatten().byte().argsort(stable=True)[: sum(counts)]
        most = int((self.grid**2 * self._strata[1:]).astype(int).sum()) * -(-len(counts) // self.group_size)
        kinds = {kind: list(batch.pop(kind).values()) for kind in ("global", "local") if kind in batch}
        return {
            **{f"collated_{kind}_crops": concatenated(crops) for kind, crops in kinds.items()},
            "collated_masks": masks,
            "mask_indices_list": indices,
            "masks_weight": 1 / masks.sum(dim=1)[indices // masks.shape[1]],
            "n_masked_patches": masks.sum().reshape(1),
            "upperbound": most,
            **batch,
        }

    def batch_axis(self, key: str) -> int | None:
        return None if key in ("mask_indices_list", "masks_weight", "n_masked_patches") else 0

    def preview_card(self, row: Row) -> Card:
        card, view, own = Card(), self.views["global/0"], slice(row.number, None, len(row.batch["__key__"]))
        crops = zip(row.batch["collated_global_crops"][own], row.batch["collated_masks"][own], strict=True)
        for number, (pixels, mask) in enumerate(crops):
            image = picture(pixels, view)
            card.pictures.append((f"global {number}", image))
            if mask.any():
                card.pictures.append(
                    (f"its mask, {mask.mean():.0%}", shaded(image, [(mask.reshape(self.grid, -1), BLUE)]))
                )
        for number, pixels in enumerate(row.batch.get("collated_local_crops", [])[own]):
            card.pictures.append((f"local {number}", picture(pixels, view, SIDE // 3)))
        return card
