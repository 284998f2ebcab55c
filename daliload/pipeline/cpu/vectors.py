"""Vectors of floats for Numba kernels. LLVM does not find these uses of its vectors by itself.

Nothing here checks a bound. Products and sums are never fused, so every processor gives the same bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

SIDE = 8
LANES = 3 * SIDE  # eight RGB pixels
WIDE = 2 * LANES
_INDEX = ir.IntType(32)


class _Vector(types.Type):
    """Three of LLVM's, since it keeps only a power of two of lanes in registers."""

    def __init__(self, lanes: int) -> None:
        self.third = ir.VectorType(ir.FloatType(), lanes // 3)
        super().__init__(f"daliload.Vector{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.third, 3))


def _unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array as the address of its data."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _place(builder: Any, data: Any, at: Any, lanes: int, skipped: int = 0) -> Any:
    """The address of so many elements, after `skipped` such runs from number `at` on."""
    first = builder.gep(data, [builder.add(at, at.type(skipped * lanes))])
    return builder.bitcast(first, ir.VectorType(data.type.pointee, lanes).as_pointer())


def _shuffled(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(picks))(picks))


def _by_thirds(third: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator of a vector, of which `third(builder, number, *arguments)` makes a third."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given = _unpacked(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [third(builder, number, *given) for number in range(3)])

    return generate


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    """`lanes` is the constant LANES or WIDE."""
    vector = _Vector(lanes.literal_value)
    return vector(lanes), _by_thirds(lambda *_: vector.third(None))


@intrinsic
def add_weighted(_: Any, total: Any, array: Any, at: Any, weight: Any) -> Any:
    """total + weight * array[at:], for a contiguous array of float32 or uint8."""
    floats = total.third

    def third(builder: Any, number: int, before: Any, data: Any, place: Any, factor: Any) -> Any:
        values = builder.load(_place(builder, data, place, floats.count, number), align=1)
        if array.dtype != types.float32:
            values = builder.uitofp(values, floats)
        first_lane = builder.insert_element(floats(None), factor, _INDEX(0))
        factors = _shuffled(builder, first_lane, first_lane, [0] * floats.count)
        return builder.fadd(builder.fmul(values, factors), builder.extract_value(before, number))

    return total(total, array, types.int64, types.float32), _by_thirds(third)


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, place, values = _unpacked(context, builder, signature, arguments)
        for number in range(3):
            target = _place(builder, data, place, vector.third.count, number)
            builder.store(builder.extract_value(values, number), target, align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def whole_levels(_: Any, vector: Any) -> Any:
    """Clipped to the range from 0 to 255, and rounded."""
    low, high, large = (vector.third([level] * vector.third.count) for level in (0.0, 255.0, 2.0**23))

    def third(builder: Any, number: int, given: Any) -> Any:
        values = builder.extract_value(given, number)
        values = builder.select(builder.fcmp_ordered(">", values, low), values, low)
        values = builder.select(builder.fcmp_ordered("<", values, high), values, high)
        # A float32 of that size has no fraction, so the sum is rounded.
        return builder.fsub(builder.fadd(values, large), large)

    return vector(vector), _by_thirds(third)


@intrinsic
def transpose(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy a square of 8 x 8 floats, rows to columns. Places and strides count elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, at, stride, target, to, target_stride = _unpacked(context, builder, signature, arguments)

        def row(data: Any, first: Any, step: Any, number: int) -> Any:
            return _place(builder, data, builder.add(first, builder.mul(step, step.type(number))), SIDE)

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


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Begin to load the cache line of an element that will soon be needed. `at` may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, at = _unpacked(context, builder, signature, arguments)
        address = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for_reading, into_level_2, data_cache = _INDEX(0), _INDEX(2), _INDEX(1)
        builder.call(function, [address, for_reading, into_level_2, data_cache])

    return types.void(array, types.int64), generate
