"""The training loop. Killed at any point, the same command goes on to the same weights."""

import math
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch import nn
from tqdm import tqdm

from daliload.base.draws import key_of
from daliload.base.errors import check_choice, check_count, check_flags
from daliload.loader import Loader
from daliload.loader.gathering import from_all_ranks
from daliload.loader.loader import never_empty
from daliload.training import checkpoints
from daliload.training.preemption import PreemptedError, Preemption
from daliload.training.records import TRACKERS, Records

Metrics = dict[str, torch.Tensor]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """conf/train.yaml explains these."""

    dir: str
    epochs: int
    steps: int | None
    warmup_steps: int
    clip_norm: float | None
    precision: str
    checkpoint_every: int
    log_every: int
    seed: int
    keywords: bool
    find_unused_parameters: bool
    log_to: Sequence[str]
    validate_every: int | None

    def __post_init__(self) -> None:
        for name in ("epochs", "checkpoint_every", "log_every"):
            check_count(f"train.{name}", getattr(self, name))
        for name, count in {"train.steps": self.steps, "val.every": self.validate_every}.items():
            if count is not None:
                check_count(name, count)
        for tracker in self.log_to:
            check_choice("train.log_to", tracker, TRACKERS)
        check_count("train.warmup_steps", self.warmup_steps, 0)
        check_count("train.seed", self.seed, 0)
        check_choice("train.precision", self.precision, ("auto", "float32", "float16", "bfloat16"))
        check_flags(keywords=self.keywords, find_unused_parameters=self.find_unused_parameters)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """So that the weights that are then saved are never half updated."""
    pressed = []
    previous = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed:
        signal.raise_signal(signal.SIGINT)


class Trainer:
    def __init__(
        self,
        settings: Settings,
        loader: Loader,
        make_model: Callable[[], nn.Module],
        make_optimizer: Callable[..., Any],
    ) -> None:
        self._settings, self._loader, self._device = settings, loader, loader.device
        self._rank = distributed.get_rank() if distributed.is_initialized() else 0
        torch.manual_seed(settings.seed)
        self._model = self._wrapped = make_model().to(self._device)
        self._optimizer = make_optimizer(self._model.parameters())
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._dtype = self._precision()
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._dtype == torch.float16)
        self._parts = {"model": self._model, "optimizer": self._optimizer, "scaler": self._scaler, "loader": loader}
        self._preemption = Preemption()
        self._folder = Path(settings.dir)
        self._folder.mkdir(parents=True, exist_ok=True)
        asked = [dict(group) for group in self._optimizer.param_groups]
        self._done = self._saved = checkpoints.restore(self._folder, self._parts)
        checkpoints.apply_settings(self._folder, self._optimizer, asked)
        # The loader's state after the last whole step; its own is a batch ahead while a step runs.
        self._position = loader.state_dict()
        self._total = settings.steps or self._done + self._steps_left()

    def run(self, validation: Mapping[str, Loader], config: Mapping[str, Any]) -> list[float]:
        """Returns the mean losses that it logged. `config` is kept on record."""
        path = self._folder / checkpoints.NAME
        if self._done >= self._total and self._done:
            self._say(f"{path} holds step {self._done}, so the run is finished. To go on, raise its steps or epochs.")
            return []
        if self._done:
            self._say(f"Resuming after step {self._done} of {self._total}, from {path}.")
        if distributed.is_initialized():
            self._wrapped = nn.parallel.DistributedDataParallel(
                self._model, find_unused_parameters=self._settings.find_unused_parameters
            )
        self._records = None if self._rank else Records(self._folder, config, self._settings.log_to, self._done)
        with self._preemption.noting_signals(), self._records or nullcontext():
            try:
                history = self._train(validation)
            except (KeyboardInterrupt, PreemptedError):
                self._save()
                if self._saved:
                    self._say(f"{path} holds step {self._saved}. The same command goes on from there.")
                raise
        return history

    def _steps_left(self) -> int:
        """From the loader's position, since the batch size or the ranks may have changed."""
        epochs = self._settings.epochs - self._position["epoch"]
        return self._loader.remaining + (epochs - 1) * len(self._loader) if epochs > 0 else 0

    def _train(self, validation: Mapping[str, Loader]) -> list[float]:
        settings, history, recent = self._settings, [], []
        with tqdm(total=self._total, initial=self._done, unit="step", disable=True if self._rank else None) as progress:
            while self._done < self._total:
                for batch in self._loader:
                    with _ctrl_c_deferred():
                        recent.append(self._step(batch, self._done))
                        self._done, self._position = self._done + 1, self._loader.state_dict()
                    progress.update()
                    last = self._done == self._total
                    if self._done % settings.log_every == 0 or last:
                        means = _means([(1, metrics) for metrics in recent])
                        history.append(means["loss"])
                        recent.clear()
                        self._report(progress, means)
                    if self._done % settings.checkpoint_every == 0 or last:
                        self._save()
                    every = settings.validate_every
                    if last or (self._done % every == 0 if every else not self._loader.remaining):
                        for name, loader in validation.items():
                            self._validate(name, loader)
                    if last:
                        break
                    self._preemption.check()
        return history

    def _save(self) -> None:
        if self._rank == 0 and self._done != self._saved:
            states = {name: part.state_dict() for name, part in self._parts.items()}
            checkpoints.save(self._folder, self._done, states | {"loader": self._position})
            self._saved = self._done

    def _precision(self) -> torch.dtype:
        if self._settings.precision != "auto":
            return getattr(torch, self._settings.precision)
        if self._device.type == "cpu":
            return torch.float32
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16

    def _metrics(self, model: nn.Module, batch: dict[str, Any]) -> Metrics:
        """The loss, and the other single numbers that a model returns beside it."""
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = model(**batch) if self._settings.keywords else model(batch)
        if not isinstance(output, Mapping):
            output = {"loss": output[0] if isinstance(output, tuple) else output}
        loss = output.get("loss")
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise ValueError(
                "The model must return its loss: a scalar tensor, alone, first in a tuple, or under 'loss'."
            )
        numbers = {
            name: torch.as_tensor(own) for name, own in output.items() if isinstance(own, torch.Tensor | int | float)
        }
        return {"loss": loss.reshape(())} | {name: own for name, own in numbers.items() if not own.ndim}

    def _step(self, batch: dict[str, Any], step: int) -> Metrics:
        settings = self._settings
        # Dropout, like the data, depends on the step alone, so no generator's state has to be saved.
        torch.manual_seed(key_of(settings.seed, "training", step, self._rank))
        share = min(1, (step + 1) / (settings.warmup_steps + 1)) * (1 + math.cos(math.pi * step / self._total)) / 2
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        metrics = self._metrics(self._wrapped, batch)
        self._optimizer.zero_grad()
        self._scaler.scale(metrics["loss"]).backward()
        if settings.clip_norm:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return {name: value.detach() for name, value in metrics.items()}

    @torch.no_grad()
    def _validate(self, name: str, loader: Loader) -> None:
        """Each batch counts by its samples, over all ranks."""
        self._model.eval()
        loader.set_epoch(0)
        found = []
        for batch, real in never_empty(loader):
            if any(real):
                found.append((sum(real), self._metrics(self._model, batch)))
            self._preemption.check()
        self._model.train()
        ranks = from_all_ranks(found, None, distributed.get_world_size() if distributed.is_initialized() else 1)
        means = _means([entry for own in ranks for entry in own])
        self._say(f"step {self._done}: validation {_listed(means)} ({name})")
        if self._records:
            self._records.note(self._done, name, means)

    def _report(self, progress: Any, means: dict[str, float]) -> None:
        stats, step = self._loader.stats(), self._done
        if self._records:
            others = {name: stats[name] for name in ("samples_per_second", "wait_share", "skipped")}
            self._records.note(step, "train", means | others | {"lr": self._optimizer.param_groups[0]["lr"]})
        line = (
            f"{_listed(means)}, {stats['samples_per_second']:.0f} samples/s, {stats['wait_share']:.0%} waiting for data"
        )
        line += f" ({stats['bottleneck']}: {stats['advice']})" if stats["bottleneck"] else ""
        line += f", {stats['skipped']} skipped" if stats["skipped"] else ""
        progress.set_postfix_str(f"{stats['wait_share']:.0%} waiting for data")
        self._say(f"step {step}/{self._total}: {line}")

    def _say(self, line: str) -> None:
        if self._rank == 0:
            tqdm.write(line)
            print(end="", flush=True)


def _means(weighted: Sequence[tuple[int, Metrics]]) -> dict[str, float]:
    means = {}
    for name in dict.fromkeys(name for _, metrics in weighted for name in metrics):
        pairs = [(weight, float(metrics[name])) for weight, metrics in weighted if name in metrics]
        means[name] = sum(weight * value for weight, value in pairs) / sum(weight for weight, _ in pairs)
    return means


def _listed(means: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in means.items())
