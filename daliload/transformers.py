"""Hugging Face's `Trainer`, with loaders for its data sets."""

import inspect
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from daliload.base.errors import require
from daliload.base.files import atomic
from daliload.loader import Loader
from daliload.loader.frameworks import replicas_of
from daliload.loader.gathering import map_tensors
from daliload.loader.loader import never_empty, share_batches
from daliload.recipes.abilities import ModelChecking

__all__ = ["Trainer"]
_library: Any = require("transformers", "trainer", "daliload.transformers")
_STATE = "daliload.json"


@contextmanager
def _changed(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in values.keys() & vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)


@contextmanager
def _under_own_names(model: Any) -> Iterator[None]:
    """Qwen-VL, LLaVA and others save their weights under older names, which a resuming Trainer skips with a warning."""
    if not isinstance(model, _library.PreTrainedModel) or "save_pretrained" in vars(model):
        yield
        return
    model.save_pretrained = partial(model.save_pretrained, save_original_format=False)
    try:
        yield
    finally:
        del model.save_pretrained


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


class _Rows(list[Any]):
    """Labels that are a list with an entry for each row, as a detector's are."""


def _marked(labels: Any) -> Any:
    return _Rows(labels) if isinstance(labels, list) else labels


class _EvaluationBatches(_Batches):
    """The ranks' batches may differ in size. One that has no real row still runs, and its results are dropped."""

    def __init__(self, loader: Loader, keys: set[str] | None, *, concatenated: bool) -> None:
        super().__init__(loader, keys)
        self.samples, self._rows = 0, 0
        # The Trainer can concatenate only tensors, so it gets each row's number in here.
        self._listed: list[Any] | None = [] if concatenated else None
        self._numbered: set[int] = set()  # which of the labels those are

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.set_epoch(0)
        for batch, real in never_empty(self.loader):
            self._rows = len(real)
            self.samples += len(self.loader.gather(real))
            yield self._prepared(batch)

    def gather(self, values: Any, place: int = 0) -> Any:
        if isinstance(values, _Rows):
            rows = [row[0] for row in self.loader.gather([[row] for row in values])]
            if self._listed is None:
                return rows
            self._numbered.add(place)
            self._listed += map_tensors(lambda tensor: tensor.cpu().numpy(), rows)
            return torch.arange(len(self._listed) - len(rows), len(self._listed))
        if isinstance(values, tuple):
            return tuple(self.gather(own, place) for place, own in enumerate(values))
        return map_tensors(self._real_rows, values)

    def restored(self, labels: Any, place: int = 0) -> Any:
        """Gathered labels, with their lists in place of the numbers."""
        if isinstance(labels, tuple):
            return tuple(self.restored(own, place) for place, own in enumerate(labels))
        return [self._listed[number] for number in labels] if self._listed and place in self._numbered else labels

    def _real_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim > 1 and len(tensor) != self._rows:
            raise ValueError(
                f"The model gave an output of shape {list(tensor.shape)} for {self._rows} samples, so it is unclear "
                "which rows are whose. Leave it out with ignore_keys, or set prediction_loss_only=True."
            )
        # A batch's loss comes repeated for every row that a whole batch has.
        return self.loader.gather(tensor[: self._rows] if tensor.ndim else tensor.expand(self._rows))


class Trainer(_library.Trainer):
    """transformers' `Trainer`, whose `train_dataset` and `eval_dataset` may be `daliload.Loader`s.

    Its checkpoints hold the loader's position, and resume on any number of ranks. Evaluation counts each sample once.
    The loaders' own `batch_size` holds, and not `per_device_train_batch_size`.
    """

    _resumed = False

    def train(
        self, resume_from_checkpoint: str | bool | None = None, *arguments: Any, new_mix: bool = False, **options: Any
    ) -> Any:
        """With `new_mix`, the loader may have other weights or parts than the checkpoint's, as in `continue_from`."""
        self._resumed = False
        checkpoint = resume_from_checkpoint or None
        if checkpoint is True:
            checkpoint = _library.trainer_utils.get_last_checkpoint(self.args.output_dir)
        if isinstance(self.train_dataset, Loader) and checkpoint and not self.args.ignore_data_skip:
            self._shared(self.train_dataset)
            self._restore(str(checkpoint), new_mix=new_mix)
        return super().train(checkpoint or resume_from_checkpoint, *arguments, **options)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint begins with this, and is complete only once the trainer's own state has followed."""
        resumable = _internal_call and isinstance(self.train_dataset, Loader)
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        with _under_own_names(model) if resumable else nullcontext():
            super().save_model(output_dir, _internal_call)
        if resumable and output_dir and self.args.should_save:
            with atomic(os.path.join(output_dir, _STATE), durable=True) as file:
                file.write(json.dumps({"steps": self.state.global_step, **self.train_dataset.state_dict()}).encode())

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        return _Batches(self._shared(self.train_dataset), self._model_keys())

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
        measure, predict, loader = self.compute_metrics, self.prediction_step, dataloader.loader

        def measuring(prediction: Any, **_: Any) -> Any:
            if self.args.batch_eval_metrics:  # Accelerate can tell only its own loaders' last batch.
                return measure(prediction, compute_result=not loader.remaining)
            labels = dataloader.restored(prediction.label_ids)
            return measure(
                _library.EvalPrediction(prediction.predictions, labels, prediction.inputs, prediction.losses)
            )

        def step(*arguments: Any, **options: Any) -> Any:
            loss, logits, labels = predict(*arguments, **options)
            return loss, logits, tuple(map(_marked, labels)) if isinstance(labels, tuple) else _marked(labels)

        with (
            # The loop repeats each rank's own mean loss this many times, and `gather` keeps it for each real row.
            _changed(self.args, per_device_eval_batch_size=loader.batch_size, average_tokens_across_devices=False),
            _changed(
                self, gather_function=dataloader.gather, compute_metrics=measure and measuring, prediction_step=step
            ),
            _changed(self.accelerator, pad_across_processes=lambda values, **_: values),  # `gather` pads.
        ):
            output = super().evaluation_loop(dataloader, *arguments, **options)
        return output._replace(num_samples=dataloader.samples, label_ids=dataloader.restored(output.label_ids))

    def num_examples(self, dataloader: Any) -> int:
        return dataloader.loader.num_samples if isinstance(dataloader, _Batches) else super().num_examples(dataloader)

    def get_total_train_batch_size(self, args: Any) -> int:
        size = super().get_total_train_batch_size(args)
        own = isinstance(self.train_dataset, Loader)
        return size // self._train_batch_size * self.train_dataset.batch_size if own else size

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """A resumed run finishes its epochs or steps, though an epoch may now have another number of them."""
        epochs, updates, *others, steps = super().set_initial_training_values(args, dataloader)
        if isinstance(dataloader, _Batches) and self._resumed:
            epoch, batches = self._place()
            done = epoch * updates + batches // args.gradient_accumulation_steps
            if args.max_steps > 0:  # One step to spare, since the rest of this epoch may be one short.
                epochs = math.ceil((done + steps - self._steps + 1) / updates) if steps > self._steps else epoch
            else:
                steps += self._steps - done
        return epochs, updates, *others, steps

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        """The epochs and the batches of this one that are done."""
        found = super()._init_training_state(*arguments, **options)
        return self._place() if self._resumed else found

    def _place(self) -> tuple[int, int]:
        loader = self.train_dataset
        epoch, batches = loader.state_dict()["epoch"], len(loader) - loader.remaining
        # The loop would step twice in each accumulation if it began in the middle of one.
        return (
            (epoch, batches - batches % self.args.gradient_accumulation_steps) if loader.remaining else (epoch + 1, 0)
        )

    def _restore(self, checkpoint: str, *, new_mix: bool) -> None:
        if not all(hasattr(_library.Trainer, name) for name in ("_init_training_state", "get_resumed_dataloader")):
            raise ImportError("Resuming needs a newer transformers. Run: pip install 'daliload[trainer]'")
        if not all(os.path.isfile(os.path.join(checkpoint, name)) for name in (_STATE, "trainer_state.json")):
            raise ValueError(
                f"{checkpoint} lacks the loader's position: it is unfinished, or from another Trainer. Resume from an "
                "earlier one, or pass ignore_data_skip=True to start that epoch again."
            )
        with open(os.path.join(checkpoint, _STATE)) as file:
            state = json.load(file)
        (self.train_dataset.continue_from if new_mix else self.train_dataset.load_state_dict)(state)
        self._resumed, self._steps = True, state["steps"]

    def _evaluation(self, loader: Loader) -> _EvaluationBatches:
        if loader.drop_last:
            raise ValueError("This loader would drop its last samples. For evaluation, build it with evaluation=True.")
        concatenated = self.args.eval_do_concat_batches and not self.args.batch_eval_metrics
        return _EvaluationBatches(self._shared(loader), self._model_keys(), concatenated=concatenated)

    def _shared(self, loader: Loader) -> Loader:
        if isinstance(loader.recipe, ModelChecking):
            loader.recipe.check_model(self.model)
        share_batches(loader, max(replicas_of(self.accelerator), self.get_tp_size() * self.get_cp_size()))
        return loader

    def _model_keys(self) -> set[str] | None:
        """None for all. A model that takes any keyword may pass it on, as flash attention needs."""
        parameters = inspect.signature(self.model.forward).parameters
        if not self.args.remove_unused_columns or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            return None
        return {*parameters, *self.label_names}
