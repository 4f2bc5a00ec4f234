"""Tensors of every dtype, with the values that kernels tend to get wrong."""

import pytest
import torch

from ..structure.calls import assert_agrees, assert_both_refuse, rand

INF, NAN = float("inf"), float("nan")
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool)
DTYPES = (*FLOATS, *INTEGERS, torch.complex64)


def each_name(names):
    return pytest.mark.parametrize("name", names.split())


def awkward(dtype):
    """Twelve values: zeros, signs, halves, and for floats the infinities and NaN."""
    if dtype.is_complex:
        return rand(12, dtype=dtype)
    if dtype.is_floating_point:
        values = [0.0, 1.0, -1.0, 0.5, -2.5, 1.5, 0.1, -0.7, 7.3, INF, -INF, NAN]
        return torch.tensor(values, dtype=dtype)
    return torch.tensor([0, 1, -1, 2, -3, 5, 7, -8, 9, 4, 3, -2]).to(dtype)


def assert_same_outcome(name, *args, **kwargs):
    """Both give the same answer, or both refuse."""
    try:
        getattr(torch.ops.aten, name)(*args, **kwargs)
    except (RuntimeError, IndexError):
        assert_both_refuse((name, args, kwargs))
    else:
        assert_agrees((name, args, kwargs))
