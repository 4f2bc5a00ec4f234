"""Calls one operator here and in torch, and compares everything that a model could observe."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from jitserve.engine.errors import ExecutionError
from jitserve.engine.ir.context import KernelContext
from jitserve.engine.ops.dispatch import aten, select_overload
from tests.oracle import assert_same, to_numpy

T = torch.tensor
NAN = float("nan")


def rand(*shape, dtype=torch.float32):
    """The same distinct values for a shape on every call. Integer dtypes give ties."""
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 5, shape, generator=generator).to(dtype)


def call(name, *args, **kwargs):
    return pytest.param((name, args, kwargs), id=name)


def each(*calls):
    return pytest.mark.parametrize("case", calls)


def _own_copy(tensor):
    """A copy of the whole storage, so that strides and offset stay."""
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().clone())
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _sharing(results, arguments):
    def arrays(tree):
        return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, np.ndarray)]

    return [[np.shares_memory(out, x) for x in arrays(arguments)] for out in arrays(results)]


def _in_torch(name, args, kwargs):
    args, kwargs = tree_map_only(torch.Tensor, _own_copy, (args, kwargs))
    return getattr(torch.ops.aten, name)(*args, **kwargs), (args, kwargs)


def _here(name, args, kwargs, decomposed=False):
    args, kwargs = to_numpy(tree_map_only(torch.Tensor, _own_copy, (args, kwargs)))
    operator = select_overload(f"aten::{name}", args, kwargs)
    decomposition = operator.decomposition if decomposed else None
    kernel = partial(decomposition, aten) if decomposition else operator.kernel
    results = KernelContext().call(operator, kernel, operator.schema.fill(args, kwargs))
    return results[0] if len(results) == 1 else tuple(results), (args, kwargs)


def assert_agrees(case):
    """Results, writes and shared memory match, for the kernel and for its decomposition."""
    expected, their_arguments = _in_torch(*case)
    for decomposed in (False, True):
        result, our_arguments = _here(*case, decomposed)
        assert_same(result, expected)
        assert_same(our_arguments, their_arguments)
        assert _sharing(result, our_arguments) == _sharing(*to_numpy((expected, their_arguments)))


def assert_both_refuse(case):
    with pytest.raises((RuntimeError, IndexError, ValueError, TypeError)):
        _in_torch(*case)
    with pytest.raises(ExecutionError):
        _here(*case)
