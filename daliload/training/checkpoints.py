"""One file that holds all of a run's state, replaced whole."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from daliload.base.files import atomic

VERSION = 1
NAME = "checkpoint.pt"
_ONLY_SPEED = ("foreach", "fused")
_AFRESH = "To start afresh, choose another train.dir or remove that file."


def save(folder: Path, step: int, states: Mapping[str, Any]) -> None:
    """`states` are those of the model, the optimiser, the gradient scaler and the loader."""
    with atomic(folder / NAME, durable=True) as file:
        torch.save({"version": VERSION, "step": step, **states}, file)


def restore(folder: Path, parts: Mapping[str, Any]) -> int:
    """Returns the steps done; 0 if there is no checkpoint."""
    path = folder / NAME
    if not path.exists():
        return 0
    saved = _read(path, parts)
    for name, part in parts.items():
        try:
            if saved[name]:  # An unused gradient scaler has no state.
                part.load_state_dict(saved[name])
        except (ValueError, RuntimeError, TypeError, LookupError, AttributeError) as error:
            cause = " ".join(str(error).split()).partition(" Restore those")[0]
            raise ValueError(f"{path} does not fit this run's {name}: {cause:.600} {_AFRESH}") from None
    return int(saved["step"])


def apply_settings(folder: Path, optimizer: Any, asked: Sequence[Mapping[str, Any]]) -> None:
    """Restoring brings back the optimiser's old settings. New numbers hold; another kind of state cannot."""
    for restored, settings in zip(optimizer.param_groups, asked, strict=True):
        for name, value in settings.items():
            changes_the_state = isinstance(value, bool) and name not in _ONLY_SPEED and restored.get(name) != value
            if name not in restored or changes_the_state:
                raise ValueError(f"{folder / NAME} is of an optimizer without {name}={value!r:.40}. {_AFRESH}")
        restored.update(settings)


def _read(path: Path, names: Iterable[str]) -> dict[str, Any]:
    try:
        # torch writes each entry's checksum, but does not check it.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("a checksum is wrong")
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Both raise many kinds for a damaged file.
        raise ValueError(
            f"{path} is not a readable checkpoint: it is damaged, or another program's ({type(error).__name__}). "
            f"Restore it from a copy. {_AFRESH}"
        ) from None
    version = saved.get("version") if isinstance(saved, dict) else None
    if type(version) is int and version > VERSION:
        raise ValueError(f"{path} has version {version}, which needs a newer daliload. Upgrade it.")
    complete = type(version) is int and all(isinstance(saved.get(name), dict) for name in names)
    if not complete or version != VERSION or type(saved.get("step")) is not int or saved["step"] < 0:
        raise ValueError(f"{path} is not a checkpoint of `daliload train`. {_AFRESH}")
    return dict(saved)
