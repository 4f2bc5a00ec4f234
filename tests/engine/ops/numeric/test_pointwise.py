import itertools

import numpy as np
import pytest
import torch

from jitserve.engine.ops.dispatch import aten

from ..structure.calls import T, assert_agrees, assert_both_refuse, call, each, rand
from .values import DTYPES, FLOATS, INF, NAN, assert_same_outcome, awkward, each_name

BINARY = (
    "add sub rsub mul div floor_divide remainder fmod pow eq ne lt le gt ge copysign "
    "bitwise_and bitwise_or bitwise_xor xlogy float_power"
)


@each_name(
    "abs neg sign sgn floor ceil trunc round frac sqrt rsqrt reciprocal square exp exp2 expm1 log "
    "log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc angle "
    "deg2rad isnan isinf isfinite isreal isposinf signbit logical_not bitwise_not nan_to_num "
    "relu sigmoid silu mish gelu elu selu celu leaky_relu softplus log_sigmoid hardsigmoid "
    "hardswish hardshrink softshrink hardtanh logit erf erfc erfinv lgamma digamma frexp"
)
def test_unary_operators_in_every_dtype(name):
    for dtype in DTYPES:
        values = awkward(dtype)
        assert_same_outcome(name, values)
        assert_same_outcome(name, values[4])


@each_name(f"{BINARY} maximum minimum fmax fmin atan2 hypot logaddexp logical_xor gcd heaviside")
def test_binary_operators_in_every_dtype(name):
    for dtype in DTYPES:
        assert_same_outcome(name, awkward(dtype)[:, None], awkward(dtype)[1:9])


@each_name(BINARY)
def test_a_number_as_second_operand(name):
    dtypes = (torch.float32, torch.float16, torch.int64, torch.uint8)
    for dtype, number in itertools.product(dtypes, (2, 3, 0.5, -1.25)):
        if not name.startswith("bitwise") or isinstance(number, int):
            assert_same_outcome(name, awkward(dtype)[1:9], number)


@each_name("add mul div gt")
def test_promotion_between_dtypes_and_ranks(name):
    for left, right in itertools.product(DTYPES[:-1], repeat=2):
        assert_same_outcome(name, awkward(left), awkward(right))
        assert_same_outcome(name, awkward(left), awkward(right)[5])


@each(
    call("add", rand(3), rand(3), alpha=2.5),
    call("sub", T([5, 7]), T([1, 2]), alpha=3),
    call("add", T([200], dtype=torch.uint8), 300),
    call("mul", T([0.0, 1.0]).half(), -1e5),
    call("add", T([2.25]).half(), 4096),
    call("mul", T([2**62, 2**53 + 1]), 1000003),
    call("div", T([11, -11, 11, -11]), T([4, 4, -4, -4]), rounding_mode="trunc"),
    call("div", T([1.0, 6.0, -1.0, 3.0]), T([0.1, 0.2, 0.1, 0]), rounding_mode="floor"),
    call("div", T([1.0, 1.0]).bfloat16(), T([-0.0835, 2]).bfloat16(), rounding_mode="trunc"),
    call("pow", T([1, -1, -1, 2, 0]), T([-3, -3, -2, -1, 0])),
    call("pow", 2, T([0.5, 3.0])),
    call("__lshift__", T([1, -1, 5]), T([3, 62, 70])),
    call("__irshift__", T([-9, 9]), 1),
    call("clamp", T([NAN, -2.0, 2.0]), -1.0, 1.0),
    call("clamp", T([1, 5]), None, 2.5),
    call("clamp", T([1.0, 5.0]), 3, 2),
    call("clamp", rand(2, 3), rand(3), T(0.5)),
    call("clamp_min", T([2**53 + 1]), 0),
    call("where", T([True, False]), T([1, 2]), 0.5),
    call("where", T([True, False]), 1, 0),
    call("masked_fill_", rand(2, 3), T([True, False, True]), -INF),
    call("lerp", rand(4), rand(4) + 1, T([0.0, 0.3, 0.9, 1.0])),
    call("addcmul", rand(3), rand(2, 3), rand(3), value=0.5),
    call("addcdiv", rand(3), rand(2, 3), rand(3), value=2),
    call("isclose", T([1.0, NAN, INF, 1.0]), T([1.000001, NAN, INF, 2.0]), equal_nan=True),
    call("equal", T([1, 2]), T([1.0, 2.0])),
    call("round", T([1.25, -0.375]), decimals=2),
    call("gelu", rand(9), approximate="tanh"),
    call("gelu", T([-1e6, -3e38, -6.0])),
    call("threshold", T([NAN, 0.0, 2.0]), 1, -1),
    call("prelu", rand(2, 3, 2), T([0.1, 0.2, 0.3])),
    call("prelu", T(-1.0), T([0.1])),
    call("glu", rand(4, 3), 0),
    call("complex", rand(2), rand(3, 1)),
    call("polar", rand(3).abs(), rand(3)),
    call("imag", rand(3, dtype=torch.complex64)),
    call("nextafter", T([1.0, 0.0]).bfloat16(), T([2.0, -1.0]).bfloat16()),
)
def test_agrees(case):
    assert_agrees(case)


@each(
    call("floor_divide", T([1, 2]), T([1, 0])),
    call("remainder", T([1]), 0),
    call("pow", T([2]), -1),
    call("add", T([1]), T([1]), alpha=0.5),
    call("add", rand(2), rand(3)),
    call("add_", T([1]), 0.5),
    call("div", rand(2), 2, rounding_mode="nearest"),
    call("clamp", rand(2)),
    call("where", rand(2), 1, 0),
    call("masked_fill", rand(2).half(), T([True, False]), -1e9),
    call("prelu", rand(2, 3), rand(2)),
    call("glu", rand(3)),
)
def test_both_refuse(case):
    assert_both_refuse(case)


@pytest.mark.parametrize("dtype", FLOATS[:2])
@each_name("sigmoid softplus special_erfc special_log_ndtr expm1")
def test_tiny_results_keep_their_relative_precision(name, dtype):
    x = T([-80.0, -45.0, -19.0, -1e-9, 1e-9, 5.0, 9.0], dtype=dtype)
    expected = getattr(torch.ops.aten, name)(x.double())
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(getattr(aten, name)(x.numpy()), expected, rtol=1e-6)
