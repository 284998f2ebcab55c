"""Accelerate's `prepare` builds a plain DataLoader from the one it is given. This puts one of ours in its place."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import wrapt
from torch.utils import data

_OWN_ARGUMENTS = ("device", "on_error", "decoder")
_ORDER_ARGUMENTS = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")


def mend_accelerate(kind: type, position_of: Callable[[Any], Any]) -> None:
    """`kind` is our DataLoader."""

    def mend(module: ModuleType) -> None:
        prepare = module.Accelerator.prepare_data_loader

        @wraps(prepare)
        def mended(accelerator: Any, data_loader: Any, *arguments: Any, **options: Any) -> Any:
            prepared = prepare(accelerator, data_loader, *arguments, **options)
            # Any other kind, such as one that loads on the first process alone, stays Accelerate's own.
            is_plain_shard = type(prepared).__name__ == "DataLoaderShard" and prepared is not data_loader
            if issubclass(type(data_loader), kind) and is_plain_shard and not prepared.use_stateful_dataloader:
                _adopt(prepared, _rebuilt(kind, data_loader, prepared.base_dataloader), data_loader, position_of)
            return prepared

        module.Accelerator.prepare_data_loader = mended

    wrapt.register_post_import_hook(mend, "accelerate.accelerator")


def _rebuilt(kind: type, given: Any, plain: Any) -> Any:
    """With the samplers that Accelerate has made for this process."""
    names = [name for name in inspect.signature(data.DataLoader).parameters if name not in _ORDER_ARGUMENTS]
    arguments = {name: getattr(given, name) for name in (*names, *_OWN_ARGUMENTS) if hasattr(given, name)}
    if plain.batch_sampler is None:
        return kind(**arguments, batch_size=None, sampler=plain.sampler, seed=0)
    return kind(**arguments, batch_sampler=plain.batch_sampler, seed=0)


def _adopt(shard: Any, ours: Any, given: Any, position_of: Callable[[Any], Any]) -> None:
    from accelerate.utils import broadcast_object_list

    # Each process takes its batches from one order.
    (seed,) = broadcast_object_list([position_of(given).seed])
    position_of(ours).share_seed(seed)
    shard.base_dataloader = ours
    shard.dl_state_dict = ours.state_dict()
    shard.load_state_dict = partial(_load_state, shard, position_of(ours))


def _load_state(shard: Any, position: Any, state: Any) -> None:
    shard.base_dataloader.load_state_dict(state)
    shard.dl_state_dict = shard.base_dataloader.state_dict()
    shard.iteration = position.upcoming_epoch  # It gives that to the sampler's `set_epoch`.
