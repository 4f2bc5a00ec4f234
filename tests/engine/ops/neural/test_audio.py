"""torchaudio is no dependency, so the oracle is the difference equation, a sample at a time."""

import numpy as np
import pytest

from jitserve.engine import compile_source

FILTERS = compile_source("""
def whole(x, a, b):
    return torch.ops.torchaudio._lfilter(x, a, b)

def recursive_part(x, a):
    padded = torch.zeros(x.size(0), x.size(1), x.size(2) + a.size(1) - 1, dtype=x.dtype)
    torch.ops.torchaudio._lfilter_core_loop(x, a.flip(1), padded)
    return padded[:, :, a.size(1) - 1:]
""")
A = np.array([[1.0, -1.8, 0.85], [1.0, 0.3, 0.1]])
B = np.array([[0.2, 0.4, 0.2], [1.0, -1.0, 0.5]])


def difference_equation(x, a, b):
    y = np.zeros_like(x)
    for now in range(x.shape[-1]):
        for lag in range(min(now + 1, a.shape[1])):
            y[..., now] += b[:, lag] * x[..., now - lag]
            y[..., now] -= a[:, lag] * y[..., now - lag] if lag else 0
    return y


@pytest.mark.parametrize(("length", "spike"), [(9, 1.0), (700, 1.0), (700, np.nan)])
def test_filters_follow_the_difference_equation(length, spike):
    x = np.random.default_rng(0).normal(size=(3, 2, length))
    x[1, 0, -5] = spike
    expected = difference_equation(x, A, B)
    np.testing.assert_allclose(FILTERS.whole(x, 2 * A, 2 * B), expected, atol=1e-10)
    expected = difference_equation(x, A, np.eye(1, 3))
    np.testing.assert_allclose(FILTERS.recursive_part(x, A), expected, atol=1e-10)
