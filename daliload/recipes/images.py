"""One image a sample, with a label or with a caption."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_fraction, listed
from daliload.pixels.views import Crops, View
from daliload.recipes.augmentation.base import Augmentation
from daliload.recipes.augmentation.erasing import MODES, Erasing
from daliload.recipes.augmentation.jitter import ColorJitter
from daliload.recipes.augmentation.mixing import Mixing
from daliload.recipes.augmentation.rand_augment import RandAugment
from daliload.recipes.augmentation.three_augment import ThreeAugment
from daliload.recipes.base import Labelled
from daliload.recipes.captions import CaptionTokens
from daliload.recipes.crops import check_range, evaluation_crop, random_resized_crop, whole_image
from daliload.recipes.fields import CAPTION, LABEL, Field, check_multi_label
from daliload.recipes.presets import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.sources.labels import Labels
from daliload.sources.wanted import Labelling

_log = logging.getLogger("daliload")
_THREE_AUGMENT_JITTER = 0.3
_SHARE = "partner's share"
# The settings that evaluation turns off, with the values that do so.
UNAUGMENTED = {"auto_augment": None, "color_jitter": None, "random_erase": 0, "mixup": 0, "cutmix": 0}


@dataclass(kw_only=True, eq=False)
class ImagePreset(Preset):
    """The settings that every image recipe takes."""

    dtype: str = PRESET
    channels_last: bool = PRESET
    exif_transpose: bool = PRESET

    @property
    def _shared(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "channels_last": self.channels_last, "exif_transpose": self.exif_transpose}

    def _view(self, field: str, **settings: Any) -> View:
        return View(field, **self._shared | settings)


@dataclass(kw_only=True, eq=False)
class OneCrop(ImagePreset):
    """One square view of a sample's image."""

    _key: ClassVar[str] = "image"
    size: int = PRESET
    crop: str = PRESET
    scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    flip: float = PRESET
    center_fraction: float = PRESET
    interpolation: str = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET

    def _build(self) -> None:
        check_count("size", self.size)
        check_choice("crop", self.crop, ("random", "center", "none"))
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_fraction("flip", self.flip)
        check_fraction("center_fraction", self.center_fraction)
        self.fields = {"image": Field.image()}
        self.views = {self._key: self._one_view()}

    def _one_view(self, **settings: Any) -> View:
        own = {"size": self.size, "interpolation": self.interpolation, "mean": self.mean, "std": self.std}
        return self._view("image", **own, **settings)

    def _crops(self, sizes: Array, random: Random) -> Crops:
        if self.crop == "random":
            boxes = random_resized_crop(sizes, random, self.scale, self.ratio)
            return Crops(boxes, flip=random.chance("flip", self.flip))
        if self.crop == "center":
            return Crops(evaluation_crop(sizes, self.size, self.center_fraction))
        return Crops(whole_image(sizes))


@dataclass(kw_only=True, eq=False)
class Augmented(OneCrop):
    """With timm's augmentations, in its order."""

    auto_augment: str | None = PRESET
    color_jitter: float | Sequence[float] | None = PRESET
    random_erase: float = PRESET
    erase_mode: str = PRESET

    def _build(self) -> None:
        super()._build()
        self._augmentations = self._chosen()
        self.views = {"image": self._one_view(steps=[step for own in self._augmentations for step in own.steps])}
        if self.crop == "center" and (on := [name for name in UNAUGMENTED if getattr(self, name, None)]):
            _log.warning(
                "This recipe has the evaluation crop, but %s is on. For evaluation, turn that off.", listed(on)
            )

    def _chosen(self) -> list[Augmentation]:
        check_fraction("random_erase", self.random_erase)
        check_choice("erase_mode", self.erase_mode, MODES)
        chosen: list[Augmentation] = []
        policy, jitter = self.auto_augment, self.color_jitter
        if policy == "3a":
            chosen.append(ThreeAugment())
            jitter = _THREE_AUGMENT_JITTER if jitter is None else jitter
        elif isinstance(policy, str) and policy.partition("-")[0] == "rand":
            fill = np.rint(255 * np.array(self.views["image"].mean)).clip(0, 255).tolist()
            chosen.append(RandAugment(policy, self.size, self.interpolation, fill))
            if jitter:
                _log.warning("color_jitter is not applied, since RandAugment has its own. timm leaves it out too.")
            jitter = None
        elif policy:
            raise ValueError(f'auto_augment={policy!r} is not known. Give "3a", or a text like "rand-m9-mstd0.5-inc1".')
        if jitter:
            chosen.append(ColorJitter("color_jitter", jitter))
        if self.random_erase:
            if self.views["image"].dtype == "uint8" and self.erase_mode != "const":
                raise ValueError('random_erase writes normalised noise. Choose a float dtype, or erase_mode="const".')
            chosen.append(Erasing(self.random_erase, self.erase_mode, self.size))
        return chosen

    def _crops(self, sizes: Array, random: Random) -> Crops:
        crops = super()._crops(sizes, random)
        crops.steps = [values for own in self._augmentations for values in own.draw(random)]
        return crops


@dataclass(kw_only=True, eq=False)
class Classification(Augmented, Labelled):
    """Gives `image` float32 [B,3,S,S] and `label` int64 [B]; with mixing or smoothing, `target` float32 [B,classes].

    With `multi_label`, `label` is float32 [B,classes], and 1 for each class that a sample has.
    """

    defaults = "classification"
    mixup: float = PRESET
    cutmix: float = PRESET
    mix_probability: float = PRESET
    mix_switch: float = PRESET
    label_smoothing: float = PRESET
    num_classes: int | None = PRESET
    multi_label: bool | str = PRESET

    def _build(self) -> None:
        super()._build()
        self.fields = {"image": Field.image(), "label": LABEL}
        self.group_size = 2 if self._mixing else 1
        check_fraction("label_smoothing", self.label_smoothing)
        check_multi_label(self.multi_label)
        self._classes: tuple[str, ...] = ()
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)
        elif self._mixing or self.label_smoothing:
            raise ValueError("Mixing and label_smoothing need num_classes, the length of a `target`.")

    def _chosen(self) -> list[Augmentation]:
        for name in ("mixup", "cutmix"):
            if type(alpha := getattr(self, name)) not in (int, float) or not 0 <= alpha < np.inf:
                raise ValueError(f"{name} must be 0, or Beta's alpha, a number above 0; not {alpha!r}.")
        for name in ("mix_probability", "mix_switch"):
            check_fraction(name, getattr(self, name))
        settings = self.mixup, self.cutmix, self.mix_probability, self.mix_switch, self.size
        self._mixing = Mixing(*settings) if self.mixup or self.cutmix else None
        return [*super()._chosen(), *([self._mixing] if self._mixing else [])]

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        labels = samples.multi_hot("label", self.num_classes) if self.multi_label else samples.integers("label")
        batch: dict[str, Any] = {"image": self._crops(samples.sizes("image"), random), "label": labels}
        if self.multi_label and (self._mixing or self.label_smoothing):
            batch["target"] = labels + np.float32(self.label_smoothing) * (np.float32(0.5) - labels)
        elif self.num_classes and (self._mixing or self.label_smoothing):
            cause = f"it is not from 0 to {self.num_classes - 1}, as num_classes says"
            samples.reject("label", (labels < 0) | (labels >= self.num_classes), cause)
            batch["target"] = np.full((len(labels), self.num_classes), self.label_smoothing / self.num_classes, "f4")
            batch["target"][np.arange(len(labels)), labels] += 1 - self.label_smoothing
        if self._mixing:
            batch[_SHARE] = self._mixing.shares(batch["image"].steps[-1])
        return batch

    def labelling(self) -> Labelling:
        return Labelling(several=self.multi_label)

    def take_labels(self, labels: Labels) -> None:
        """Otherwise a whole class would be skipped as bad samples."""
        names = labels.classes
        if not (names and self.num_classes and (self._mixing or self.label_smoothing or self.multi_label)):
            return
        message = f"The data has {len(names)} classes ({listed(names, 5)}), and num_classes={self.num_classes}."
        if len(names) > self.num_classes:
            raise ValueError(f"{message} Pass num_classes={len(names)} to the recipe.")
        if len(names) < self.num_classes and names != self._classes:
            _log.warning("%s That is the length of each `target`.", message)
        self._classes = names

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if _SHARE in batch:
            partners = batch["target"].unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            batch["target"] = batch["target"].lerp(partners, batch.pop(_SHARE)[:, None])
        return batch


@dataclass(kw_only=True, eq=False)
class ImageText(Augmented):
    """Gives `image` float32 [B,3,S,S], and `input_ids` and `attention_mask` int64 [B,max_length]."""

    defaults = "image_text"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    pad_token: str | None = PRESET

    def _build(self) -> None:
        super()._build()
        self._captions = CaptionTokens(self.tokenizer, self.max_length, self.pad_token)
        self.text_tokenizer, self.vocab_size = self._captions.tokenizer, self._captions.tokenizer.get_vocab_size()
        self.fields = {"image": Field.image(), "caption": CAPTION}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        tokens = self._captions.read(samples, random)
        return {"image": self._crops(samples.sizes("image"), random), **tokens}
