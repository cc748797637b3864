"""Explicit SIMD for Numba, whose auto-vectoriser does not keep rows in registers.

A *vector* is a register of float32 lanes. A *tile* is a tuple of vectors, whose length is known when the
kernel compiles. Arithmetic applies to each vector of a tile, and broadcasts a single vector or scalar.
Only portable LLVM operations are used, so the same code serves AVX-512, AVX2 and NEON.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

from sparkvec.numerics.jit import register_builtin

type Vector = Any  # a vector or a tile; these exist only inside compiled code
type Tile = tuple[int, ...]  # offsets; the length is part of the Numba type, and so a compile-time constant

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# AVX-512 has 32 registers of 16 lanes. AVX2 has 16 of 8, and so has NEON when its registers go in pairs.
LANE_COUNT, REGISTER_COUNT = (16, 32) if "+avx512f" in _FEATURES else (8, 16)
SCORE_LANE_COUNT = 8  # of a *score vector*, such as the result of `reduce_tile_sums`, on every CPU
WIDE_LANE_COUNT = 32
BYTES_PER_STEP = 16  # of string operations; most words then take one step, and no branch depends on their length

_I32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"float32x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, data_model_manager: Any, vector_type: VectorType) -> None:
        super().__init__(data_model_manager, vector_type, ir.VectorType(ir.FloatType(), vector_type.count))


_ROW_VECTOR, _SCORE_VECTOR = VectorType(LANE_COUNT), VectorType(SCORE_LANE_COUNT)


def define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _is_tile(numba_type: Any) -> bool:
    return isinstance(numba_type, types.BaseTuple)


def _get_vector_type(numba_type: Any) -> VectorType | None:
    element = numba_type[0] if _is_tile(numba_type) and len(numba_type) else numba_type
    return element if isinstance(element, VectorType) else None


def _shuffle(builder: Any, a: Any, b: Any, lane_indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lane_indices)), list(lane_indices)))


def _split_halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [_shuffle(builder, vector, vector, range(start, start + half)) for start in (0, half)]


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    undefined = ir.Constant(ir.VectorType(scalar.type, count), None)
    return _shuffle(builder, builder.insert_element(undefined, scalar, _I32(0)), undefined, [0] * count)


def _broadcast(context: Any, builder: Any, vector_type: VectorType, numba_type: Any, value: Any) -> Any:
    """`value` as a vector, if it is a scalar."""
    if numba_type == vector_type:
        return value
    return _splat(builder, context.cast(builder, value, numba_type, types.float32), vector_type.count)


def _call_intrinsic(builder: Any, name: str, result: Any, arguments: Sequence[Any], **options: Any) -> Any:
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments, **options)


def _map_over_tiles(argument_types: Sequence[Any], result: Any, emit: Callable[..., Any]) -> tuple[Any, Any]:
    """Type and emit an operation once for each element of the tuples among its arguments."""
    length = max((len(numba_type) for numba_type in argument_types if _is_tile(numba_type)), default=0)
    result_type = types.UniTuple(result, length) if length and result != types.void else result

    def emit_all(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        def emit_element(index: int) -> Any:
            operands = [
                (numba_type[index], builder.extract_value(value, index))
                if _is_tile(numba_type)
                else (numba_type, value)
                for numba_type, value in zip(argument_types, values, strict=True)
            ]
            return emit(context, builder, *operands)

        elements = [emit_element(index) for index in range(length or 1)]
        if result == types.void:
            return context.get_dummy_value()
        return context.make_tuple(builder, result_type, elements) if length else elements[0]

    return result_type(*argument_types), emit_all


def _define_arithmetic(argument_types: Sequence[Any], emit_operation: Callable[..., Any]) -> tuple[Any, Any]:
    vector_type = next(filter(None, map(_get_vector_type, argument_types)))

    def emit(context: Any, builder: Any, *operands: Any) -> Any:
        return emit_operation(builder, *(_broadcast(context, builder, vector_type, *operand) for operand in operands))

    return _map_over_tiles(argument_types, vector_type, emit)


def _overload_operators(operators: Sequence[Any], instruction: str) -> None:
    def define_operator(*argument_types: Any) -> tuple[Any, Any] | None:
        if not any(isinstance(numba_type, VectorType) for numba_type in argument_types):
            return None
        return _define_arithmetic(argument_types, lambda builder, a, b: getattr(builder, instruction)(a, b))

    for python_operator in operators:
        register_builtin(python_operator, define_operator, [(VectorType, types.Any), (types.Number, VectorType)])


_overload_operators((operator.add, operator.iadd), "fadd")
_overload_operators((operator.sub,), "fsub")
_overload_operators((operator.mul, operator.imul), "fmul")
_overload_operators((operator.truediv,), "fdiv")


@define_intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """x·y + z"""
    return _define_arithmetic(
        (x, y, z), lambda b, *v: _call_intrinsic(b, f"llvm.fmuladd.v{v[0].type.count}f32", v[0].type, v)
    )


@define_intrinsic
def clamp(_: Any, x: Any, low: Any, high: Any) -> Any:
    """x within [low, high]. NaN stays NaN."""

    def emit_operation(builder: Any, x: Any, low: Any, high: Any) -> Any:
        x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
        return builder.select(builder.fcmp_ordered("<", high, x), high, x)

    return _define_arithmetic((x, low, high), emit_operation)


@define_intrinsic
def copysign(_: Any, x: Any, y: Any) -> Any:
    """|x| with the sign of y."""
    return _define_arithmetic(
        (x, y), lambda b, *v: _call_intrinsic(b, f"llvm.copysign.v{v[0].type.count}f32", v[0].type, v)
    )


@define_intrinsic
def extract_exponent(_: Any, x: Any) -> Any:
    """⌊log₂ x⌋, for positive x."""

    def emit_operation(builder: Any, x: Any) -> Any:
        integer_type = ir.VectorType(_I32, x.type.count)
        biased = builder.lshr(builder.bitcast(x, integer_type), integer_type(23))
        return builder.sitofp(builder.sub(biased, integer_type(127)), x.type)

    return _define_arithmetic((x,), emit_operation)


@define_intrinsic
def extract_mantissa(_: Any, x: Any) -> Any:
    """x / 2^⌊log₂ x⌋, in [1, 2), for positive x."""

    def emit_operation(builder: Any, x: Any) -> Any:
        integer_type = ir.VectorType(_I32, x.type.count)
        fraction = builder.and_(builder.bitcast(x, integer_type), integer_type(0x007FFFFF))
        return builder.bitcast(builder.or_(fraction, integer_type(0x3F800000)), x.type)

    return _define_arithmetic((x,), emit_operation)


@define_intrinsic
def shift_into_exponent(_: Any, x: Any) -> Any:
    """The float32 whose exponent field is the lowest bits of x, and whose mantissa is 1."""

    def emit_operation(builder: Any, x: Any) -> Any:
        integer_type = ir.VectorType(_I32, x.type.count)
        return builder.bitcast(builder.shl(builder.bitcast(x, integer_type), integer_type(23)), x.type)

    return _define_arithmetic((x,), emit_operation)


@define_intrinsic
def rsqrt(_: Any, x: Any) -> Any:
    """1/√x for a float32. These two fast-math flags allow the CPU's estimate, refined to about 1e-7."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        root = _call_intrinsic(builder, "llvm.sqrt.f32", ir.FloatType(), values, fastmath=("afn", "arcp"))
        return builder.fdiv(ir.FloatType()(1), root, flags=("afn", "arcp"))

    return types.float32(types.float32), emit


def _compute_address(context: Any, builder: Any, array: Any, *offsets: Any) -> Any:
    """The address of an array's element, as if it were flat. The offsets are summed in 64 bits."""
    pointer = context.make_array(array[0])(context, builder, array[1]).data
    for numba_type, value in offsets:
        pointer = builder.gep(pointer, [context.cast(builder, value, numba_type, types.int64)])
    return pointer


def _define_load(vector_type: VectorType, *argument_types: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, *operands: Any) -> Any:
        pointer = context.get_value_type(vector_type).as_pointer()
        return builder.load(builder.bitcast(_compute_address(context, builder, *operands), pointer), align=4)

    return _map_over_tiles(argument_types, vector_type, emit)


@define_intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """The vector at offset `row + column`; a tile, for a tuple of rows or of columns."""
    return _define_load(_ROW_VECTOR, array, row, column)


@define_intrinsic
def load_scores(_: Any, array: Any, offset: Any) -> Any:
    """The score vector at `offset`."""
    return _define_load(_SCORE_VECTOR, array, offset)


@define_intrinsic
def load_wide(_: Any, array: Any, offset: Any) -> Any:
    """WIDE_LANE_COUNT lanes. They span several registers, whose dependency chains the CPU can overlap."""
    return _define_load(VectorType(WIDE_LANE_COUNT), array, offset)


@define_intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, *operands: Any) -> None:
        vector = operands[-1][1]
        pointer = builder.bitcast(_compute_address(context, builder, *operands[:-1]), vector.type.as_pointer())
        builder.store(vector, pointer, align=4)

    return _map_over_tiles((array, row, column, value), types.void, emit)


@define_intrinsic
def split_halves(_: Any, x: Any) -> Any:
    """The low and the high lanes of a vector, as a tile of two shorter vectors."""
    half = x.count // 2
    result_type = types.UniTuple(VectorType(half), 2)

    def emit(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        return context.make_tuple(builder, result_type, _split_halves(builder, values[0]))

    return result_type(x), emit


@define_intrinsic
def add_scaled(_: Any, array: Any, row: Any, column: Any, value: Any, scale: Any) -> Any:
    """Add `value * scale` to memory, one vector after another, so a row that occurs twice in a tile gets both."""

    def emit(context: Any, builder: Any, *operands: Any) -> None:
        *address, (_, vector), scale_operand = operands
        pointer = builder.bitcast(_compute_address(context, builder, *address), vector.type.as_pointer())
        factor = _broadcast(context, builder, _ROW_VECTOR, *scale_operand)
        terms = [vector, factor, builder.load(pointer, align=4)]
        builder.store(_call_intrinsic(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", vector.type, terms), pointer, align=4)

    return _map_over_tiles((array, row, column, value, scale), types.void, emit)


@define_intrinsic
def load_scaled(_: Any, array: Any, start: Any, tile: Any, scale: Any) -> Any:
    """The tuple of `array[start + k] * scale` for each k in `tile`. Integers widen to 64 bits first."""
    result = types.float32 if array.dtype == types.float32 else types.int64

    def emit(context: Any, builder: Any, *operands: Any) -> Any:
        value = builder.load(_compute_address(context, builder, *operands[:-1]))
        multiply = builder.fmul if result == types.float32 else builder.mul
        factor = context.cast(builder, operands[-1][1], operands[-1][0], result)
        return multiply(context.cast(builder, value, array.dtype, result), factor)

    return _map_over_tiles((array, start, tile, scale), result, emit)


def _define_prefetch(is_write: bool, *argument_types: Any) -> tuple[Any, Any]:
    def emit(context: Any, builder: Any, *operands: Any) -> None:
        byte_pointer = builder.bitcast(_compute_address(context, builder, *operands), ir.IntType(8).as_pointer())
        _call_intrinsic(
            builder, "llvm.prefetch.p0", ir.VoidType(), [byte_pointer, _I32(int(is_write)), _I32(3), _I32(1)]
        )

    return _map_over_tiles(argument_types, types.void, emit)


@define_intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch a cache line that is about to be written."""
    return _define_prefetch(True, array, row, column)


@define_intrinsic
def prefetch_for_read(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch a cache line without evicting it from the caches of other cores."""
    return _define_prefetch(False, array, row, column)


@define_intrinsic
def create_zeros(_: Any, like: Any) -> Any:
    """A tile of zeros as long as the tuple `like`; for anything else, one vector."""
    return _map_over_tiles((like,), _ROW_VECTOR, lambda context, *_: context.get_constant_null(_ROW_VECTOR))


@define_intrinsic
def accumulate_weighted(_: Any, weights: Any, tile: Any, start: Any) -> Any:
    """start + Σ weights[k]·tile[k]"""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        result = values[2]
        for k in range(len(tile)):
            weight = _splat(builder, builder.extract_value(values[0], k), LANE_COUNT)
            terms = [weight, builder.extract_value(values[1], k), result]
            result = _call_intrinsic(builder, f"llvm.fmuladd.v{LANE_COUNT}f32", result.type, terms)
        return result

    return _ROW_VECTOR(weights, tile, start), emit


@define_intrinsic
def reduce_sum(_: Any, x: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        vector = values[0]
        while vector.type.count > 1:
            vector = builder.fadd(*_split_halves(builder, vector))
        return builder.extract_element(vector, _I32(0))

    return types.float32(x), emit


@define_intrinsic
def reduce_tile_sums(_: Any, tile: Any) -> Any:
    """The score vector whose lane k sums `tile[k]`. The remaining lanes repeat some of those sums."""

    def emit(_: Any, builder: Any, __: Any, values: Sequence[Any]) -> Any:
        # A transposing reduction. At each bit, lanes that have it set sum a pair from q, the others from p.
        level = [builder.extract_value(values[0], k) if k < len(tile) else None for k in range(SCORE_LANE_COUNT)]

        def add_lane_pairs(p: Any, q: Any, bit: int) -> Any:
            q = p if q is None else q
            direct_lanes = [lane + LANE_COUNT * bool(lane & bit) for lane in range(LANE_COUNT)]
            swapped_lanes = [lane ^ bit for lane in direct_lanes]
            return builder.fadd(_shuffle(builder, p, q, direct_lanes), _shuffle(builder, p, q, swapped_lanes))

        for bit in (2, 4, 1):  # with 1 first, LLVM selects x86's slow horizontal addition
            level = [
                None if p is None or k & bit else add_lane_pairs(p, level[k + bit], bit) for k, p in enumerate(level)
            ]
        return level[0] if LANE_COUNT == SCORE_LANE_COUNT else builder.fadd(*_split_halves(builder, level[0]))

    return _SCORE_VECTOR(tile), emit


@define_intrinsic
def pack_scores(_: Any, values: Any) -> Any:
    """The score vector with the float32 `values[k]` in lane k, and 0 in the remaining lanes."""

    def emit(context: Any, builder: Any, __: Any, arguments: Sequence[Any]) -> Any:
        vector = context.get_constant_null(_SCORE_VECTOR)
        for k in range(len(values)):
            vector = builder.insert_element(vector, builder.extract_value(arguments[0], k), _I32(k))
        return vector

    return _SCORE_VECTOR(values), emit


@define_intrinsic
def expand_bitmask(_: Any, bits: Any) -> Any:
    """The score vector with 1 in each lane whose bit is set, and 0 in the others."""

    def emit(context: Any, builder: Any, pair: Any) -> Any:
        mask = builder.trunc(context.cast(builder, pair[1], pair[0], types.int64), ir.IntType(SCORE_LANE_COUNT))
        lane_bits = builder.bitcast(mask, ir.VectorType(ir.IntType(1), SCORE_LANE_COUNT))
        return builder.uitofp(lane_bits, context.get_value_type(_SCORE_VECTOR))

    return _map_over_tiles((bits,), _SCORE_VECTOR, emit)


@define_intrinsic
def load_uint64(_: Any, array: Any, offset: Any) -> Any:
    """The eight bytes at `offset`, which need not be aligned."""

    def emit(context: Any, builder: Any, *operands: Any) -> Any:
        pointer = builder.bitcast(_compute_address(context, builder, *operands), ir.IntType(64).as_pointer())
        return builder.load(pointer, align=1)

    return _map_over_tiles((array, offset), types.uint64, emit)


@define_intrinsic
def find_byte(_: Any, array: Any, offset: Any, byte: Any) -> Any:
    """The index of the first `byte` among the BYTES_PER_STEP bytes at `offset`, or BYTES_PER_STEP."""

    def emit(context: Any, builder: Any, *operands: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), BYTES_PER_STEP)
        pointer = builder.bitcast(_compute_address(context, builder, *operands[:2]), vector_type.as_pointer())
        expected = _splat(builder, builder.trunc(operands[2][1], vector_type.element), BYTES_PER_STEP)
        matches = builder.icmp_unsigned("==", builder.load(pointer, align=1), expected)
        index = builder.cttz(builder.bitcast(matches, ir.IntType(BYTES_PER_STEP)), ir.IntType(1)(0))
        return builder.zext(index, ir.IntType(64))

    return _map_over_tiles((array, offset, byte), types.int64, emit)
