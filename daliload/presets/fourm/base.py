"""What the 4M recipes share: a choice of modalities, and the crop that they are all read with."""

import dataclasses
import pydoc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daliload.base.config import CONF, read_yaml
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_flags, check_fraction, suggestion
from daliload.base.identity import is_ours
from daliload.presets.fourm.geometry import AUGMENTERS, CROP_SETTINGS, Augmenter, Geometry
from daliload.presets.fourm.modalities import attributes, dense, detections, instances, polygon_masks, poses, stored
from daliload.presets.fourm.modalities.base import Batch, Modality
from daliload.presets.fourm.vocabulary import Vocabulary
from daliload.presets.images.base import ImagePreset
from daliload.recipes.base import Recipe
from daliload.recipes.crops import check_range
from daliload.recipes.fields import Field, image_field
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples

KINDS: dict[str, Any] = {
    "rgb": dense.Rgb,
    "depth": dense.Depth,
    "normal": dense.Normals,
    "labels": dense.Labels,
    "valid_mask": dense.ValidMask,
    "tokens": stored.ImageTokens,
    "token_sequence": stored.TokenSequence,
    "class": stored.ClassIndex,
    "caption": stored.Caption,
    "text": stored.Text,
    "embedding": stored.Embedding,
    "detections": detections.Detections,
    "metadata": attributes.Metadata,
    "palette": attributes.Palette,
    "poses": poses.Poses,
    "pose_vector": poses.PoseVector,
    "sam_instances": instances.SamInstances,
    "polygon_masks": polygon_masks.PolygonMasks,
}
_RANDOM_FLIP = 0.5


def make_modalities(
    names: Iterable[str], table: str, changes: Mapping[str, Any] | None, size: int | None
) -> list[Modality]:
    """From conf/modalities/TABLE.yaml, with the user's `changes` laid over its entries."""
    entries = read_yaml(CONF / "modalities" / f"{table}.yaml")
    names = list(names)
    for name, change in (changes or {}).items():
        if not isinstance(change, Mapping) or (name not in entries and "kind" not in change):
            raise ValueError(f"modality_info: {name!r} is new, so it needs {{kind: ...}}. {suggestion(name, entries)}")
        entries[name] = {**entries.get(name, {}), **change}
    if not names or len(set(names)) < len(names):
        raise ValueError(f"The recipe needs one modality at least, and each only once, not {names}.")
    for name in names:
        if name not in entries:
            raise ValueError(
                f"The modality {name!r} is not known. {suggestion(name, entries)} `modality_info` adds one."
            )
    return [_modality(name, dict(entries[name]), size) for name in names]


def _modality(name: str, settings: dict[str, Any], size: int | None) -> Modality:
    kind = _class_of(name, settings.pop("kind"))
    known = [field.name for field in dataclasses.fields(kind) if field.name != "name"]
    for key in settings:
        if key not in known:
            raise ValueError(f"The modality {name!r} has no setting {key!r}. {suggestion(key, known)}")
    if "size" in known:
        suffix = name.partition("@")[2]
        settings.setdefault("size", int(suffix) if suffix.isdigit() else size)
    return kind(name=name, **settings)


def _class_of(name: str, kind: Any) -> type[Modality]:
    """From the name of one of ours; or a user's class, or its import path."""
    located = kind
    if isinstance(kind, str):
        located = pydoc.locate(kind) if "." in kind else KINDS.get(kind)
    if not (isinstance(located, type) and issubclass(located, Modality)):
        raise ValueError(
            f"The kind of {name} is {kind!r}. Give a subclass of daliload.presets.fourm.Modality, its import path, or "
            f"one of {', '.join(KINDS)}."
        )
    check_choice(f"type of {located.__name__}", located.type, (None, "img", "seq", "seq_token", "seq_emb"))
    return located


@dataclass(kw_only=True, eq=False)
class FourMPreset(ImagePreset):
    modality_info: Mapping[str, Mapping[str, Any]] | None = PRESET
    augment: bool = PRESET
    augmenter: str = PRESET
    main_modality: str | None = PRESET
    scale: Sequence[float] = PRESET
    ratio: Sequence[float] = PRESET
    jitter_scale: Sequence[float] = PRESET
    flip: float | None = PRESET
    aligned_captions: bool = PRESET

    def _set_up(self, modalities: list[Modality], tokenizer: Any, *, masked: bool, with_sizes: bool = False) -> None:
        """`masked` puts each modality's value under "tensor"."""
        check_flags(augment=self.augment, aligned_captions=self.aligned_captions)
        self._modalities = modalities
        self.fields = {modality.field: modality.stored_as() for modality in modalities}
        self.views = {
            f"{modality.name}/tensor" if masked and modality.type else modality.name: view
            for modality in modalities
            if (view := modality.view(self._shared))
        }
        self._augmenter = self._make_augmenter(with_sizes)
        if self._augmenter.name == "pretokenized":
            self.fields[CROP_SETTINGS] = Field(CROP_SETTINGS)
        if self._augmenter.main:
            self.fields.setdefault(self._augmenter.main, image_field(self._augmenter.main))
        self._vocabulary: Any = None
        if sequences := [modality for modality in modalities if modality.type in ("seq", "seq_token")]:
            self._vocabulary = Vocabulary(tokenizer)
            self._vocabulary.require_sentinels(max(modality.max_tokens for modality in sequences))
        for modality in modalities:
            if modality.needs_values:
                self._vocabulary.require_values(modality.name)

    def _make_augmenter(self, with_sizes: bool) -> Augmenter:
        check_choice("augmenter", self.augmenter, AUGMENTERS)
        check_range("scale", self.scale, 1)
        check_range("ratio", self.ratio)
        check_range("jitter_scale", self.jitter_scale)
        tokenized = [modality.name for modality in self._modalities if modality.pretokenized]
        needs_crop = with_sizes or any(modality.needs_crop for modality in self._modalities)
        name = self.augmenter
        if name == "auto":
            name = "pretokenized" if tokenized else "random" if needs_crop else "none"
        elif tokenized and name != "pretokenized":
            raise ValueError(
                f'{tokenized[0]} was tokenized from stored crops, so augmenter={name!r} cannot apply. Use "auto".'
            )
        if not self.augment:
            name = {"random": "center", "scale_jitter": "padding"}.get(name, name)
        usual_flip = _RANDOM_FLIP if name == "random" else 0.0
        flip = usual_flip if self.flip is None else self.flip
        check_fraction("flip", flip)
        needs_size = with_sizes or any(modality.needs_image_size for modality in self._modalities)
        needs_size |= needs_crop and name != "pretokenized"
        return Augmenter(
            name=name,
            augment=self.augment,
            main=self._main_field() if needs_size else None,
            scale=self.scale,
            ratio=self.ratio,
            jitter_scale=self.jitter_scale,
            flip=flip if self.augment else 0.0,
            exif_transpose=self.exif_transpose,
        )

    def _main_field(self) -> str:
        shown = {modality.name: modality.field for modality in self._modalities if isinstance(modality, dense.Dense)}
        if self.main_modality:
            return shown.get(self.main_modality, self.main_modality.partition("@")[0])
        return "rgb" if "rgb" in shown.values() else next(iter(shown.values()), "rgb")

    def _batch(self, samples: Samples, random: Random) -> Batch:
        return Batch(
            samples, random, Geometry(self._augmenter, samples, random), self._vocabulary, self.aligned_captions
        )

    def for_evaluation(self) -> Recipe:
        changes = {
            name: {**own, "color_jitter": False} if "color_jitter" in own else own
            for name, own in (self.modality_info or {}).items()
        }
        return dataclasses.replace(self, augment=False, modality_info=changes or None)

    @property
    def calls_users_code(self) -> bool:
        return not all(is_ours(type(modality)) for modality in self._modalities)

    def absent(self, key: str) -> Any:
        return key.endswith(("/input_mask", "/target_mask"))

    @property
    def text_tokenizer(self) -> Any:
        return self._vocabulary and self._vocabulary.tokenizer

    @property
    def vocab_size(self) -> int:
        """That of the text tokenizer; 0 without sequences."""
        return self._vocabulary.tokenizer.get_vocab_size() if self._vocabulary else 0

    @property
    def modality_table(self) -> dict[str, Modality]:
        """The chosen modalities by name, each with its `type`, `max_tokens` and `vocab_size`."""
        return {modality.name: modality for modality in self._modalities}
