"""Every use of DALI's private members. They are why DALI is pinned to one minor version."""

from typing import Any

from nvidia.dali import Pipeline


def shut_down(pipeline: Pipeline) -> None:
    """Wait for the pipeline's threads. DALI otherwise does so only when the object is collected."""
    pipeline._shutdown()


def operators_of(pipeline: Pipeline) -> list[tuple[str, str]]:
    """The name and the device of each operator of a serialised pipeline."""
    return [(instance._op.schema.Name(), instance._op.device) for instance in pipeline._ops]


def compiled_operator(run: int, setup: int, *signature: Any) -> Any:
    """DALI's Numba operator on the addresses of compiled functions. By itself it compiles anew in every process."""
    from nvidia.dali.plugin.numba import NumbaFunction

    class Compiled(NumbaFunction):
        def _get_run_fn_cpu(self, *_: Any) -> int:
            return run

        def _get_setup_fn_cpu(self, _: Any) -> int:
            return setup

    return Compiled(None, *signature)
