"""One crop of an image, with its label, with its caption, or alone."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, check_fraction, listed, spelt
from daliload.pixels.views import Crops
from daliload.presets.images.base import Transformable
from daliload.recipes.abilities import Labelled
from daliload.recipes.augmentation.base import Augmentation
from daliload.recipes.augmentation.erasing import MODES, Erasing
from daliload.recipes.augmentation.flipping import VerticalFlip
from daliload.recipes.augmentation.jitter import ColorJitter
from daliload.recipes.augmentation.mixing import Mixing
from daliload.recipes.augmentation.rand_augment import RandAugment
from daliload.recipes.augmentation.three_augment import ThreeAugment
from daliload.recipes.base import Recipe
from daliload.recipes.fields import CAPTION, LABEL, check_multi_label
from daliload.recipes.hooks.cards import (
    Card,
    Row,
)
from daliload.recipes.hooks.demo import Demo, demo_tokenizer
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.text.captions import CalledTokens, CaptionTokens, is_called
from daliload.sources.labels import Labels
from daliload.sources.wanted import Labelling

_log = logging.getLogger("daliload")
_THREE_AUGMENT_JITTER = 0.3
_SHARE = "partner's share"
_UNAUGMENTED = {"auto_augment": None, "color_jitter": None, "random_erase": 0.0, "mixup": 0.0, "cutmix": 0.0}
_UNAUGMENTED |= {"label_smoothing": 0.0, "vertical_flip": 0.0}


@dataclass(kw_only=True, eq=False)
class Augmented(Transformable):
    """With timm's augmentations, in its order."""

    vertical_flip: float = PRESET
    auto_augment: str | None = PRESET
    color_jitter: float | Sequence[float] | None = PRESET
    random_erase: float = PRESET
    erase_mode: str = PRESET

    def _build(self) -> None:
        super()._build()
        self._augmentations = self._chosen()
        self._show_with([step for own in self._augmentations for step in own.steps])

    def for_evaluation(self) -> Recipe:
        changes: dict[str, Any] = {name: off for name, off in _UNAUGMENTED.items() if hasattr(self, name)}
        return Transformable.for_evaluation(replace(self, **changes))

    def in_force(self) -> dict[str, Any]:
        """A preset's own `{training: value}` is off with the evaluation crop. A value that was asked for holds."""
        settings = super().in_force()
        for name, off in _UNAUGMENTED.items():
            if isinstance(value := settings.get(name), dict) and list(value) == ["training"]:
                settings[name] = off if self.crop == "center" else value["training"]
        return settings

    def _chosen(self) -> list[Augmentation]:
        if self._transformed:
            return []
        policy, jitter, erasing = map(self.in_force().get, ("auto_augment", "color_jitter", "random_erase"))
        check_fraction("random_erase", erasing)
        check_choice("erase_mode", self.erase_mode, MODES)
        check_fraction("vertical_flip", self.vertical_flip)
        chosen: list[Augmentation] = [VerticalFlip(self.vertical_flip)] if self.vertical_flip else []
        if policy == "3a":
            chosen.append(ThreeAugment())
            jitter = _THREE_AUGMENT_JITTER if jitter is None else jitter
        elif isinstance(policy, str) and policy.partition("-")[0] == "rand":
            fill = np.rint(255 * np.array(self.views[self._key].mean)).clip(0, 255).tolist()
            chosen.append(RandAugment(policy, self.size, self.interpolation, fill))
            if jitter and not isinstance(self.color_jitter, dict):  # which is the preset's own
                raise ValueError(
                    "color_jitter cannot act beside RandAugment, which has its own, as in timm. Leave it out."
                )
            jitter = None
        elif policy:
            raise ValueError(f'auto_augment={policy!r} is not known. Give "3a", or a text like "rand-m9-mstd0.5-inc1".')
        if jitter:
            chosen.append(ColorJitter(jitter))
        if erasing:
            if self.views[self._key].dtype == "uint8" and self.erase_mode != "const":
                raise ValueError('random_erase writes normalised noise. Choose a float dtype, or erase_mode="const".')
            chosen.append(Erasing(erasing, self.erase_mode, self.size))
        return chosen

    def _crops(self, sizes: Array, random: Random) -> Crops:
        return self._augmented(super()._crops(sizes, random), random)

    def _shown(self, samples: Samples, random: Random) -> Any:
        shown = super()._shown(samples, random)
        return self._augmented(shown, random) if self._transformed and self._augmentations else shown

    def _augmented(self, crops: Crops, random: Random) -> Crops:
        crops.steps = [*crops.steps, *(values for own in self._augmentations for values in own.draw(random))]
        return crops


@dataclass(kw_only=True, eq=False)
class Classification(Augmented, Labelled):
    """Gives `image` float32 [B,3,S,S] and `label` int64 [B]; with mixing or smoothing, `target` float32 [B,classes].

    With `multi_label`, `label` is float32 [B,classes], and 1 for each class that a sample has.
    """

    defaults, tiny_model = "classification", "daliload.presets.images.models.Classifier"
    mixup: float = PRESET
    cutmix: float = PRESET
    mix_probability: float = PRESET
    mix_switch: float = PRESET
    label_smoothing: float = PRESET
    num_classes: int | None = PRESET
    multi_label: bool | str = PRESET

    def _build(self) -> None:
        super()._build()
        self.fields = {**self.fields, "label": LABEL}
        self.group_size = 2 if self._mixing else 1
        self._smoothing = self.in_force()["label_smoothing"]
        check_fraction("label_smoothing", self._smoothing)
        self._soft = bool(self._mixing or self._smoothing)  # whether a batch has a `target`
        check_multi_label(self.multi_label)
        self._classes: tuple[str, ...] = ()
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)
        elif self._soft:
            raise ValueError("Mixing and label_smoothing need num_classes, the length of a `target`.")

    def _chosen(self) -> list[Augmentation]:
        alphas = {name: self.in_force()[name] for name in ("mixup", "cutmix")}
        for name, alpha in alphas.items():
            if type(alpha) not in (int, float) or not 0 <= alpha < np.inf:
                raise ValueError(f"{name} must be 0, or Beta's alpha, a number above 0; not {alpha!r}.")
        for name in ("mix_probability", "mix_switch"):
            check_fraction(name, getattr(self, name))
        settings = alphas["mixup"], alphas["cutmix"], self.mix_probability, self.mix_switch, self.size
        self._mixing = Mixing(*settings) if any(alphas.values()) else None
        return [*super()._chosen(), *([self._mixing] if self._mixing else [])]

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        labels = samples.multi_hot("label", self.num_classes) if self.multi_label else samples.integers("label")
        batch: dict[str, Any] = {self._key: self._shown(samples, random), "label": labels}
        if self.multi_label and self._soft:
            batch["target"] = labels + np.float32(self._smoothing) * (np.float32(0.5) - labels)
        elif self.num_classes and self._soft:
            cause = f"it is not from 0 to {self.num_classes - 1}, as num_classes says"
            samples.reject("label", (labels < 0) | (labels >= self.num_classes), cause)
            batch["target"] = np.full((len(labels), self.num_classes), self._smoothing / self.num_classes, "f4")
            batch["target"][np.arange(len(labels)), labels] += 1 - self._smoothing
        if self._mixing:
            batch[_SHARE] = self._mixing.shares(batch[self._key].steps[-1])
        return batch

    def labelling(self) -> Labelling:
        return Labelling(several=self.multi_label, settings=("multi_label",))

    def take_labels(self, labels: Labels) -> None:
        """Otherwise a whole class would be skipped as bad samples."""
        names = labels.classes
        if not (names and self.num_classes and (self._soft or self.multi_label)):
            return
        message = (
            f"The data has {len(names)} classes ({listed(names, 5)}), and {spelt('num_classes', self.num_classes)}."
        )
        if len(names) > self.num_classes:
            raise ValueError(f"{message} Pass {spelt('num_classes', len(names))} to the recipe.")
        if len(names) < self.num_classes and names != self._classes:
            _log.warning("%s That is the length of each `target`.", message)
        self._classes = names

    @property
    def finish_is_idle(self) -> bool:
        return not self._mixing and super().finish_is_idle

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        if _SHARE in batch:
            partners = batch["target"].unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
            batch["target"] = batch["target"].lerp(partners, batch.pop(_SHARE)[:, None])
        return super().finish(batch)

    def check_samples(self, samples: Samples) -> dict[str, Array]:
        return {
            "label": samples.multi_hot("label", self.num_classes).nonzero()[1]
            if self.multi_label
            else samples.integers("label")
        }

    def preview_card(self, row: Row) -> Card:
        target = row.values.pop("target", None)
        card = super().preview_card(row)
        if target is not None:
            likely = [label for label in np.argsort(-target)[:2].tolist() if target[label] > target.min()]
            card.say("target", ", ".join(f"{label}: {target[label]:.2f}" for label in likely))
        return card

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 4 * ("cls" in members)


@dataclass(kw_only=True, eq=False)
class ImageText(Augmented):
    """Gives `image` float32 [B,3,S,S], and `input_ids` and `attention_mask` int64 [B,max_length]."""

    defaults, tiny_model = "image_text", "daliload.presets.images.models.Contrastive"
    tokenizer: Any = PRESET
    max_length: int = PRESET
    pad_token: str | None = PRESET

    def _build(self) -> None:
        super()._build()
        self._captions: CaptionTokens | CalledTokens
        if is_called(self.tokenizer):
            self._captions = CalledTokens(self.tokenizer, self.max_length)
            self.vocab_size: int = getattr(self.tokenizer, "vocab_size", 0)
        else:
            self._captions = self._caption_tokens()
            self.text_tokenizer = self._captions.tokenizer
            self.vocab_size = self._captions.tokenizer.get_vocab_size()
        self.fields = {**self.fields, "caption": CAPTION}

    def _caption_tokens(self) -> CaptionTokens:
        return CaptionTokens(self.tokenizer, self.max_length, self.pad_token)

    @property
    def calls_users_code(self) -> bool:
        return super().calls_users_code or is_called(self.tokenizer)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        tokens = self._captions.read(samples, random)
        return {self._key: self._shown(samples, random), **tokens}

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(settings={"tokenizer": demo_tokenizer(folder), "max_length": 24})

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 2 * any(name in members for name in ("txt", "caption", "captions", "texts"))


@dataclass(kw_only=True, eq=False)
class Images(Transformable):
    """Gives `image` float32 [B,3,S,S] alone, for embedding and inference."""

    defaults = "images"

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        return {self._key: self._shown(samples, random)}

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return int("image" in members)
