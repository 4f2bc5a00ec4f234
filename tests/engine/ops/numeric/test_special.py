import numpy as np
import pytest
import torch

from jitserve.engine.errors import UnsupportedOperatorError
from jitserve.engine.ops.dispatch import aten

from ..structure.calls import T, assert_agrees
from .values import INF, NAN, each_name

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = torch.logspace(-6, 2.5, 300, dtype=torch.float64)
LINE = torch.cat([-SIZES, SIZES, T([0.0, 1.0, 2.0, -1.0, -2.0, NAN])])


def assert_close(name, *args, rtol=1e-9, atol=1e-13):
    ours = getattr(aten, name)(*(a.numpy() if torch.is_tensor(a) else a for a in args))
    np.testing.assert_allclose(ours, getattr(torch.ops.aten, name)(*args), rtol=rtol, atol=atol)


@each_name(
    "erf erfc erfinv special_erfcx special_ndtr special_ndtri special_log_ndtr lgamma digamma "
    "special_entr i0 special_i1 special_i0e special_i1e special_modified_bessel_k0 "
    "special_modified_bessel_k1 special_scaled_modified_bessel_k0 special_spherical_bessel_j0"
)
def test_accurate_in_float64(name):
    assert_close(name, LINE)


@each_name(
    "special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 special_airy_ai"
)
def test_oscillating_functions(name):
    assert_close(name, LINE, atol=1e-5)  # torch's own are no better


@pytest.mark.parametrize(
    ("name", "x", "value"),
    [
        ("special_bessel_j0", 10.0, -0.2459357644513483),
        ("special_bessel_j1", 10.0, 0.04347274616886144),
        ("special_bessel_y0", 10.0, 0.05567116728359939),
        ("special_bessel_j0", 15.0, -0.01422447282678077),
        ("special_airy_ai", -5.0, 0.3507610090241142),
    ],
)
def test_oscillating_functions_meet_tabulated_values(name, x, value):
    assert getattr(aten, name)(np.array(x)) == pytest.approx(value, abs=1e-11)


def test_erf_is_accurate_in_float32():
    x = torch.linspace(-6, 6, 20_001)
    np.testing.assert_allclose(aten.erf(x.numpy()), x.double().erf(), rtol=5e-7)


def test_quantiles_of_extreme_probabilities():
    assert_close("special_ndtri", T([1e-300, 1e-30, 1 - 1e-15, 0.5], dtype=torch.float64))


@pytest.mark.parametrize("order", range(5))
def test_polygamma(order):
    assert_close("polygamma", order, LINE[LINE.round() != LINE], rtol=1e-7, atol=1e-8)


def test_zeta():
    s, q = T([0.5, 1.0, 1.5, 2.0, 3.0, 12.5]), T([-3.0, -2.25, 0.0, 0.01, 1.0, 7.5, 1e3])
    assert_close("special_zeta", s.double()[:, None], q.double())


@each_name("igamma igammac")
def test_incomplete_gamma(name):
    values = T([-1, 0, 1e-3, 0.5, 1, 3, 20, 25, 900, 950, 2e4, 2.01e4, INF], dtype=torch.float64)
    assert_close(name, values[:, None], values, rtol=1e-7, atol=1e-9)


def test_multivariate_log_gamma():
    assert_close("mvlgamma", SIZES + 1, 3)


@each_name(
    "chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w "
    "shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_w hermite_polynomial_h "
    "hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"
)
def test_polynomials(name):
    x, degrees = T([-1.5, -1.0, -0.3, 0.0, 0.8, 1.0]).double(), T([-1, 0, 1, 2, 5, 9])
    assert_agrees((f"special_{name}", (x[:, None], degrees), {}))


def test_a_degree_that_would_take_forever_is_refused():
    with pytest.raises(UnsupportedOperatorError, match="degrees above"):
        aten.special_legendre_polynomial_p(np.ones(1), 10**15)
