"""A `Loader` behind the interface of DALI's iterators for PyTorch."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch

from daliload.base.errors import check_choice, listed
from daliload.loader.gathering import rows_at
from daliload.loader.loader import Loader, drops_unasked, never_empty, set_drop_last
from daliload.recipes.abilities import Graphed

_log = logging.getLogger("daliload")
_POLICIES = ("FILL", "DROP", "PARTIAL")


class DALIGenericIterator:
    """Gives each batch as a list of one dict, and after an epoch waits for `reset()`, as DALI's does.

    Args:
        pipelines: A `Loader`, or a list of one.
        output_map: Keys of its batches, or a dict from new names to them.
        size: Only -1, since the loader knows its own.
        reader_name, last_batch_padded, prepare_first_batch: They change nothing, and let a call stay as it is.
        auto_reset: Whether the epoch's end resets the iterator: True, False, "yes" or "no".
        last_batch_policy: DALI's `LastBatchPolicy`, which sets the loader's `drop_last`. FILL repeats a short batch's
            last row. None is FILL for a loader that shuffles and has no `drop_last`, and leaves any other as it is.
    """

    def __init__(
        self,
        pipelines: Loader | Sequence[Loader],
        output_map: Sequence[str] | Mapping[str, str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        *,
        last_batch_padded: bool = False,
        last_batch_policy: Any = None,
        prepare_first_batch: bool = True,
    ) -> None:
        self._loader = _one_loader(pipelines)
        self._output_map = _as_dict(output_map)
        if size != -1:
            raise ValueError(f"Leave out size={size!r}. To cut an epoch short, give the Loader an epoch_size.")
        check_choice("auto_reset", auto_reset, (True, False, None, "yes", "no"))
        self._resets_itself = auto_reset in (True, "yes")
        self._policy = getattr(last_batch_policy, "name", last_batch_policy)
        if self._policy is None and drops_unasked(self._loader):
            self._policy = "FILL"  # as in DALI, where nothing is dropped by default
        if self._policy is not None:
            check_choice("last_batch_policy", self._policy, _POLICIES)
            set_drop_last(self._loader, self._policy == "DROP")
        self.batch_size = self._loader.batch_size
        self._epoch: Iterator[Any] | None = None
        self._has_ended = False

    def __iter__(self) -> Self:
        if self._has_ended:
            self.reset()
        return self

    def __next__(self) -> list[dict[str, Any]]:
        if self._epoch is None:
            self._epoch = never_empty(self._loader) if self._policy == "FILL" else iter(self._loader)
        try:
            batch = next(self._epoch)
        except StopIteration:
            self._has_ended = True
            if self._resets_itself:
                self.reset()
            raise
        self._has_ended = not self._loader.remaining
        if self._policy == "FILL":
            batch = self._filled(*batch)
        return [self._outputs(batch)]

    def next(self) -> list[dict[str, Any]]:
        """As `next(iterator)`."""
        return self.__next__()

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def size(self) -> int:
        """This rank's samples in an epoch; with FILL, or a loader with `drop_last`, those of all its batches."""
        if self._policy == "FILL" or (self._policy is None and self._loader.drop_last):
            return len(self) * self.batch_size
        return len(self._loader.sampler)

    _size = size  # NVIDIA's examples read this one.

    def reset(self) -> None:
        """Go on to the next epoch. Within an epoch it does nothing."""
        if self._has_ended:
            self._epoch = None
            self._has_ended = False
        elif self._epoch is not None:
            _log.warning("reset() is ignored, since the epoch has not ended.")

    def state_dict(self) -> dict[str, Any]:
        """The loader's."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As the loader's."""
        self._loader.load_state_dict(state)
        self._epoch = None
        self._has_ended = False

    def _filled(self, batch: Any, real: list[bool]) -> Any:
        if len(real) == self.batch_size:
            return batch
        return rows_at(batch, [min(row, len(real) - 1) for row in range(self.batch_size)], len(real))

    def _outputs(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            raise ValueError("output_map names the keys of a batch, so leave out the Loader's as_tuple.")
        for key in self._output_map.values():
            if key not in batch:
                raise ValueError(
                    f"output_map names {key!r}, and a batch has {listed(batch)}. To rename one, give a dict such as "
                    f"{{{key!r}: {next(iter(batch))!r}}}."
                )
        return {name: batch[key] for name, key in self._output_map.items()}


class DALIClassificationIterator(DALIGenericIterator):
    """Gives `data`, and `label` as [batch, 1]. It takes the other arguments of `DALIGenericIterator`."""

    def __init__(self, pipelines: Loader | Sequence[Loader], *arguments: Any, **options: Any) -> None:
        loader = _one_loader(pipelines)
        image, *others = loader.recipe.graph.outputs if isinstance(loader.recipe, Graphed) else ("image",)
        super().__init__(loader, {"data": image, "label": next(iter(others), "label")}, *arguments, **options)

    def _outputs(self, batch: Any) -> dict[str, Any]:
        outputs = super()._outputs(batch)
        labels: torch.Tensor = outputs["label"]
        return outputs | {"label": labels[:, None] if labels.ndim == 1 else labels}


def _one_loader(given: Any) -> Loader:
    loaders = given if isinstance(given, list | tuple) else [given]
    if len(loaders) != 1 or not isinstance(loaders[0], Loader):
        raise TypeError(
            f"The iterator takes one daliload.Loader, not {listed(type(own).__name__ for own in loaders)}. Give a "
            "pipeline's function to daliload.Graph, and start a process for each GPU."
        )
    return loaders[0]


def _as_dict(output_map: Any) -> dict[str, str]:
    if isinstance(output_map, Mapping):
        return dict(output_map)
    if isinstance(output_map, str) or len(set(output_map)) < len(output_map):
        raise ValueError(f'output_map must list distinct keys, as in ["image", "label"], not {output_map!r}.')
    return {key: key for key in output_map}
