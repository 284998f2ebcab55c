"""Batches as `jax.Array`s."""

from typing import Any

import torch

from daliload import loader
from daliload.base.errors import require
from daliload.loader.gathering import map_tensors

__all__ = ["Loader"]
_jax: Any = require("jax", "jax", "daliload.jax")


class Loader(loader.Loader):
    """`daliload.Loader`, with the same arguments and states. Its tensors cross to JAX through DLPack.

    Args:
        sharding: A `jax.sharding.Sharding` for every array. With several JAX processes, `batch_size` is each one's
            share, and the arrays are global. A short last batch is then padded to `batch_size`, as `__filler__` tells.
            None leaves the arrays on the loader's device.
    """

    def __init__(self, source: Any, recipe: Any = None, *, sharding: Any = None, **options: Any) -> None:
        if _jax.process_count() > 1 and not any(options.get(name) is not None for name in ("rank", "world_size")):
            options |= {"rank": _jax.process_index(), "world_size": _jax.process_count()}
        if _jax.default_backend() == "cpu":
            options.setdefault("device", "cpu")
        super().__init__(source, recipe, **options)
        self._sharding, self._pads = sharding, sharding is not None and self.recipe.row_wise

    def _devices_of_rank(self) -> int:
        return int(_jax.local_device_count())

    def _handed_out(self, batch: dict[str, Any]) -> dict[str, Any]:
        return map_tensors(self._array, _padded(batch, self.batch_size) if self._pads else batch)

    def _array(self, tensor: torch.Tensor) -> Any:
        if tensor.dtype == torch.int64 and not _jax.config.jax_enable_x64:
            # JAX would wrap such numbers around in silence. Looking costs a GPU a wait, so there it is not done.
            if not tensor.is_cuda and (tensor.int() != tensor).any():
                raise ValueError('A batch has integers beyond 32 bits. Call jax.config.update("jax_enable_x64", True).')
            tensor = tensor.int()
        array = _jax.dlpack.from_dlpack(tensor.contiguous())
        if self._sharding is None:
            return array
        if _jax.process_count() > 1:
            return _jax.make_array_from_process_local_data(self._sharding, array)
        return _jax.device_put(array, self._sharding)


def _padded(value: Any, size: int, key: str = "") -> Any:
    """With its last row repeated, since a sharding must divide the rows evenly."""
    if isinstance(value, dict):
        return {name: _padded(own, size, name) for name, own in value.items()}
    if not isinstance(value, torch.Tensor | list) or len(value) >= size:
        return value
    if isinstance(value, list):
        return value + value[-1:] * (size - len(value))
    last = value.new_ones(1) if key == "__filler__" else value[-1:]
    return torch.cat([value, last.expand(size - len(value), *value.shape[1:])])
