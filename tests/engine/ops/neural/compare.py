"""Calls one operator on both sides, and checks what every kernel of this family promises."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from jitserve.engine.errors import JitError
from jitserve.engine.ir.context import KernelContext
from jitserve.engine.ops.dispatch import aten, select_overload
from tests.oracle import assert_same, cloned, to_numpy


def randn(*shape, dtype=torch.float32):
    """The values depend only on the shape, so no test depends on those before it."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**31)
    return torch.randn(shape, generator=generator).to(dtype)


def run(kind, *args, decomposed=False, **kwargs):
    operator = select_overload(kind if "::" in kind else f"aten::{kind}", args, kwargs)
    arguments = operator.schema.fill(args, kwargs)
    if decomposed:
        arguments = [aten, *arguments]
    kernel = operator.decomposition if decomposed else operator.kernel
    results = KernelContext().call(operator, kernel, arguments)
    return results[0] if len(results) == 1 else tuple(results)


def check(name, *args, decomposed=False, **kwargs):
    """Our result and writes are torch's, and the result is in fresh memory."""
    ours, theirs = to_numpy(cloned(args)), cloned(args)
    with torch.no_grad():
        expected = getattr(torch.ops.aten, name)(*theirs, **kwargs)
    result = run(name, *ours, decomposed=decomposed, **kwargs)
    assert_same(result, expected)
    assert_same(ours, theirs)
    for array in _arrays(result):
        assert min(array.strides, default=0) >= 0
        assert not any(np.shares_memory(array, given) for given in _arrays(ours))
    return result


def check_refused(name, *args, match):
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        getattr(torch.ops.aten, name)(*args)
    with pytest.raises(JitError, match=match):
        run(name, *to_numpy(args))


def _arrays(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, np.ndarray)]


both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["kernel", "decomposition"])
ranks = pytest.mark.parametrize("rank", [1, 2, 3])
float_dtypes = pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
