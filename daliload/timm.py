"""timm's `create_loader`, for its train.py and validate.py."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed

from daliload.loader import Loader
from daliload.recipes.preset import preset

__all__ = ["create_loader"]
# These tune timm's DataLoader, or go with a setting that is refused.
_NEEDLESS = {"num_workers", "pin_memory", "use_prefetcher", "use_multi_epochs_loader", "persistent_workers"}
_NEEDLESS |= {"worker_seeding", "batch_choice_seed", "batch_choice_schedule", "batch_schedule_spread"}
_NEEDLESS |= {"batch_schedule_random_mix"}
_USUAL = {"re_count": 1, "train_crop_mode": "rrc", "crop_mode": "center"}


class _Files:
    """An `ImageDataset`'s images, undecoded, with its own labels."""

    def __init__(self, dataset: Any) -> None:
        self._reader, self._relabel = dataset.reader, dataset.target_transform
        if not hasattr(self._reader, "__getitem__"):
            raise ValueError("This timm data set is an iterable. Give its shards' path or pattern in its place.")
        self._in_folders = type(self._reader).__name__ == "ReaderImageFolder"

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, number: int) -> dict[str, Any]:
        image, label = (self._reader.samples if self._in_folders else self._reader)[number]
        content = image.read() if hasattr(image, "read") else image
        return {"image": content, "label": self._relabel(label) if self._relabel else label}


class _TimmLoader:
    """timm's scripts turn `mixup_enabled` off for the last epochs."""

    def __init__(self, make: Any, mixing: dict[str, Any]) -> None:
        self._make, self._loader, self._mixes = make, make(**mixing), bool(mixing)
        self.mixup_enabled = self._mixes
        self._unmixed = mixing | {"mix_probability": 0.0}

    def __iter__(self) -> Iterator[Any]:
        if self._mixes and not self.mixup_enabled:
            epoch = self._loader.state_dict()["epoch"] + (not self._loader.remaining)
            self._loader.close()
            self._loader, self._mixes = self._make(**self._unmixed), False
            self._loader.set_epoch(epoch)
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def create_loader(
    dataset: Any,
    input_size: int | Sequence[int],
    batch_size: int,
    *,
    is_training: bool = False,
    no_aug: bool = False,
    re_prob: float = 0.0,
    re_mode: str = "const",
    scale: Sequence[float] | None = None,
    ratio: Sequence[float] | None = None,
    hflip: float = 0.5,
    vflip: float = 0.0,
    color_jitter: Any = 0.4,
    auto_augment: str | None = None,
    num_aug_repeats: float = 0,
    interpolation: str = "bilinear",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    distributed: bool = False,
    crop_pct: float | None = None,
    collate_fn: Any = None,
    img_dtype: torch.dtype = torch.float32,
    device: Any = "auto",
    **others: Any,
) -> Any:
    """Takes the arguments of `timm.data.create_loader`, and refuses those that it cannot honour.

    `dataset` is what `timm.data.create_dataset` gives, or any source. Each batch is a pair of images and targets.
    """
    *channels, height, width = (input_size, input_size) if isinstance(input_size, int) else input_size
    squashed = others.get("crop_mode") == "squash" and crop_pct == 1 and others.pop("crop_mode")
    others["in_chans"] = None if channels in ([], [3]) else channels[0]
    others["cutmix_minmax"] = getattr(collate_fn, "cutmix_minmax", None)
    others["collate_fn"] = None if hasattr(collate_fn, "mixup_alpha") else collate_fn
    for name, value in others.items():
        if value and value != _USUAL.get(name) and name not in _NEEDLESS:
            raise ValueError(f"daliload has nothing for timm's {name}={value!r}. Leave it out, or use timm's loader.")
    given = {"mean": mean, "std": std, "scale": scale, "ratio": ratio, "center_fraction": crop_pct}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    settings |= {"size": (height, width), "interpolation": interpolation, "dtype": img_dtype, "exif_transpose": False}
    if not is_training:
        settings["crop"] = "none" if squashed else "center"
    elif no_aug:
        # timm resizes to `input_size`, which for a pair of sides squashes the whole image.
        settings |= {"crop": "center" if isinstance(input_size, int) else "none", "center_fraction": 1.0}
        settings["interpolation"] = "bilinear" if interpolation == "random" else interpolation
    else:
        settings |= {"flip": hflip, "vertical_flip": vflip, "random_erase": re_prob, "erase_mode": re_mode}
        settings |= {
            "auto_augment": auto_augment,
            "color_jitter": None if "rand" in (auto_augment or "") else color_jitter,
        }
    source = _Files(dataset) if hasattr(dataset, "reader") else dataset
    options: dict[str, Any] = {"batch_size": batch_size, "device": device, "evaluation": not is_training}
    options |= {
        "seed": _shared_seed() if distributed else torch.initial_seed() % 2**63,
        "world_size": None if distributed else 1,
    }
    if is_training and num_aug_repeats > 1:
        count = Loader(source, preset("classification"), **options).num_samples
        options |= {"repeats": num_aug_repeats if num_aug_repeats % 1 else int(num_aug_repeats), "epoch_size": count}
    return _TimmLoader(partial(_loader, source, settings, options), _mixing(collate_fn) if collate_fn else {})


def _loader(source: Any, settings: dict[str, Any], options: dict[str, Any], **mixing: Any) -> Loader:
    keys = "image", "target" if mixing else "label"
    return Loader(source, preset("classification", **settings, **mixing), as_tuple=keys, **options)


def _mixing(mixup: Any) -> dict[str, Any]:
    """From timm's `FastCollateMixup`."""
    return {
        "mixup": mixup.mixup_alpha,
        "cutmix": mixup.cutmix_alpha,
        "mix_probability": mixup.mix_prob,
        "mix_switch": mixup.switch_prob,
        "label_smoothing": mixup.label_smoothing,
        "num_classes": mixup.num_classes,
    }


def _shared_seed() -> int:
    """timm seeds each rank otherwise."""
    seeds = [torch.initial_seed() % 2**63]
    torch.distributed.broadcast_object_list(seeds)
    return seeds[0]
