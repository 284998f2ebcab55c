"""Compiles a step's kernel, and calls it by its address from other compiled code."""

from functools import cache, partial
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from daliload.base.arrays import cached
from daliload.pixels.step import PixelStep

_PLANES, _VALUES = types.float32[:, :, ::1], types.float32[::1]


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
    signature = types.void(_PLANES, _VALUES, _PLANES) if paired else types.void(_PLANES, _VALUES)
    return cached(partial(numba.cfunc, signature), kernel)


def _call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address, *arrays = arguments
    kind = ir.FunctionType(context.get_value_type(types.void), [array.type for array in arrays])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arrays)


@intrinsic
def call_kernel(_: Any, address: Any, planes: Any, values: Any) -> Any:
    return types.void(types.int64, _PLANES, _VALUES), _call


@intrinsic
def call_paired_kernel(_: Any, address: Any, planes: Any, values: Any, partner: Any) -> Any:
    return types.void(types.int64, _PLANES, _VALUES, _PLANES), _call


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(types.voidptr)
    )
