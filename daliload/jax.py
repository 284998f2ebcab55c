"""Batches as `jax.Array`s."""

from functools import partial
from typing import Any

import numpy as np
import torch

from daliload import loader
from daliload.base.arrays import leaves, nested
from daliload.base.errors import require
from daliload.loader.gathering import map_tensors
from daliload.recipes.abilities import Reshaping
from daliload.sources.labels import IGNORED

__all__ = ["Loader"]
_jax: Any = require("jax", "jax", "daliload.jax")


class Loader(loader.Loader):
    """`daliload.Loader`, with the same arguments and states. Its tensors cross to JAX through DLPack.

    Args:
        sharding: A `jax.sharding.Sharding` whose first axis divides the rows. With several JAX processes, `batch_size`
            is each one's share, and the arrays are global. Batches then keep their stand-ins and are padded to
            `batch_size`; in an evaluation those rows have the label -100, and `__filler__` marks them.
            None leaves the arrays on the loader's device.
    """

    def __init__(self, source: Any, recipe: Any = None, *, sharding: Any = None, **options: Any) -> None:
        self._sharding = sharding
        if _jax.process_count() > 1 and not any(options.get(name) is not None for name in ("rank", "world_size")):
            options["rank"], options["world_size"] = _place_in(sharding)
        if _jax.default_backend() == "cpu":
            options.setdefault("device", "cpu")
        super().__init__(source, recipe, **options)

    def _devices_of_rank(self) -> int:
        return int(_jax.local_device_count())

    def _needs_whole_batches(self) -> bool:
        return self._sharding is not None

    def _handed_out(self, batch: dict[str, Any]) -> Any:
        if self._sharding is None:
            return map_tensors(_array, super()._handed_out(batch))
        values = dict(leaves(batch))
        if self.recipe.row_wise:
            self._real = self._real + [False] * (self.batch_size - len(self._real))
            values = {address: _padded(value, self.batch_size) for address, value in values.items()}
        fillers = ~torch.tensor(self._real, device=self.device)
        if self._settings.exact or "__filler__" in batch:
            values[("__filler__",)] = fillers
        for address in values.keys() & {("label",), ("labels",)} if self._settings.exact else ():
            if not values[address].is_floating_point():
                values[address] = values[address].clone(memory_format=torch.contiguous_format)
                values[address].view(len(fillers), -1)[fillers] = IGNORED
        return super()._handed_out(nested({path: self._sharded("/".join(path), own) for path, own in values.items()}))

    def _is_trimmed(self, key: str) -> bool:
        return isinstance(self.recipe, Reshaping) and key in self.recipe.trimmed

    def _sharded(self, key: str, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return map_tensors(partial(self._sharded, key) if self._is_trimmed(key) else _array, value)
        axis = self.recipe.batch_axis(key) if isinstance(self.recipe, Reshaping) else 0
        sharding = self._sharding
        if axis is None and _jax.process_count() > 1:
            return _array(value)  # It tells of this process's rows alone.
        if axis != 0 and isinstance(sharding, _jax.NamedSharding):
            spec = [] if axis is None else [*[None] * axis, *sharding.spec[:1]]
            sharding = _jax.NamedSharding(sharding.mesh, _jax.sharding.PartitionSpec(*spec))
        if _jax.process_count() == 1:
            return _jax.device_put(_array(value), sharding)
        if not self.recipe.row_wise:
            value = self._agreed(key, value)
        return _jax.make_array_from_process_local_data(sharding, _array(value))

    def _agreed(self, key: str, value: torch.Tensor) -> torch.Tensor:
        """With the shape that it has in every process."""
        shapes = require("jax.experimental.multihost_utils", "jax", "daliload.jax").process_allgather(
            np.array(value.shape)
        )
        if self._is_trimmed(key):
            return value[..., : shapes[:, -1].min()]
        if (shapes != value.shape).any():
            raise ValueError(f"The processes have {key!r} in other shapes, so it is no global array. Pass no sharding.")
        return value


def _place_in(sharding: Any) -> tuple[int, int]:
    """This process's rank, and their number. Processes whose devices hold the same rows are one rank."""
    if not isinstance(sharding, _jax.NamedSharding):
        return _jax.process_index(), _jax.process_count()
    rows = _jax.NamedSharding(sharding.mesh, _jax.sharding.PartitionSpec(*sharding.spec[:1]))
    held: dict[int, set[int]] = {}
    for device, (own,) in rows.devices_indices_map((sharding.mesh.size,)).items():
        held.setdefault(device.process_index, set()).add(own.start or 0)
    firsts = sorted({min(own) for own in held.values()})
    return firsts.index(min(held[_jax.process_index()])), len(firsts)


def _array(tensor: torch.Tensor) -> Any:
    if tensor.dtype == torch.int64 and not _jax.config.jax_enable_x64:
        # JAX would wrap such numbers around in silence. Looking costs a GPU a wait, so there it is not done.
        if not tensor.is_cuda and (tensor.int() != tensor).any():
            raise ValueError('A batch has integers beyond 32 bits. Call jax.config.update("jax_enable_x64", True).')
        tensor = tensor.int()
    return _jax.dlpack.from_dlpack(tensor.contiguous())


def _padded(value: Any, size: int) -> Any:
    """With its last row repeated, since a sharding must divide the rows evenly."""
    if not isinstance(value, torch.Tensor | list) or len(value) >= size:
        return value
    if isinstance(value, list):
        return value + value[-1:] * (size - len(value))
    return torch.cat([value, value[-1:].expand(size - len(value), *value.shape[1:])])
