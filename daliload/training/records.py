"""What a run leaves behind beside its checkpoint: its config, and its metrics."""

import json
import math
import secrets
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from daliload.base.errors import require
from daliload.base.files import atomic

CONFIG, METRICS = "config.yaml", "metrics.jsonl"
TRACKERS = ("tensorboard", "wandb")


class Records(ExitStack):
    """What an earlier run noted after the checkpoint's `step` is dropped, since those steps come again."""

    def __init__(self, folder: Path, config: Mapping[str, Any], trackers: Collection[str], step: int) -> None:
        super().__init__()
        self._board = self._wandb = None
        if "tensorboard" in trackers:
            library = require("torch.utils.tensorboard", "tensorboard", "train.log_to=[tensorboard]")
            self._board = self.enter_context(library.SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1))
        if "wandb" in trackers:
            library, name = require("wandb", "wandb", "train.log_to=[wandb]"), folder / "wandb-id.txt"
            if not step or not name.exists():
                name.write_text(secrets.token_hex(8))
            run = library.init(
                dir=folder.absolute(), id=name.read_text(), resume="allow", config=config, allow_val_change=True
            )
            self._wandb = self.enter_context(run)
            run.define_metric("*", step_metric="step")
        _write_config(folder, yaml.safe_dump(config, sort_keys=False).encode(), step)
        lines = (folder / METRICS).read_text().splitlines(keepends=True) if (folder / METRICS).exists() else []
        with atomic(folder / METRICS) as file:
            file.write(
                "".join(line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step).encode()
            )
        self._file = self.enter_context(open(folder / METRICS, "a", buffering=1))  # noqa: SIM115

    def note(self, step: int, split: str, metrics: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}  # JSON has no NaN.
        self._file.write(json.dumps({**finite, "step": step, "split": split}) + "\n")
        named = {f"{split}/{name}": value for name, value in metrics.items()}
        if self._board:
            for name, value in named.items():
                self._board.add_scalar(name, value, step)
        if self._wandb:
            self._wandb.log(named | {"step": step})


def _write_config(folder: Path, content: bytes, step: int) -> None:
    """Another one, with which the steps so far have run, is kept beside it."""
    current = folder / CONFIG
    earlier = folder / f"config-until-step-{step}.yaml"
    if step and current.exists() and current.read_bytes() != content and not earlier.exists():
        current.rename(earlier)
    with atomic(current) as file:
        file.write(content)
