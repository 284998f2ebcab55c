"""How compiled code calls a step's kernel: by its address on the CPU, and by its number in the translation to CUDA."""

from typing import Any

from llvmlite import ir

from daliload.base.compiler import numba

types = numba.types
PLANES = types.float32[:, :, ::1]
VALUES = types.float32[::1]


def _call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    address, *arrays = arguments
    kind = ir.FunctionType(context.get_value_type(types.void), [array.type for array in arrays])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arrays)


@numba.extending.intrinsic
def call_kernel(_: Any, address: Any, planes: Any, values: Any) -> Any:
    return types.void(types.int64, PLANES, VALUES), _call


@numba.extending.intrinsic
def call_paired_kernel(_: Any, address: Any, planes: Any, values: Any, partner: Any) -> Any:
    return types.void(types.int64, PLANES, VALUES, PLANES), _call
