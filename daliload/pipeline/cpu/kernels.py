"""Compiles a step's kernel, so that other compiled code can call it by its address."""

from functools import cache, partial
from typing import Any

import numba
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from daliload.base.arrays import cached
from daliload.pixels.calls import PLANES, VALUES
from daliload.pixels.step import PixelStep


def address_of(step: PixelStep) -> int:
    try:
        return int(_compiled(getattr(step.kernel, "py_func", step.kernel), step.paired).address)
    except (NumbaError, TypeError) as error:
        raise ValueError(
            f"Numba cannot compile the kernel of {type(step).__name__}. It must be a @staticmethod that changes "
            f"`planes` in place and returns nothing, and it may be left out. The cause: {error}"
        ) from error


@cache  # which also keeps the code in memory
def _compiled(kernel: Any, paired: bool) -> Any:
    signature = types.void(PLANES, VALUES, PLANES) if paired else types.void(PLANES, VALUES)
    return cached(partial(numba.cfunc, signature), kernel)


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(types.voidptr)
    )
