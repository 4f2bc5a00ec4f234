"""The polynomials, against NumPy in float64 over the whole range of arguments."""

import math

import numpy as np
import pytest

from tests.engine.groups import Script

EVERY_MAGNITUDE = np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32)
NEAR_ZEROS = np.concatenate([np.arange(7000) * np.pi / 2, np.linspace(-1, 1, 50_001), [-0.0]])
MODERATE = np.concatenate([np.linspace(-105, 105, 100_001), NEAR_ZEROS])
ARGUMENTS = np.concatenate([EVERY_MAGNITUDE, MODERATE.astype(np.float32)])
NAMES = ["exp", "expm1", "log", "log1p", "sinh", "cosh", "tanh"]
NAMES += ["sin", "cos", "tan", "asin", "acos", "atan"]
EXACT = {
    **{name: getattr(np, name) for name in NAMES},
    "erf": np.vectorize(math.erf),
    # Like torch's, ours is 0 once the exponential overflows.
    "sigmoid": lambda x: np.where(np.exp(-x).astype(np.float32) == np.inf, 0, 1 / (1 + np.exp(-x))),
}


def assert_close(ours, exact):
    exact = exact.astype(ours.dtype)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(ours[~is_finite], exact[~is_finite])
    np.testing.assert_array_max_ulp(ours[is_finite], exact[is_finite], maxulp=4)


@pytest.mark.parametrize("name", EXACT)
def test_within_four_units_in_the_last_place(name):
    (ours,) = Script(f"x.{name}()", x=ARGUMENTS).compile()(ARGUMENTS)
    with np.errstate(all="ignore"):
        assert_close(ours, EXACT[name](ARGUMENTS.astype(np.float64)))


@pytest.mark.parametrize("exponent", [-7.25, -0.3, 1.7, 5, 83.5])
def test_powers_are_as_close(exponent):
    y = np.float32([exponent])
    (ours,) = Script("x ** y", x=ARGUMENTS, y=y).compile()(ARGUMENTS, y)
    with np.errstate(all="ignore"):
        assert_close(ours, ARGUMENTS.astype(np.float64) ** y)


@pytest.mark.parametrize("exponent", [5, 6, 7, 8])
def test_powers_by_squaring_lose_less_than_a_unit_for_each_factor(exponent):
    (ours,) = Script(f"x ** {exponent}", x=MODERATE).compile()(MODERATE)
    np.testing.assert_array_max_ulp(ours, MODERATE**exponent, maxulp=exponent - 1)


@pytest.mark.parametrize("name", NAMES)
def test_float64_is_as_close(name):
    every_magnitude = (np.arange(50_000, dtype=np.uint64) * (2**64 // 50_000)).view(np.float64)
    x = np.concatenate(
        [every_magnitude, np.linspace(-750, 750, 50_001), MODERATE, [np.inf, -np.inf]]
    )
    (ours,) = Script(f"x.{name}()", x=x).compile()(x)
    with np.errstate(all="ignore"):
        assert_close(ours, EXACT[name](x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atan2_is_as_close_in_every_quadrant(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, *np.geomspace(1e-3, 1e3, 99), limits.max, np.inf, np.nan]
    y, x = np.meshgrid(*[np.array([*sizes, *np.negative(sizes)], dtype)] * 2)
    (ours,) = Script("torch.atan2(y, x)", y=y, x=x).compile()(y, x)
    assert_close(ours, np.atan2(y.astype(np.float64), x))


@pytest.mark.parametrize("count", [1, 7, len(ARGUMENTS)])
def test_gelu_is_as_close_as_a_rounded_erf_allows(count):
    x = ARGUMENTS[np.isfinite(ARGUMENTS)][-count - 1 : -1]
    (ours,) = Script("torch.gelu(x)", x=x).compile()(x)
    exact = x * (1 + EXACT["erf"](x.astype(np.float64) * math.sqrt(0.5))) / 2
    assert (abs(ours - exact) <= 3e-7 * np.maximum(abs(x), 1e-30)).all()
    assert not ours[x < -6].any()
