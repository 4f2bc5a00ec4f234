"""When two results count as the same. It needs no torch, so that it also runs under emulation."""

import numpy as np
import pytest

RELATIVE_ERROR = {"bfloat16": 2e-2, "float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}


def assert_same(ours, theirs):
    """Types, dtypes and shapes must match exactly."""
    if isinstance(theirs, np.ndarray):
        _assert_same_array(ours, theirs)
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list if isinstance(theirs, list) else tuple)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert type(ours) is type(theirs), f"{ours!r} is not {theirs!r}"
        is_inexact = isinstance(theirs, float | complex)
        assert ours == (pytest.approx(theirs, rel=1e-4, nan_ok=True) if is_inexact else theirs)


def _assert_same_array(ours, theirs):
    assert isinstance(ours, np.ndarray), f"{type(ours).__name__} is not an array"
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if theirs.dtype.kind in "iub":
        np.testing.assert_array_equal(ours, theirs)
        return
    error = RELATIVE_ERROR.get(theirs.dtype.name, 1e-9)
    if theirs.dtype.name == "bfloat16":
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    magnitude = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    np.testing.assert_allclose(ours, theirs, rtol=error, atol=error * min(magnitude, 10))
