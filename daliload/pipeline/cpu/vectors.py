"""Vectors of 24 floats for Numba kernels: eight RGB pixels. LLVM does not find these uses of its vectors by itself.

Nothing here checks a bound. Products and sums are never fused, so every processor gives the same bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

SIDE = 8
LANES = 3 * SIDE

_FLOATS = ir.VectorType(ir.FloatType(), SIDE)
_INDEX = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("daliload.Vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(_FLOATS, 3))


_VECTOR = _Vector()


def _by_thirds(third: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator of a vector, of which `third(builder, number, *arguments)` makes eight lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = _unpacked(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [third(builder, number, *given) for number in range(3)])

    return generate


def _unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array as the address of its data."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _place(builder: Any, data: Any, at: Any, more: int = 0) -> Any:
    """The address of eight elements, from number `at + more` on."""
    first = builder.gep(data, [builder.add(at, at.type(more))])
    return builder.bitcast(first, ir.VectorType(data.type.pointee, SIDE).as_pointer())


def _shuffled(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, SIDE)(picks))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """From a contiguous array of float32 or uint8."""

    def third(builder: Any, number: int, data: Any, at: Any) -> Any:
        values = builder.load(_place(builder, data, at, SIDE * number), align=1)
        return values if array.dtype == types.float32 else builder.uitofp(values, _FLOATS)

    return _VECTOR(array, types.int64), _by_thirds(third)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, at, vector = _unpacked(context, builder, signature, arguments)
        for number in range(3):
            builder.store(builder.extract_value(vector, number), _place(builder, data, at, SIDE * number), align=4)

    return types.void(array, types.int64, _VECTOR), generate


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """The value in every lane."""

    def third(builder: Any, number: int, value: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), value, _INDEX(0))
        return _shuffled(builder, first, first, [0] * SIDE)

    return _VECTOR(types.float32), _by_thirds(third)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def third(builder: Any, number: int, *vectors: Any) -> Any:
        a, b, c = (builder.extract_value(vector, number) for vector in vectors)
        return builder.fadd(builder.fmul(a, b), c)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), _by_thirds(third)


@intrinsic
def whole_levels(_: Any, vector: Any) -> Any:
    """Clipped to the range from 0 to 255, and rounded."""

    def third(builder: Any, number: int, vector: Any) -> Any:
        values, low, high = builder.extract_value(vector, number), _FLOATS([0.0] * SIDE), _FLOATS([255.0] * SIDE)
        values = builder.select(builder.fcmp_ordered(">", values, low), values, low)
        values = builder.select(builder.fcmp_ordered("<", values, high), values, high)
        # A float32 of this size has no fraction, so the sum is rounded.
        large = _FLOATS([2.0**23] * SIDE)
        return builder.fsub(builder.fadd(values, large), large)

    return _VECTOR(_VECTOR), _by_thirds(third)


@intrinsic
def transpose(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy a square of 8 x 8 floats, rows to columns. Places and strides count elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, at, stride, target, to, target_stride = _unpacked(context, builder, signature, arguments)

        def row(data: Any, first: Any, step: Any, number: int) -> Any:
            return _place(builder, data, builder.add(first, builder.mul(step, step.type(number))))

        rows = [builder.load(row(source, at, stride, number), align=4) for number in range(SIDE)]
        # Each round swaps one bit of the row's number with that bit of the column's.
        for bit in (1, 2, 4):
            upper = [SIDE + column - bit if column & bit else column for column in range(SIDE)]
            lower = [SIDE + column if column & bit else column + bit for column in range(SIDE)]
            rows = [
                _shuffled(builder, rows[number & ~bit], rows[number | bit], lower if number & bit else upper)
                for number in range(SIDE)
            ]
        for number, values in enumerate(rows):
            builder.store(values, row(target, to, target_stride, number), align=4)

    word = types.int64
    return types.void(source, word, word, target, word, word), generate
