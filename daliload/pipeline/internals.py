"""Every use of DALI's private members. They are why DALI is pinned to one minor version."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from nvidia.dali import Pipeline, fn, ops
from nvidia.dali import pipeline as pipelines
from nvidia.dali._utils import dali_trace
from nvidia.dali.data_node import DataNode
from nvidia.dali.plugin.pytorch import DALIGenericIterator


def shut_down(pipeline: Pipeline) -> None:
    """Wait for the pipeline's threads. DALI otherwise does so only when the object is collected."""
    pipeline._shutdown()


def operators_of(pipeline: Pipeline) -> list[tuple[str, str]]:
    """The name and the device of each operator of a serialised pipeline."""
    return [(instance._op.schema.Name(), instance._op.device) for instance in pipeline._ops]


def sources_of(pipeline: Pipeline) -> set[str]:
    """The names of a built pipeline's operators. An external source that leads to no output is not among them."""
    return {instance.name for instance in pipeline._ops}


def with_conditionals(pipeline: Pipeline, function: Callable[..., Any]) -> Callable[..., Any]:
    """What `pipeline_def(enable_conditionals=True)` does to both. Nodes that are made later can be used in branches."""
    pipelines._preprocess_pipe_object(pipeline, True, (), {})
    converted = pipelines._preprocess_pipe_func(function, True)

    def call(*nodes: Any, **named_nodes: Any) -> Any:
        # DALI notes where each operator is made, and fails unless that trace begins in the converted function.
        pipeline._definition_frame_start = dali_trace.get_stack_depth()
        return converted(*nodes, **named_nodes)

    return call


@contextmanager
def with_random_states(pipeline: Pipeline, state_for: Callable[[str], Any]) -> Iterator[None]:
    """Each random operator that is added within gets a hidden input, from which alone it then draws.

    `state_for(purpose)` gives that node. Operators with one `seed` have one purpose, so they still draw alike.
    """
    create = ops._OperatorInstance.__init__
    numbers = count()

    def with_state(instance: Any, inputs: Any, named_inputs: Any, arguments: Any, settings: Any, operator: Any) -> None:
        schema = operator.schema
        if Pipeline.current() is pipeline:
            if schema.HasRandomStateArg():
                seed = settings.get("seed", -1)
                purpose = f"operator {next(numbers)}" if seed in (-1, None) else f"seed {seed}"
                named_inputs = {**named_inputs, "_random_state": state_for(purpose)}
            elif schema.HasRandomSeedArg() or schema.Name() == "ExternalSource":
                raise ValueError(
                    f"DALI's {schema.Name().replace('__', '.')} keeps a state that a resumed run could not restore. "
                    "Read the samples through the Graph's fields, and draw with fn.random."
                )
        create(instance, inputs, named_inputs, arguments, settings, operator)

    ops._OperatorInstance.__init__ = with_state
    try:
        yield
    finally:
        ops._OperatorInstance.__init__ = create


def reshaped(images: Any, shape: Any, name: str) -> Any:
    """As [height, width, channels]. If that fails, DALI's error calls the operator by this name."""
    return ops.Reshape(device=images.device, layout="HWC", _display_name=name)(images, shape=shape)


def compiled_operator(run: int, setup: int, *signature: Any) -> Any:
    """DALI's Numba operator on the addresses of compiled functions. By itself it compiles anew in every process."""
    from nvidia.dali.plugin.numba import NumbaFunction

    class Compiled(NumbaFunction):
        def _get_run_fn_cpu(self, *_: Any) -> int:
            return run

        def _get_setup_fn_cpu(self, _: Any) -> int:
            return setup

    return Compiled(None, *signature)


def random_operators(result: Any, start: Any) -> list[str]:
    """The names of the operators that draw at random, among those that lead from `start` to `result`."""
    found, pending, seen = [], [result], {start.name}
    while pending:
        node = pending.pop()
        if isinstance(node, DataNode) and node.name not in seen and node.source:
            seen.add(node.name)
            schema = node.source._op.schema
            if schema.HasRandomSeedArg():
                found.append(schema.Name().replace("__", "."))
            pending += node.source.inputs
    return found


def split(batch: Any, chosen: Any) -> tuple[Any, Any]:
    """The chosen samples and the others. DALI's public form of this rewrites the graph's Python source."""
    return tuple(fn._conditional.split(batch, predicate=chosen))


def merge(first: Any, others: Any, chosen: Any) -> Any:
    return fn._conditional.merge(first, others, predicate=chosen)


class _EndToEnd:
    def __init__(self, samples: Any) -> None:
        self._samples = samples

    def as_tensor(self) -> Any:
        shapes = self._samples.shape()
        return self._samples.as_reshaped_tensor([sum(shape[0] for shape in shapes), *shapes[0][1:]])


class _LendingPipeline:
    """A pipeline that claims DALI's older executor, whose outputs are only lent. So DALI's iterator copies them."""

    exec_dynamic = False

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipeline, name)


class OutputIterator(DALIGenericIterator):
    """Gives the `ragged` outputs with their samples end to end, and with `copies` all in torch's own memory.

    By itself it can only stack samples, and shares DALI's memory through DLPack. On a GPU, torch cannot record a stream
    for such memory, and when it is dropped, a thread of DALI's synchronises the whole device.

    The copies are queued on the current stream. Call `release` when they are complete.
    """

    def __init__(self, pipeline: Pipeline, names: list[str], ragged: Collection[str], *, copies: bool) -> None:
        super().__init__(pipeline, names, prepare_first_batch=False)
        if copies:
            self._pipes = [_LendingPipeline(pipeline)]
        self._ragged = [name in ragged for name in names]
        self._being_copied: list[Any] = []

    def release(self) -> None:
        """Let DALI use the last outputs' memory again."""
        self._being_copied = []

    def _get_outputs(self) -> list[list[Any]]:
        (outputs,) = super()._get_outputs()
        self._being_copied = outputs
        return [[_EndToEnd(own) if ragged else own for own, ragged in zip(outputs, self._ragged, strict=True)]]
