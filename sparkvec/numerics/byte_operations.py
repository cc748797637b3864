"""Intrinsics that read a byte string in steps of BYTES_PER_STEP bytes, without reading past its buffer.

Each takes a byte array, an `offset`, and the array's `size`, where offset < size and BYTES_PER_STEP ≤ size.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparkvec.numerics.simd import compute_address, define_intrinsic, splat

BYTES_PER_STEP = 16  # most words then take one step, and no branch depends on their length

_I64 = ir.IntType(64)
_STEP_INTEGER = ir.IntType(8 * BYTES_PER_STEP)


def _load_step(builder: Any, result_type: Any, array: Any, offset: Any, size: Any) -> Any:
    """Emit an unaligned load of the step at `offset`. Bytes past the end of `array` read as 0."""
    last_offset = builder.sub(size, _I64(BYTES_PER_STEP))
    result = cgutils.alloca_once(builder, result_type)
    # Only the last keys of an array overrun it, so the CPU predicts this branch.
    with builder.if_else(builder.icmp_signed(">", offset, last_offset), likely=False) as (overruns, fits):
        with overruns:
            last_step = builder.load(compute_address(builder, _STEP_INTEGER, array, last_offset), align=1)
            shift = builder.zext(builder.mul(builder.sub(offset, last_offset), _I64(8)), _STEP_INTEGER)
            builder.store(builder.bitcast(builder.lshr(last_step, shift), result_type), result)
        with fits:
            builder.store(builder.load(compute_address(builder, result_type, array, offset), align=1), result)
    return builder.load(result)


@define_intrinsic(types.UniTuple(types.uint64, 2))
def load_uint64_pair(builder: Any, array: Any, offset: Any, size: Any) -> list[Any]:
    """The step at `offset`, as two little-endian integers."""
    step = _load_step(builder, _STEP_INTEGER, array, offset, size)
    return [builder.trunc(step, _I64), builder.trunc(builder.lshr(step, _STEP_INTEGER(64)), _I64)]


@define_intrinsic(types.int64)
def find_byte(builder: Any, array: Any, offset: Any, size: Any, byte: Any) -> Any:
    """The index of the first `byte` in the step at `offset`, or BYTES_PER_STEP."""
    step = _load_step(builder, ir.VectorType(ir.IntType(8), BYTES_PER_STEP), array, offset, size)
    expected = splat(builder, builder.trunc(byte, ir.IntType(8)), BYTES_PER_STEP)
    matches = builder.bitcast(builder.icmp_unsigned("==", step, expected), ir.IntType(BYTES_PER_STEP))
    return builder.zext(builder.cttz(matches, ir.IntType(1)(0)), _I64)
