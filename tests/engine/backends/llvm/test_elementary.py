"""The float32 polynomials, against float64 over the whole range of arguments."""

import math

import numpy as np
import pytest

from tests.engine.groups import Script

EVERY_MAGNITUDE = np.arange(0, 2**32, 40_009).astype(np.uint32).view(np.float32)
ARGUMENTS = np.concatenate([EVERY_MAGNITUDE, np.linspace(-105, 105, 100_001, dtype=np.float32)])
EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "erf": np.vectorize(math.erf),
    # Like torch's, ours is 0 once the exponential overflows.
    "sigmoid": lambda x: np.where(np.exp(-x).astype(np.float32) == np.inf, 0, 1 / (1 + np.exp(-x))),
}


def assert_close(ours, exact):
    exact = exact.astype(np.float32)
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


@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_float64_is_as_close(name):
    every_magnitude = (np.arange(50_000, dtype=np.uint64) * (2**64 // 50_000)).view(np.float64)
    x = np.concatenate([every_magnitude, np.linspace(-750, 750, 50_001), [np.inf, -np.inf]])
    (ours,) = Script(f"x.{name}()", x=x).compile()(x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_max_ulp(ours, EXACT[name](x), maxulp=4)
