"""One file that holds all of a run's state, replaced whole."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from daliload.base.files import atomic

VERSION = 1
NAME = "checkpoint.pt"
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
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        version = saved["version"]
    except Exception as error:  # torch raises many kinds for a damaged file.
        raise ValueError(f"{path} is not a readable checkpoint ({type(error).__name__}). {_AFRESH}") from None
    if version != VERSION:
        raise ValueError(f"{path} has version {version}, which needs a newer daliload. Upgrade it.")
    for name, part in parts.items():
        try:
            if saved[name]:  # An unused gradient scaler has no state.
                part.load_state_dict(saved[name])
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split()).partition(" Restore those")[0]
            raise ValueError(f"{path} does not fit this run's {name}: {cause:.400} {_AFRESH}") from None
    return int(saved["step"])
