"""4M's own data YAML, as loaders."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from daliload.base.config import read_yaml
from daliload.base.errors import check_choice, check_flags, listed, suggestion
from daliload.loader import Loader
from daliload.planning.mixture import Mixture, Part
from daliload.presets.fourm.alphas import read_alphas
from daliload.presets.fourm.pretraining import FourM
from daliload.sources.source import Source

_READ = (
    *("type", "in_domains", "out_domains", "alphas_config", "input_alphas", "target_alphas", "data_path"),
    *("min_input_tokens", "num_input_tokens", "min_target_tokens", "num_target_tokens"),
    *("wds_n_repeats", "main_augment_domain", "aligned_captions", "tok_train_aug", "modality_name_map", "max_samples"),
)
# The layout is seen from the files, and shuffle_window does the work of the buffers.
_NEEDLESS = ("use_wds", "wds_shuffle_buffer_tar", "wds_shuffle_buffer_repeat", "shuffle_buffer_load")
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")


class FourMData(NamedTuple):
    train: Mixture
    recipe: FourM  # of all the training sets' modalities together
    validation: dict[str, Part]


def fourm_loaders(
    path: str | os.PathLike[str],
    recipe: Any,
    *,
    batch_size: int,
    epoch_size: int,
    storage: Mapping[str, Any] | None = None,
    fixed_eval: bool | Sequence[int] = False,
    eval_batch_size: int | None = None,
    **options: Any,
) -> tuple[Loader, dict[str, Loader]]:
    """The training loader of a 4M data YAML, and a validation loader for each name under `val.datasets`.

    Args:
        path: The YAML file. An `alphas_config` is looked for from the working folder, then from the folders above it.
        recipe: A `fourm7` or `fourm21` preset. It gives the tokenizer, and the token totals where the YAML has none.
        batch_size: Samples a batch, on each rank.
        epoch_size: Training samples an epoch, over all ranks.
        storage: Options of `Source` for all data sets. A `pipe:` command in the file needs `allow_commands`.
        fixed_eval: The input and target tokens of every validation sample, whatever the YAML says; True takes the
            recipe's. Each pass then has the same masks.
        eval_batch_size: That of the validation loaders. None: `batch_size`.
        options: Other settings of `Loader`.
    """
    data = read_data_config(path, recipe, storage or {})
    train = Loader(data.train, data.recipe, batch_size=batch_size, epoch_size=epoch_size, **options)
    options |= {"shuffle": False, "drop_last": False, "repeats": 1, "batch_size": eval_batch_size or batch_size}
    totals = {}
    if fixed_eval:
        given = (recipe.input_tokens, recipe.target_tokens) if fixed_eval is True else fixed_eval
        if not isinstance(given, Sequence) or len(given) != 2:
            raise ValueError(f"fixed_eval must be True, or the input and target tokens, not {fixed_eval!r}.")
        most = [total[-1] if isinstance(total, Sequence) else total for total in given]
        totals, options["fixed_epoch"] = {"input_tokens": most[0], "target_tokens": most[1]}, True
    recipes: dict[str, Any] = {name: part.recipe for name, part in data.validation.items()}
    return train, {
        name: Loader(part.source, replace(recipes[name], **totals) if totals else recipes[name], **options)
        for name, part in data.validation.items()
    }


def read_data_config(path: str | os.PathLike[str], recipe: Any, storage: Mapping[str, Any]) -> FourMData:
    if not isinstance(recipe, FourM):
        raise ValueError("A 4M data YAML needs the recipe fourm7 or fourm21, for its tokenizer and token totals.")
    config = read_yaml(path)
    train, validation = _datasets(config, "train", path), _datasets(config, "val", path) if config.get("val") else {}
    weights = config["train"].get("weights") or [1.0] * len(train)
    if not isinstance(weights, list) or len(weights) != len(train):
        raise ValueError(f"{path}: train.weights must list one weight for each of its {len(train)} data sets.")
    for name in validation.keys() - train.keys():
        raise ValueError(f"{path}: val.datasets.{name} has no training set to inherit from. {suggestion(name, train)}")

    def part(section: str, name: str, entry: dict[str, Any], weight: float) -> Part:
        try:
            return replace(
                _part(entry, weight, recipe, Path(path), storage, training=section == "train"), name=str(name)
            )
        except ValueError as error:
            raise ValueError(f"{path}, {section}.datasets.{name}: {error}") from None

    parts = [part("train", name, entry, weight) for (name, entry), weight in zip(train.items(), weights, strict=True)]
    names = sorted(
        {name for entry in train.values() for key in ("in_domains", "out_domains") for name in _domains(entry, key)}
    )
    union = replace(
        recipe, alphas={name: {"input_alphas": 1, "target_alphas": 1} for name in names}, sampling_weights=None
    )
    inherited = {
        name: {**train[name], "data_path": None, "max_samples": None, **entry} for name, entry in validation.items()
    }
    return FourMData(Mixture(parts), union, {name: part("val", name, entry, 1) for name, entry in inherited.items()})


def _datasets(config: dict[str, Any], section: str, path: object) -> dict[str, dict[str, Any]]:
    found = config[section].get("datasets") if isinstance(config.get(section), dict) else None
    if not isinstance(found, dict) or not found or not all(isinstance(entry, dict) for entry in found.values()):
        raise ValueError(f"{path} has no {section}.datasets.NAME with its settings, so it is not a 4M data YAML.")
    for name in config.keys() - {"train", "val"}:
        raise ValueError(f"{path} has an unknown section {name!r}. {suggestion(name, ('train', 'val'))}")
    for name in config[section].keys() - {"datasets", "weights"}:
        raise ValueError(f"{path}: {section} has no setting {name!r}. {suggestion(name, ('datasets', 'weights'))}")
    return {name: {key: value for key, value in entry.items() if value is not None} for name, entry in found.items()}


def _part(
    entry: dict[str, Any], weight: float, base: FourM, path: Path, storage: Mapping[str, Any], *, training: bool
) -> Part:
    for key in entry.keys() - {*_READ, *_NEEDLESS}:
        raise ValueError(f"there is no setting {key!r}. {suggestion(key, _READ + _NEEDLESS)}")
    check_flags(**{key: entry[key] for key in ("tok_train_aug", "use_wds") if key in entry})
    check_choice("type", kind := entry.get("type", "multimodal"), ("multimodal", "huggingface"))
    if not (location := entry.get("data_path")):
        raise ValueError("it has no data_path.")
    alphas, weights = _alphas(entry, path)
    recipe = replace(
        base,
        alphas=alphas,
        sampling_weights=weights,
        input_tokens=_totals(entry, "input", base.input_tokens),
        target_tokens=_totals(entry, "target", base.target_tokens),
        main_modality=entry.get("main_augment_domain", base.main_modality),
        aligned_captions=entry.get("aligned_captions", base.aligned_captions),
    )
    pretokenized = any(modality.pretokenized for modality in recipe.modality_table.values())
    if not training or (pretokenized and not entry.get("tok_train_aug", True)):
        recipe = replace(recipe, augment=False)
    options = {**storage, **{key: entry[key] for key in ("modality_name_map", "max_samples") if entry.get(key)}}
    options["allow_commands"] = bool(options.get("allow_commands"))  # The file may be someone else's.
    if entry.get("max_samples"):
        options["subset"] = options.get("subset") or "4m"
    if kind == "huggingface":
        if isinstance(location, str) and _HUB_NAME.fullmatch(location) and not os.path.exists(location):
            location = f"hf://datasets/{location}"
        options["split"] = options.get("split") or ("train?" if training else "validation?")
    repeats = entry.get("wds_n_repeats", 1) if training and entry.get("use_wds", True) else 1
    return Part(Source(location, **options), weight, recipe, repeats)


def _domains(entry: Mapping[str, Any], key: str) -> list[str]:
    if key not in entry:
        raise ValueError(f"it has no {key}.")
    names = entry[key] if isinstance(entry[key], list) else str(entry[key]).split("-")
    return sorted(str(name).strip() for name in names)


def _alphas(entry: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], Any]:
    domains = {"input_alphas": _domains(entry, "in_domains"), "target_alphas": _domains(entry, "out_domains")}
    names = sorted({name for found in domains.values() for name in found})
    if "alphas_config" in entry:
        stored, weights = read_alphas(found := _find(str(entry["alphas_config"]), path))
        if missing := [name for name in names if name not in stored]:
            raise ValueError(f"{found} has no alphas for {listed(missing)}.")
        return {name: stored[name] for name in names}, weights
    alphas: dict[str, Any] = {name: dict.fromkeys(domains, 0.0) for name in names}
    for key, owners in domains.items():
        if key not in entry:
            raise ValueError(f"it needs alphas_config, or {key}.")
        # A hyphen that follows an e belongs to an exponent.
        values = entry[key] if isinstance(entry[key], list) else re.split(r"(?<![eE])-", str(entry[key]))
        if len(values) not in (1, len(owners)):
            raise ValueError(
                f"{key} has {len(values)} values. Give one, or one for each of {listed(owners)}, in that order."
            )
        for name, value in zip(owners, values * (len(owners) // len(values)), strict=True):
            alphas[name][key] = value
    return alphas, None


def _find(name: str, config: Path) -> Path:
    for folder in (Path(), *config.absolute().parents):
        for candidate in (folder / Path(name).expanduser(), folder / f"{name}.yaml"):
            if candidate.is_file():
                return candidate
    raise ValueError(f"alphas_config {name!r} is not found from the working folder or the folders above the YAML file.")


def _totals(entry: Mapping[str, Any], side: str, default: int | Sequence[int] | None) -> Any:
    if f"num_{side}_tokens" not in entry and f"min_{side}_tokens" not in entry:
        return default
    most = entry.get(f"num_{side}_tokens", default[1] if isinstance(default, Sequence) else default)
    return [entry.get(f"min_{side}_tokens", default[0] if isinstance(default, Sequence) else most), most]
