"""Hugging Face's `Trainer`, with loaders for its data sets."""

import inspect
import json
import math
import os
from collections.abc import Iterator
from typing import Any

import torch

from daliload.base.arrays import leaves
from daliload.base.errors import require
from daliload.base.files import atomic
from daliload.loader import Loader
from daliload.loader.gathering import map_tensors

__all__ = ["Trainer"]
_library: Any = require("transformers", "trainer", "daliload.transformers")
_STATE = "daliload.json"
_IGNORED = -100


class _Batches:
    """A loader as the Trainer takes one: with only the keys that the model has parameters for."""

    def __init__(self, loader: Loader, keys: set[str] | None) -> None:
        self.loader, self._keys, self.set_epoch = loader, keys, loader.set_epoch

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._prepared, self.loader)

    def _prepared(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in batch.items() if key[:2] != "__" and key in (self._keys or batch)}


class _EvaluationBatches(_Batches):
    """Stand-ins and padding take no part in the loss, and their results are dropped."""

    def __init__(self, loader: Loader, keys: set[str] | None, accelerator: Any) -> None:
        super().__init__(loader, keys)
        self._accelerator, self._real, self.samples = accelerator, torch.zeros(0, dtype=torch.bool), 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.set_epoch(0)
        for batch in self.loader:
            yield self._without_fillers(self._prepared(batch), self.loader.fillers)

    def gather(self, values: Any) -> Any:
        return map_tensors(lambda tensor: self._joined(tensor)[self._real.to(tensor.device)], values)

    def _without_fillers(self, batch: dict[str, Any], fillers: torch.Tensor) -> dict[str, Any]:
        real = ~fillers
        tensors = [value for _, value in leaves(batch) if isinstance(value, torch.Tensor)]
        if fillers.any() and real.any() and self.loader.recipe.row_wise and all(len(t) == len(real) for t in tensors):
            batch, real = map_tensors(lambda tensor: tensor[~fillers], batch), real[real]
        elif "labels" in batch and real.any():
            batch["labels"][fillers] = _IGNORED
        self._real = self._joined(real.to(self._accelerator.device, torch.uint8)) > 0
        self.samples += int(self._real.sum())
        return batch

    def _joined(self, tensor: torch.Tensor) -> torch.Tensor:
        """From all ranks, each with the rows of a whole batch."""
        tensor = tensor.expand(self.loader.batch_size) if not tensor.ndim else tensor[: self.loader.batch_size]
        padding = tensor.new_zeros((self.loader.batch_size - len(tensor), *tensor.shape[1:]))
        return self._accelerator.gather(torch.cat([tensor, padding]))


class Trainer(_library.Trainer):
    """transformers' `Trainer`, whose `train_dataset` and `eval_dataset` may be `daliload.Loader`s.

    Its checkpoints hold the loader's position, and resume on any number of ranks. Evaluation counts each sample once.
    The loaders' own `batch_size` holds, and not `per_device_train_batch_size`.
    """

    def train(self, resume_from_checkpoint: str | bool | None = None, *arguments: Any, **options: Any) -> Any:
        self._resumed = False
        checkpoint = resume_from_checkpoint or None
        if checkpoint is True:
            checkpoint = _library.trainer_utils.get_last_checkpoint(self.args.output_dir)
        if isinstance(self.train_dataset, Loader) and checkpoint and not self.args.ignore_data_skip:
            self._restore(str(checkpoint))
        return super().train(checkpoint or resume_from_checkpoint, *arguments, **options)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint begins with this, and is complete only once the trainer's own state has followed."""
        super().save_model(output_dir, _internal_call)
        if _internal_call and output_dir and isinstance(self.train_dataset, Loader) and self.args.should_save:
            with atomic(os.path.join(output_dir, _STATE), durable=True) as file:
                file.write(json.dumps({"steps": self.state.global_step, **self.train_dataset.state_dict()}).encode())

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        return _Batches(self.train_dataset, self._model_keys())

    def get_resumed_dataloader(self, dataloader: Any, batches: int) -> Any:
        return dataloader if isinstance(dataloader, _Batches) else super().get_resumed_dataloader(dataloader, batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        chosen = self.eval_dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        chosen = self.eval_dataset if chosen is None else chosen
        return self._evaluation(chosen) if isinstance(chosen, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return (
            self._evaluation(test_dataset)
            if isinstance(test_dataset, Loader)
            else super().get_test_dataloader(test_dataset)
        )

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(dataloader, _EvaluationBatches):
            return super().evaluation_loop(dataloader, *arguments, **options)
        # The loop repeats a batch's loss this many times, and `gather` keeps it once for each real row.
        size, self.args.per_device_eval_batch_size = self.args.per_device_eval_batch_size, dataloader.loader.batch_size
        self.gather_function = dataloader.gather
        try:
            output = super().evaluation_loop(dataloader, *arguments, **options)
        finally:
            self.args.per_device_eval_batch_size = size
        return output._replace(num_samples=dataloader.samples)

    def num_examples(self, dataloader: Any) -> int:
        return dataloader.loader.num_samples if isinstance(dataloader, _Batches) else super().num_examples(dataloader)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """A resumed run finishes its epochs or steps, though an epoch may now have another number of them."""
        epochs, updates, *others, steps = super().set_initial_training_values(args, dataloader)
        if isinstance(dataloader, _Batches) and self._resumed:
            epoch, batches = self._place()
            done = epoch * updates + batches // args.gradient_accumulation_steps
            if args.max_steps > 0:
                epochs = math.ceil((done + steps - self._steps) / updates)
            else:
                steps += self._steps - done
        return epochs, updates, *others, steps

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        """The epochs and the batches of this one that are done."""
        found = super()._init_training_state(*arguments, **options)
        return self._place() if self._resumed else found

    def _place(self) -> tuple[int, int]:
        loader = self.train_dataset
        epoch = loader.state_dict()["epoch"]
        return (epoch, max(len(loader) - loader.remaining, 0)) if loader.remaining else (epoch + 1, 0)

    def _restore(self, checkpoint: str) -> None:
        if not all(hasattr(_library.Trainer, name) for name in ("_init_training_state", "get_resumed_dataloader")):
            raise ImportError("Resuming needs a newer transformers. Run: pip install 'daliload[trainer]'")
        if not all(os.path.isfile(os.path.join(checkpoint, name)) for name in (_STATE, "trainer_state.json")):
            raise ValueError(
                f"{checkpoint} lacks the loader's position: it is unfinished, or from another Trainer. Resume from an "
                "earlier one, or pass ignore_data_skip=True to start that epoch again."
            )
        with open(os.path.join(checkpoint, _STATE)) as file:
            state = json.load(file)
        self.train_dataset.load_state_dict(state)
        self._resumed, self._steps = True, state["steps"]

    def _evaluation(self, loader: Loader) -> _EvaluationBatches:
        if loader.drop_last:
            raise ValueError("This loader would drop its last samples. For evaluation, build it with shuffle=False.")
        return _EvaluationBatches(loader, self._model_keys(), self.accelerator)

    def _model_keys(self) -> set[str] | None:
        """None for all. A model that takes any keyword may pass it on, as flash attention needs."""
        parameters = inspect.signature(self.model.forward).parameters
        if not self.args.remove_unused_columns or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            return None
        return {*parameters, *self.label_names}
