"""Between float32 and the bits of half precision. Both round to the nearest, and ties to even."""

from .values import F32, HALF, I16, I32, Value, select

_QUIET_NAN = 0x7FC0


def from_float16(bits: Value) -> Value:
    return bits.reinterpret(HALF).cast("fpext", F32)


def to_float16(x: Value) -> Value:
    return x.cast("fptrunc", HALF).reinterpret(I16)


def from_bfloat16(bits: Value) -> Value:
    return (bits.cast("zext", I32) << 16).reinterpret(F32)


def to_bfloat16(x: Value) -> Value:
    bits = x.reinterpret(I32)
    rounded = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
    return select(x.is_nan(), _QUIET_NAN, rounded).to(I16)
