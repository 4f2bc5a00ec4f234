"""Each pointwise lowering against its kernel, on every pair of special values."""

import numpy as np
import pytest

from tests.engine.groups import LARGE, SPECIAL, Fused, Script, floats

UNARY = """
    x.exp(); x.expm1(); x.log(); x.log1p(); x.log2(); x.log10(); x.tanh(); x.sigmoid(); x.erf()
    x.sin(); x.cos(); x.sqrt(); x.rsqrt(); x.reciprocal(); x.square(); -x; x.abs(); x.sign()
    x.floor(); x.ceil(); x.trunc(); x.round(); x.relu(); x.isnan(); x.clone(); x.to(torch.bool)
    x ** 2; x ** 3; x ** 0.5; x ** -0.5; x ** -1; x ** -2; x ** 1.7; torch.pow(2.0, x)
    x.clamp(-1.0, 2.0); x.clamp(min=0.5); x.clamp(max=0.5); x.clamp(2.0, -1.0); x.clamp_min(1)
    torch.relu6(x); torch.hardtanh(x); torch.leaky_relu(x, 0.2); torch.threshold(x, 1.0, -2.0)
    torch.elu(x, 0.7); torch.selu(x); torch.silu(x); torch.mish(x); torch.softplus(x, 2.0, 10.0)
    torch.log_sigmoid(x); torch.hardsigmoid(x); torch.hardswish(x); 1.5 - x; 2 / x; x > 0.5
    x.tan(); x.asin(); x.acos(); x.atan(); x.sinh(); x.cosh(); x.isinf(); x.isfinite()
    torch.full_like(x, 0.1); torch.ones_like(x); x.new_zeros([3]); x.masked_fill(x < 0, -1e9)
    torch.scalar_tensor(2.5); x.long(); x.int()
"""
BINARY = """
    x + y; x - y; x * y; torch.add(x, y, alpha=2); torch.sub(x, y, alpha=2); torch.rsub(x, y)
    torch.maximum(x, y); torch.minimum(x, y); torch.max(x, y); torch.min(x, y); x.clamp(y, y + 1)
    x == y; x != y; x < y; x <= y; x > y; x >= y; torch.where(x < y, x, y); x / y
    torch.logical_and(x, y); torch.logical_or(x, y); torch.logical_xor(x, y); torch.logical_not(x)
"""
FLOAT_ONLY = """
    x ** y; torch.atan2(x, y); torch.lerp(x, y, 0.25); torch.addcdiv(x, x, y, value=2)
    x % y; torch.fmod(x, y)
"""
INTEGER_ONLY = """
    x & y; x | y; x ^ y; ~x; -x; x.abs(); x.sign(); x.relu(); x ** 3; x * 1000003 + 17; x * 0.5
    x.clamp(min=-(2 ** 53) - 1); x > 0.5; x.float(); x.double(); x.sqrt(); torch.addcmul(x, x, y)
"""
BOOLEAN = """
    x & y; x | y; x ^ y; ~x; x == y; x < y; x >= y; torch.maximum(x, y); torch.minimum(x, y)
    x.float(); x.long(); x * 2.5; torch.where(x, y, ~y); torch.where(x, 1.0, 2.0)
"""


def expressions(*tables):
    return [
        item.strip()
        for line in "\n".join(tables).split("\n")
        for item in line.split(";")
        if item.strip()
    ]


def assert_each_agrees(table, **inputs):
    """One group with an output for each expression compiles far quicker than a group for each."""
    compiled = Script(", ".join(table), **inputs).compile()
    results = compiled(*inputs.values())
    for name, ours, theirs in zip(table, results, compiled.expected(*inputs.values()), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if theirs.dtype.kind == "f":
            precision = np.finfo(theirs.dtype)
            tolerances = {"rtol": 8 * precision.eps, "atol": precision.tiny}
            np.testing.assert_allclose(ours, theirs, **tolerances, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def pairs(values, dtype):
    column = np.array(values, dtype)
    return {"x": column[:, None].repeat(len(values), 1), "y": column}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_one_float(dtype):
    assert_each_agrees(expressions(UNARY), x=np.array(SPECIAL, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_two_floats(dtype):
    assert_each_agrees(expressions(BINARY, FLOAT_ONLY), **pairs(SPECIAL, dtype))


def test_int64_is_exact_and_wraps():
    assert_each_agrees(expressions(BINARY, INTEGER_ONLY), **pairs(LARGE, np.int64))


def test_bools():
    assert_each_agrees(expressions(BOOLEAN), **pairs([True, False] * 9, np.bool_))


def test_gelu():
    x = np.concatenate([np.float32(SPECIAL[3:]), floats(99) * 3])
    Script("torch.gelu(x), torch.gelu(x, approximate='tanh')", x=x[abs(x) < 1e3]).check()


def test_numbers_and_0d_tensors_do_not_widen():
    x, k = np.float32([0.1, 0.2, 0.3]), np.array(0.1)
    Script("x * k + k, x > k, x == 0.1, x >= f, x * f + n", x=x, k=k, f=0.2, n=3).check()


@pytest.mark.parametrize("size", [1, 2, 3, 7, 17, 33, 8192 + 5])
def test_odd_sizes(size):
    Script("x * y + 1", x=floats(3, size), y=floats(size)).check()


def test_broadcasting_in_a_dynamic_group():
    script = Script("(x + y) * z", x=floats(4, 1, 20), y=floats(5, 1), z=floats(20))
    script.check(
        [(7, 1, 3), (2, 1), (3,)],
        [(1, 1, 41), (1, 1), (41,)],
        [(2, 3, 9), (3, 9), (1,)],
        [(2, 1, 9), (3, 1), (8,)],
    )


def test_sizes_as_numbers():
    body = (
        "x + torch.arange(x.size(1)) / x.size(1), x / math.sqrt(x.size(0)), x * x.size(1) ** -0.5"
    )
    Script(body, x=floats(3, 20)).check([(2, 5)], [(9, 33)])


def test_arange_with_a_start_and_a_step():
    Script("torch.arange(-3, x.size(0), 2), x.size(0) // 2", x=floats(40)).check([(3,)], [(64,)])


def test_declines_a_float_that_fits_no_integer():
    compiled = Script("x.short()", x=floats(5)).check()
    assert compiled(np.float32([1, 2, np.nan, 4, 5])) is None
    assert compiled.groups[0].last_decline == "a float fits no integer"


def test_a_function_of_a_number_is_not_taken_for_the_tensors_of_that_name():
    script = Script("x * math.exp(x.size(0))", x=floats(5))
    Fused(script.graph, script.examples, dynamic=True).assert_answers(floats(7))


def test_wide_vectors_for_a_long_axis_serve_a_short_one_too():
    script = Script("x.tanh() * 2", x=floats(70_001))
    compiled = script.compile(dynamic=True)
    for length in (70_001, 2, 31, 63, 65, 8192 + 40):
        compiled.assert_answers(floats(length))
