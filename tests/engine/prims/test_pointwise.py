import numpy as np
import pytest

from jitserve.engine import JitError
from tests.engine.groups import LARGE, SPECIAL, Calls, Script, floats, ints

from .rules import assert_lowers

VALUES = np.array(SPECIAL, np.float32)
LONGS = np.array(LARGE)
PLAIN = """exp log sqrt rsqrt sin cos tanh erf floor ceil round reciprocal neg abs square relu relu6
    sigmoid silu hardswish hardsigmoid mish elu softplus leaky_relu hardtanh isnan isinf isfinite
    isposinf isneginf atanh arcsin arccos arctan softshrink hardshrink logit exp2 frac celu"""
UNARY = [(name, ()) for name in PLAIN.split()]
UNARY += [("pow", (exponent,)) for exponent in (2, 3.0, 0.5, -0.5, -1, 0, 1.7)]
UNARY += [("clamp", bounds) for bounds in [(-1, 1.5), (2, 1), (None, 0), (0, None), (np.nan, 1)]]
UNARY += [("leaky_relu", (-2.0,)), ("elu", (2.0, 3.0, 0.5)), ("softplus", (2.0, 5.0))]
UNARY += [("logit", (1e-3,))]
UNARY += [("rsub", (2, 3)), ("div", (0,)), ("clamp_min", (1e-9,)), ("clamp_max", (1,))]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "maximum",
    "minimum",
    "max",
    "min",
    "fmax",
    "fmin",
    *COMPARISONS,
]


def assert_each_value_agrees(function, *inputs):
    """To a relative error alone, so that a tail cannot hide behind a larger neighbour."""
    run = Calls(function, *inputs).compile()
    (result,), (wanted,) = run(*inputs), run.expected(*inputs)
    assert result.dtype == wanted.dtype
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(result, wanted, rtol=2e-5, atol=1e-37)
    else:
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(("name", "options"), UNARY)
def test_unary_operators_agree_on_special_values(name, options):
    assert_each_value_agrees(
        lambda aten, x: getattr(aten, name)(x, *options), np.tile(VALUES, 3)[1:]
    )


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(approximate):
    x = np.append(np.linspace(-9, 9, 37, dtype=np.float32), VALUES[[0, 2, -1, -2]])

    def gelu(aten, x):
        return aten.gelu(x, approximate=approximate)

    run = Calls(gelu, x).compile()
    np.testing.assert_allclose(run(x), run.expected(x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("values", [VALUES, LONGS, LONGS.astype(np.int32)], ids=lambda x: x.dtype)
def test_binary_operators_agree_on_every_pair(name, values):
    def apply(aten, x, y):
        return getattr(aten, name)(x, y)

    assert_each_value_agrees(apply, values[:, None], values)
    assert_each_value_agrees(apply, np.repeat(values, len(values)), np.tile(values, len(values)))


@pytest.mark.parametrize("name", ["logaddexp", "xlogy", "hypot", "arctan2", "floor_divide"])
def test_functions_of_two_floats_agree_on_every_pair(name):
    values = VALUES[abs(VALUES) != np.float32(1e-40)]
    assert_each_value_agrees(lambda aten, x, y: getattr(aten, name)(x, y), values[:, None], values)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clamp", (0, None)),
        ("clamp", (-3, 2**33)),
        ("abs", ()),
        ("neg", ()),
        ("pow", (3,)),
        ("mul", (0.5,)),
        ("sqrt", ()),
        ("gt", (2.5,)),
        ("remainder", (1009,)),
        ("floor_divide", (4,)),
    ],
)
def test_large_integers_stay_exact(name, options):
    assert_each_value_agrees(lambda aten, x: getattr(aten, name)(x, *options), LONGS)


def test_an_integer_divisor_of_zero_is_left_to_numpy():
    def divide(aten, x, divisor):
        return aten.div(x, divisor, rounding_mode="trunc")

    for form in (int, np.array, lambda number: np.full_like(LONGS, number)):
        run = Calls(divide, LONGS, form(3)).compile(dynamic=True)
        run.assert_answers(LONGS, form(4))
        run.assert_answers(LONGS, form(-2))
        with pytest.raises(JitError, match=r"[Zz]ero"):
            run(LONGS, form(0))


@pytest.mark.parametrize("source", [VALUES[3:-2], LONGS, LONGS > 0, LONGS.astype(np.uint8)])
@pytest.mark.parametrize("code", [3, 4, 6, 7, 11])
def test_casts(source, code):
    assert_each_value_agrees(lambda aten, x: aten.to(x, code), source)


@pytest.mark.parametrize(
    "function",
    [
        lambda aten, x, y, m: aten.add(x, y, alpha=2),
        lambda aten, x, y, m: aten.mul(x, np.array(2.5)),
        lambda aten, x, y, m: aten.pow(aten.abs(x), y),
        lambda aten, x, y, m: aten.pow(2.0, y),
        lambda aten, x, y, m: aten.clamp(x, y, None),
        lambda aten, x, y, m: aten.where(m, x, y),
        lambda aten, x, y, m: aten.where(m, aten.gt(x, y), aten.logical_not(m)),
        lambda aten, x, y, m: aten.masked_fill(x, m, -np.inf),
        lambda aten, x, y, m: aten.prelu(x, y),
        lambda aten, x, y, m: aten.sinc(x),
        lambda aten, x, y, m: aten.masked_scatter(x, m, aten.cat([y, y, y])),
        lambda aten, x, y, m: aten._safe_softmax(aten.masked_fill(x, m, -np.inf), 1),
        lambda aten, x, y, m: aten.mul(x, m),
        lambda aten, x, y, m: aten.eq(m, 0),
        lambda aten, x, y, m: aten.logical_xor(aten.logical_or(x, m), aten.__and__(m, m)),
        lambda aten, x, y, m: aten.softmax(x, 0),
        lambda aten, x, y, m: aten.log_softmax(x, -1),
        lambda aten, x, y, m: aten.add(aten.expand_as(y, x), 1),
    ],
)
def test_broadcasting(function):
    assert_lowers(function, floats(3, 5), floats(5), ints(3, 1, high=2) > 0)


def test_numbers_may_vary_between_calls():
    def function(aten, x, scale, shift):
        return aten.add(aten.div(x, scale), shift), aten.mul(shift, 3)

    run = Calls(function, floats(3), 2.0, 1).compile(dynamic=True)
    for numbers in [(2.0, 1), (0.0, 1), (-0.0, 1), (np.nan, -7)]:
        run.assert_answers(floats(3), *numbers)


@pytest.mark.parametrize("dtype", [np.complex64, np.uint16])
def test_arithmetic_on_other_dtypes_is_refused(dtype):
    assert Calls(lambda aten, x: aten.mul(x, x), np.ones(3, dtype)).refusals()


def test_a_number_that_only_the_call_tells_must_fit_too():
    fused = Script("x.masked_fill(x > 0, v)", x=VALUES, v=2.0).check()
    fused.assert_answers(VALUES, -np.inf)
    assert not fused.assert_agrees(VALUES, 1e300)
    assert fused.groups[0].last_decline == "a number does not fit float32"


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_root_whose_exponent_only_the_call_tells(exponent):
    Script("x ** v", x=VALUES, v=1.5).check().assert_answers(VALUES, exponent)


@pytest.mark.parametrize("data", ["v", "[v, 0.1]"])
@pytest.mark.parametrize("maker", ["tensor", "as_tensor"])
def test_a_tensor_of_script_floats_is_rounded_as_the_kernel_rounds_it(maker, data):
    x = np.zeros(2)
    fused = Script(f"x + torch.{maker}({data}, dtype=torch.float64)", x=x, v=0.3).compile()
    np.testing.assert_array_equal(fused(x, 0.3), fused.expected(x, 0.3))


@pytest.mark.parametrize("move", ["cuda()", "to('cuda:1')", "to('cuda', torch.float64)"])
def test_a_model_that_was_traced_on_a_gpu_is_one_group(move):
    Script(f"(x + 1).{move} * 2", x=floats(3)).check()
