"""Instructions of AVX-512 that shorten the elementary functions of float32."""

from collections.abc import Sequence

from .jit import host
from .values import F32, I16, I32, Value

LANES = 16
_USUAL_ROUNDING = 4


def is_present() -> bool:
    return host().has("avx512f")


def look_up(table: Sequence[float], index: Value) -> Value:
    """In a table of `LANES` numbers. The index may have any power of two of lanes."""
    code, lanes = index.code, index.type.lanes
    if lanes > LANES:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (look_up(table, index.pick(half)) for half in halves)
        return low.pick(range(lanes), high)
    numbers = code.constants(F32, table)
    filled = index.pick([n % lanes for n in range(LANES)]).splat(LANES)  # even a scalar
    found = code.call(numbers.type, "llvm.x86.avx512.permvar.sf.512", numbers, filled)
    return found.pick(range(lanes))


def times_power_of_two(x: Value, exponent: Value) -> Value:
    """Of `LANES` lanes. The exponent is a whole number, as a float."""
    options = x.code.constant(I16, -1), x.code.constant(I32, _USUAL_ROUNDING)  # in all lanes
    return x.code.call(x.type, "llvm.x86.avx512.mask.scalef.ps.512", x, exponent, x, *options)
