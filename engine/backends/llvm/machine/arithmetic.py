"""The ways in which a CPU can add products to a vector of sums. It is one table for all tiles."""

from collections.abc import Callable
from typing import NamedTuple

from ....ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8, DType
from .elementary import multiply_add
from .halves import from_bfloat16, from_float16
from .jit import host
from .values import F32, I8, I16, I32, I64, Type, Value

SMALL_BYTE = 128


class Arithmetic(NamedTuple):
    """A step takes `group` adjacent elements of a row, in every lane, and so many of a column."""

    name: str
    left: DType
    right: DType
    sums: DType
    group: int
    prepare: Callable[[Value], Value]  # what is loaded of the columns, once for all rows
    accumulate: Callable[[Value, Value, Value], Value]  # a row's part, the columns' and the sums
    partial_sums: int = 1  # of each column, in adjacent lanes


def _as_it_is(columns: Value) -> Value:
    return columns


def _as_words(columns: Value) -> Value:
    return columns.to(I16)


def _byte_dots(row: Value, columns: Value, sums: Value) -> Value:
    callee = f"llvm.x86.avx512.vpdpbusd.{sums.type.lanes * 32}"
    return sums.code.call(sums.type, callee, sums, row, columns.regrouped(I32))


def pair_sums(row: Value, columns: Value) -> Value:
    """Of products of bytes, in 16 bits. They saturate if a row's pair exceeds two `SMALL_BYTE`."""
    lanes = columns.type.lanes // 2
    name = "avx2.pmadd.ub.sw" if lanes == 16 else "ssse3.pmadd.ub.sw.128"
    return row.code.call(I16.times(lanes), f"llvm.x86.{name}", row.regrouped(I8), columns)


def _small_byte_dots(row: Value, columns: Value, sums: Value) -> Value:
    pairs, name = pair_sums(row, columns), "avx2" if sums.type.lanes == 8 else "sse2"
    return sums + sums.code.call(sums.type, f"llvm.x86.{name}.pmadd.wd", pairs, pairs.like(1))


def _split_byte_dots(row: Value, columns: Value, sums: Value) -> Value:
    """The even bytes and the odd ones in turn, as words."""
    left, right = row.regrouped(I16), columns.regrouped(I16)
    sums = _word_dots(left & 0xFF, right << 8 >> 8, sums)
    return _word_dots(left.binary("lshr", 8), right >> 8, sums)


def _word_dots(row: Value, columns: Value, sums: Value) -> Value:
    """LLVM knows this pattern for x86's one instruction. Unlike that for bytes, it is exact."""
    products = row.regrouped(I16).to(I32) * columns.to(I32)
    lanes = range(products.type.lanes)
    return sums + (products.pick(lanes[::2]) + products.pick(lanes[1::2]))


def _bfloat16_dots(row: Value, columns: Value, sums: Value) -> Value:
    pairs = (x.regrouped(Type("bfloat")) for x in (row, columns))
    callee = f"llvm.x86.avx512bf16.dpbf16ps.{sums.type.lanes * 32}"
    return sums.code.call(sums.type, callee, sums, *pairs)


def _side_by_side(row: Value, columns: Value, sums: Value) -> Value:
    return multiply_add(row.regrouped(F32), columns, sums)


def adjacent_sums(x: Value) -> Value:
    """By a shift. Shuffles would become `vhaddps`, which reaches only half of the registers."""
    sums = x + x.regrouped(I64).binary("lshr", 32).regrouped(F32)
    return sums.regrouped(I64).cast("trunc", I32).regrouped(F32)


_PLAIN = {
    FLOAT32: Arithmetic("f32", FLOAT32, FLOAT32, FLOAT32, 1, _as_it_is, multiply_add),
    FLOAT64: Arithmetic("f64", FLOAT64, FLOAT64, FLOAT64, 1, _as_it_is, multiply_add),
    FLOAT16: Arithmetic("f16", FLOAT32, FLOAT16, FLOAT32, 1, from_float16, multiply_add),
    BFLOAT16: Arithmetic("bf16", FLOAT32, BFLOAT16, FLOAT32, 1, from_bfloat16, multiply_add),
    INT8: Arithmetic("i8", INT16, INT8, INT32, 2, _as_words, _word_dots),
    INT16: Arithmetic("i16", INT16, INT16, INT32, 2, _as_it_is, _word_dots),
}
FLOAT_PAIRS = Arithmetic("f32x2", FLOAT32, FLOAT32, FLOAT32, 2, _as_it_is, _side_by_side, 2)
_BYTES = Arithmetic("bytes", UINT8, INT8, INT32, 4, _as_it_is, _byte_dots)
SMALL_BYTES = Arithmetic("small", UINT8, INT8, INT32, 4, _as_it_is, _small_byte_dots)
MOSTLY_SMALL_BYTES = Arithmetic("split", UINT8, INT8, INT32, 4, _as_it_is, _split_byte_dots)
_BFLOAT16_PAIRS = Arithmetic("pairs", BFLOAT16, BFLOAT16, FLOAT32, 2, _as_it_is, _bfloat16_dots)


def arithmetic_for(
    right: DType, has_pairs: bool = False, is_small: bool = False, is_mostly_small: bool = False
) -> Arithmetic:
    """`has_pairs`: the columns can be packed, and each run of a row has an even length.

    `is_small`: no element of a row is above `SMALL_BYTE`. `is_mostly_small`: few are.
    """
    has_vnni = host().has("avx512vnni" if host().vector_bytes == 64 else "avxvnni")
    if right == INT8 and has_vnni:
        return _BYTES
    is_avx2 = host().has("avx2") and host().vector_bytes == 32
    if right == INT8 and (is_small or is_mostly_small) and is_avx2:
        return SMALL_BYTES if is_small else MOSTLY_SMALL_BYTES
    if right == BFLOAT16 and has_pairs and host().has("avx512bf16"):
        return _BFLOAT16_PAIRS
    return _PLAIN[right]
