"""Compiles a step's kernel, so that other compiled code can call it by its address."""

from typing import Any

from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from daliload.base.arrays import address_of
from daliload.pixels.calls import PLANES, VALUES
from daliload.pixels.step import PixelStep


def kernel_of(step: PixelStep) -> tuple[Any, Any]:
    """The function and its signature, as `address_of` takes them."""
    signature = types.void(PLANES, VALUES, PLANES) if step.paired else types.void(PLANES, VALUES)
    return getattr(step.kernel, "py_func", step.kernel), signature


def address_of_step(step: PixelStep) -> int:
    try:
        return address_of(*kernel_of(step))
    except (NumbaError, TypeError) as error:
        raise ValueError(
            f"Numba cannot compile the kernel of {type(step).__name__}. It must be a @staticmethod that changes "
            f"`planes` in place and returns nothing, and it may be left out. The cause: {error}"
        ) from error


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(types.voidptr)
    )
