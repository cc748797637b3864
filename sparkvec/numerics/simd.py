"""Explicit SIMD for Numba, whose auto-vectoriser does not keep rows in registers.

A *vector* is a register of float32 lanes. A *tile* is a tuple of vectors, whose length is known when the
kernel compiles. Arithmetic applies to each vector of a tile, and broadcasts a single vector or scalar.
Only portable LLVM operations are used, so the same code serves AVX-512, AVX2 and NEON.

Each intrinsic is written as the function that emits its LLVM code. A kernel calls it without the `builder` argument.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import models, register_model

from sparkvec.numerics.jit import register_builtin

type Vector = Any  # a vector or a tile; these exist only inside compiled code
type Tile = tuple[int, ...]  # offsets; the length is part of the Numba type, and so a compile-time constant
type Intrinsic = Callable[..., Any]

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# AVX-512 has 32 registers of 16 lanes. AVX2 has 16 of 8, and so has NEON when its registers go in pairs.
LANE_COUNT = 16 if "+avx512f" in _FEATURES else 8
REGISTER_COUNT = 2 * LANE_COUNT
SCORE_LANE_COUNT = 8  # of a *score vector*, such as the result of `reduce_tile_sums`, on every CPU
WIDE_LANE_COUNT = 32

_I32 = ir.IntType(32)
_FLOAT = ir.FloatType()


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"float32x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, data_model_manager: Any, vector_type: VectorType) -> None:
        super().__init__(data_model_manager, vector_type, ir.VectorType(_FLOAT, vector_type.count))


def _lower_argument(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    """Convert an array to its data pointer, an integer to int64, a float to float32, and a tuple to a list."""
    if isinstance(numba_type, types.BaseTuple):
        elements = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
        return [_lower_argument(context, builder, *element) for element in elements]
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value).data
    if isinstance(numba_type, types.Number):
        scalar_type = types.int64 if isinstance(numba_type, types.Integer) else types.float32
        return context.cast(builder, value, numba_type, scalar_type)
    return value


def _define_call(emit: Intrinsic, result_type: Any, is_elementwise: bool, *argument_types: Any) -> tuple[Any, Any]:
    """Return the signature and the code generator of one call. `define_intrinsic` describes the parameters."""
    if not isinstance(result_type, types.Type):
        result_type = result_type(*argument_types)
    tile_lengths = [len(numba_type) for numba_type in argument_types if isinstance(numba_type, types.BaseTuple)]
    tile_length = max(tile_lengths, default=0) if is_elementwise else 0
    if tile_length and result_type != types.void:
        result_type = types.UniTuple(result_type, tile_length)

    def emit_call(context: Any, builder: Any, _: Any, values: Sequence[Any]) -> Any:
        arguments = list(map(partial(_lower_argument, context, builder), argument_types, values, strict=True))
        if tile_length:
            tiles = [argument if isinstance(argument, list) else [argument] * tile_length for argument in arguments]
            result = [emit(builder, *elements) for elements in zip(*tiles, strict=True)]
        else:
            result = emit(builder, *arguments)
        if result_type == types.void:
            return context.get_dummy_value()
        return context.make_tuple(builder, result_type, result) if isinstance(result, list) else result

    return result_type(*argument_types), emit_call


def define_intrinsic(result_type: Any, is_elementwise: bool = True) -> Callable[[Intrinsic], Intrinsic]:
    """Let kernels call the decorated function, which receives an LLVM builder and the result of `_lower_argument`
    for each argument.

    Args:
        result_type: A Numba type, or a function from the argument types to one.
        is_elementwise: Whether a call with tuple arguments applies the function to each element, and returns a tuple.
    """

    def register_intrinsic(emit: Intrinsic) -> Intrinsic:
        register_builtin(emit, partial(_define_call, emit, result_type, is_elementwise))
        return emit

    return register_intrinsic


def _get_vector_type(*argument_types: Any) -> VectorType:
    """The type of the first vector among the arguments and their tiles."""
    element_types = (argument[0] if isinstance(argument, types.BaseTuple) else argument for argument in argument_types)
    return next(element_type for element_type in element_types if isinstance(element_type, VectorType))


def _shuffle(builder: Any, a: Any, b: Any, lane_indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lane_indices)), list(lane_indices)))


def splat(builder: Any, scalar: Any, lane_count: int) -> Any:
    """Emit the vector that has `scalar` in every lane."""
    undefined = ir.Constant(ir.VectorType(scalar.type, lane_count), None)
    return _shuffle(builder, builder.insert_element(undefined, scalar, _I32(0)), undefined, [0] * lane_count)


def _convert_to_float(builder: Any, value: Any) -> Any:
    return builder.sitofp(value, _FLOAT) if isinstance(value.type, ir.IntType) else value


def _is_vector(value: Any) -> bool:
    return isinstance(value.type, ir.VectorType)


def _broadcast(builder: Any, *operands: Any) -> list[Any]:
    """Convert the scalars among `operands` to vectors of the same type as the other operands."""
    lane_count = next(operand.type.count for operand in operands if _is_vector(operand))
    return [x if _is_vector(x) else splat(builder, _convert_to_float(builder, x), lane_count) for x in operands]


def _call_function(builder: Any, name: str, result_type: Any, arguments: Sequence[Any], **options: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments, **options)


def _call_vector_function(builder: Any, name: str, *operands: Any) -> Any:
    vectors = _broadcast(builder, *operands)
    return _call_function(builder, f"llvm.{name}.v{vectors[0].type.count}f32", vectors[0].type, vectors)


def _overload_operator(python_operator: Any, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(*_broadcast(builder, a, b))

    def define_call(*argument_types: Any) -> tuple[Any, Any] | None:
        if not any(isinstance(numba_type, VectorType) for numba_type in argument_types):
            return None
        return _define_call(emit, _get_vector_type, True, *argument_types)

    register_builtin(python_operator, define_call, [(VectorType, types.Any), (types.Number, VectorType)])


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@define_intrinsic(_get_vector_type)
def fma(builder: Any, x: Any, y: Any, z: Any) -> Any:
    """x·y + z"""
    return _call_vector_function(builder, "fmuladd", x, y, z)


@define_intrinsic(_get_vector_type)
def clamp(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """x within [low, high]. NaN stays NaN."""
    x, low, high = _broadcast(builder, x, low, high)
    x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
    return builder.select(builder.fcmp_ordered("<", high, x), high, x)


@define_intrinsic(_get_vector_type)
def copysign(builder: Any, x: Any, y: Any) -> Any:
    """|x| with the sign of y."""
    return _call_vector_function(builder, "copysign", x, y)


@define_intrinsic(_get_vector_type)
def extract_exponent(builder: Any, x: Any) -> Any:
    """⌊log₂ x⌋, for positive x."""
    integer_type = ir.VectorType(_I32, x.type.count)
    biased_exponent = builder.lshr(builder.bitcast(x, integer_type), integer_type(23))
    return builder.sitofp(builder.sub(biased_exponent, integer_type(127)), x.type)


@define_intrinsic(_get_vector_type)
def extract_mantissa(builder: Any, x: Any) -> Any:
    """x / 2^⌊log₂ x⌋, in [1, 2), for positive x."""
    integer_type = ir.VectorType(_I32, x.type.count)
    fraction = builder.and_(builder.bitcast(x, integer_type), integer_type(0x007FFFFF))
    return builder.bitcast(builder.or_(fraction, integer_type(0x3F800000)), x.type)


@define_intrinsic(_get_vector_type)
def shift_into_exponent(builder: Any, x: Any) -> Any:
    """The float32 whose exponent field is the lowest bits of x, and whose mantissa is 1."""
    integer_type = ir.VectorType(_I32, x.type.count)
    return builder.bitcast(builder.shl(builder.bitcast(x, integer_type), integer_type(23)), x.type)


@define_intrinsic(types.float32)
def rsqrt(builder: Any, x: Any) -> Any:
    """1/√x for a float32. These two fast-math flags allow the CPU's estimate, refined to about 1e-7."""
    root = _call_function(builder, "llvm.sqrt.f32", _FLOAT, [x], fastmath=("afn", "arcp"))
    return builder.fdiv(_FLOAT(1), root, flags=("afn", "arcp"))


def compute_address(builder: Any, pointee_type: Any, array: Any, *offsets: Any) -> Any:
    """The address of the element at the sum of `offsets`, as if `array` were flat."""
    for offset in offsets:
        array = builder.gep(array, [offset])
    return builder.bitcast(array, pointee_type.as_pointer())


def _load_vector(builder: Any, lane_count: int, array: Any, *offsets: Any) -> Any:
    return builder.load(compute_address(builder, ir.VectorType(_FLOAT, lane_count), array, *offsets), align=4)


@define_intrinsic(VectorType(LANE_COUNT))
def load(builder: Any, array: Any, row: Any, column: Any) -> Any:
    """The vector at offset `row + column`; a tile, for a tuple of rows or of columns."""
    return _load_vector(builder, LANE_COUNT, array, row, column)


@define_intrinsic(VectorType(SCORE_LANE_COUNT))
def load_scores(builder: Any, array: Any, offset: Any) -> Any:
    """The score vector at `offset`."""
    return _load_vector(builder, SCORE_LANE_COUNT, array, offset)


@define_intrinsic(VectorType(WIDE_LANE_COUNT))
def load_wide(builder: Any, array: Any, offset: Any) -> Any:
    """WIDE_LANE_COUNT lanes. They span several registers, whose dependency chains the CPU can overlap."""
    return _load_vector(builder, WIDE_LANE_COUNT, array, offset)


@define_intrinsic(lambda array, *_: types.float32 if array.dtype == types.float32 else types.int64)
def load_scaled(builder: Any, array: Any, start: Any, tile: Any, scale: Any) -> Any:
    """The tuple of `array[start + k] * scale` for each k in `tile`. Signed integers widen to 64 bits first."""
    value = builder.load(compute_address(builder, array.type.pointee, array, start, tile))
    if value.type == _FLOAT:
        return builder.fmul(value, _convert_to_float(builder, scale))
    return builder.mul(builder.sext(value, scale.type), scale)


@define_intrinsic(types.void)
def store(builder: Any, array: Any, row: Any, column: Any, value: Any) -> None:
    builder.store(value, compute_address(builder, value.type, array, row, column), align=4)


@define_intrinsic(types.void)
def add_scaled(builder: Any, array: Any, row: Any, column: Any, value: Any, scale: Any) -> None:
    """Add `value * scale` to memory, one vector after another, so a row that occurs twice in a tile gets both."""
    address = compute_address(builder, value.type, array, row, column)
    builder.store(fma(builder, value, scale, builder.load(address, align=4)), address, align=4)


def _emit_prefetch(builder: Any, array: Any, row: Any, column: Any, is_write: bool) -> None:
    address = compute_address(builder, ir.IntType(8), array, row, column)
    # The last two arguments select the highest temporal locality and the data cache.
    _call_function(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _I32(int(is_write)), _I32(3), _I32(1)])


@define_intrinsic(types.void)
def prefetch(builder: Any, array: Any, row: Any, column: Any) -> None:
    """Prefetch a cache line that is about to be written."""
    _emit_prefetch(builder, array, row, column, is_write=True)


@define_intrinsic(types.void)
def prefetch_for_read(builder: Any, array: Any, row: Any, column: Any) -> None:
    """Prefetch a cache line without evicting it from the caches of other cores."""
    _emit_prefetch(builder, array, row, column, is_write=False)


@define_intrinsic(VectorType(LANE_COUNT))
def create_zeros(builder: Any, like: Any) -> Any:
    """A tile of zeros as long as the tuple `like`; for anything else, one vector."""
    return ir.Constant(ir.VectorType(_FLOAT, LANE_COUNT), None)


@define_intrinsic(lambda x: types.UniTuple(VectorType(x.count // 2), 2))
def split_halves(builder: Any, x: Any) -> list[Any]:
    """The low and the high lanes of a vector, as a tile of two shorter vectors."""
    half = x.type.count // 2
    return [_shuffle(builder, x, x, range(start, start + half)) for start in (0, half)]


@define_intrinsic(VectorType(LANE_COUNT), is_elementwise=False)
def accumulate_weighted(builder: Any, weights: list[Any], tile: list[Any], total: Any) -> Any:
    """total + Σ weights[k]·tile[k]"""
    for weight, vector in zip(weights, tile, strict=True):
        total = fma(builder, weight, vector, total)
    return total


@define_intrinsic(types.float32)
def reduce_sum(builder: Any, x: Any) -> Any:
    """The sum of a vector's lanes."""
    while x.type.count > 1:
        x = builder.fadd(*split_halves(builder, x))
    return builder.extract_element(x, _I32(0))


@define_intrinsic(VectorType(SCORE_LANE_COUNT), is_elementwise=False)
def reduce_tile_sums(builder: Any, tile: list[Any]) -> Any:
    """The score vector whose lane k sums `tile[k]`. The remaining lanes repeat some of those sums."""
    # This is a transposing reduction. For each bit, p = sums[k] absorbs q = sums[k + bit]: the lanes that have the bit
    # set sum a pair of lanes from q, and the others a pair from p.
    sums = dict(enumerate(tile))
    for bit in (2, 4, 1):  # with 1 first, LLVM selects x86's slow horizontal addition
        direct_lanes = [lane + LANE_COUNT if lane & bit else lane for lane in range(LANE_COUNT)]
        swapped_lanes = [lane ^ bit for lane in direct_lanes]
        for k in [k for k in sums if not k & bit]:
            p = sums[k]
            q = sums.pop(k + bit, p)
            sums[k] = builder.fadd(_shuffle(builder, p, q, direct_lanes), _shuffle(builder, p, q, swapped_lanes))
    return sums[0] if LANE_COUNT == SCORE_LANE_COUNT else builder.fadd(*split_halves(builder, sums[0]))


@define_intrinsic(VectorType(SCORE_LANE_COUNT), is_elementwise=False)
def pack_scores(builder: Any, values: list[Any]) -> Any:
    """The score vector with the float32 `values[k]` in lane k, and 0 in the remaining lanes."""
    vector = ir.Constant(ir.VectorType(_FLOAT, SCORE_LANE_COUNT), None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


@define_intrinsic(VectorType(SCORE_LANE_COUNT))
def expand_bitmask(builder: Any, bits: Any) -> Any:
    """The score vector with 1 in each lane whose bit is set, and 0 in the others."""
    mask = builder.trunc(bits, ir.IntType(SCORE_LANE_COUNT))
    lane_bits = builder.bitcast(mask, ir.VectorType(ir.IntType(1), SCORE_LANE_COUNT))
    return builder.uitofp(lane_bits, ir.VectorType(_FLOAT, SCORE_LANE_COUNT))
