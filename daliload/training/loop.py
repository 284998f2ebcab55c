"""The training loop. Killed at any point, the same command goes on to the same weights."""

import math
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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
from daliload.training import checkpoints
from daliload.training.preemption import PreemptedError, Preemption
from daliload.training.ranks import summed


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

    def __post_init__(self) -> None:
        for name in ("epochs", "checkpoint_every", "log_every"):
            check_count(f"train.{name}", getattr(self, name))
        if self.steps is not None:
            check_count("train.steps", self.steps)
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
        self._done = self._saved = checkpoints.restore(self._folder, self._parts)
        # The loader's state after the last whole step; its own is a batch ahead while a step runs.
        self._position = loader.state_dict()
        self._total = settings.steps or self._done + self._steps_left()

    def run(self, validation: Mapping[str, Loader]) -> list[float]:
        """Returns the mean losses that it logged."""
        path = self._folder / checkpoints.NAME
        if self._done:
            self._say(f"Resuming after step {self._done} of {self._total}, from {path}.")
        if distributed.is_initialized():
            self._wrapped = nn.parallel.DistributedDataParallel(
                self._model, find_unused_parameters=self._settings.find_unused_parameters
            )
        with self._preemption.noting_signals():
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
                        history.append(float(torch.stack(recent).mean()))
                        recent.clear()
                        self._report(progress, self._done, history[-1])
                    if self._done % settings.checkpoint_every == 0 or last:
                        self._save()
                    if last:
                        break
                    self._preemption.check()
                for name, loader in validation.items():
                    self._say(f"step {self._done}: validation loss {self._validate(loader):.4f} ({name})")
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

    def _loss(self, model: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = model(**batch) if self._settings.keywords else model(batch)
        if isinstance(output, Mapping):
            output = output.get("loss")
        loss = output[0] if isinstance(output, tuple) else output
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise ValueError(
                "The model must return its loss: a scalar tensor, alone, first in a tuple, or under 'loss'."
            )
        return loss.reshape(())

    def _step(self, batch: dict[str, Any], step: int) -> torch.Tensor:
        settings = self._settings
        # Dropout, like the data, depends on the step alone, so no generator's state has to be saved.
        torch.manual_seed(key_of(settings.seed, "training", step, self._rank))
        share = min(1, (step + 1) / (settings.warmup_steps + 1)) * (1 + math.cos(math.pi * step / self._total)) / 2
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        loss = self._loss(self._wrapped, batch)
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        if settings.clip_norm:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._model.parameters(), settings.clip_norm)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.detach().float()

    @torch.no_grad()
    def _validate(self, loader: Loader) -> float:
        """The mean of the batches' losses, over all ranks. Epoch 0 each time, so that the masks stay the same."""
        self._model.eval()
        loader.set_epoch(0)
        found = []
        for batch in loader:
            found.append(self._loss(self._model, batch).float())
            self._preemption.check()
        losses = torch.stack(found)
        self._model.train()
        total, count = summed(torch.stack([losses.sum(), losses.new_tensor(len(losses))]))
        return float(total / count)

    def _report(self, progress: Any, step: int, loss: float) -> None:
        stats = self._loader.stats()
        line = (
            f"loss {loss:.4f}, {stats['samples_per_second']:.0f} samples/s, {stats['wait_share']:.0%} waiting for data"
        )
        line += f" ({stats['bottleneck']}: {stats['advice']})" if stats["bottleneck"] else ""
        line += f", {stats['skipped']} skipped" if stats["skipped"] else ""
        progress.set_postfix_str(f"{stats['wait_share']:.0%} waiting for data")
        self._say(f"step {step}/{self._total}: {line}")

    def _say(self, line: str) -> None:
        if self._rank == 0:
            tqdm.write(line)
            print(end="", flush=True)
