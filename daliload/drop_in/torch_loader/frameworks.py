"""What Accelerate and Lightning need to be told of a DataLoader of ours, and offer no hook for."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import wrapt
from torch.utils import data

from daliload.drop_in.torch_loader.ordering.position import at_its_epochs_end, is_state
from daliload.loader.frameworks import precede_in_lightning

_OWN_ARGUMENTS = ("device", "on_error", "decoder")
_ORDER_ARGUMENTS = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")


def mend_accelerate(kind: type, position_of: Callable[[Any], Any]) -> None:
    """`prepare` builds a plain DataLoader from the one it is given. This puts one of our `kind` in its place."""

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
    (seeds,) = broadcast_object_list([position_of(given).seeds])
    position_of(ours).share_seeds(seeds)
    shard.base_dataloader = ours
    shard.dl_state_dict = ours.state_dict()
    shard.load_state_dict = partial(_load_state, shard, position_of(ours))


def _load_state(shard: Any, position: Any, state: Any) -> None:
    shard.base_dataloader.load_state_dict(state)
    shard.dl_state_dict = shard.base_dataloader.state_dict()
    shard.iteration = position.upcoming_epoch  # It gives that to the sampler's `set_epoch`.


def mend_lightnings_epochs(kind: type) -> None:
    precede_in_lightning("advance", partial(_before_an_epoch, kind))


def _before_an_epoch(kind: type, loop: Any) -> None:
    """Lightning tells only a sampler the epoch. After a checkpoint at an epoch's end, it does not load the states."""
    stateful = [loader for loader in loop._combined_loader.flattened if hasattr(loader, "load_state_dict")]
    unloaded = loop._combined_loader_states_to_load
    if not any(isinstance(loader, kind) for loader in stateful):
        return
    loop._combined_loader_states_to_load = []
    for number, loader in enumerate(stateful):
        if isinstance(loader, kind):
            ours: Any = loader
            if len(unloaded) == len(stateful) and is_state(unloaded[number]):  # It has the seed.
                ours.load_state_dict(at_its_epochs_end(unloaded[number]))
            ours.set_epoch(loop.epoch_progress.current.processed)
