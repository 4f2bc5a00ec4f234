"""Comparisons with torch, which decides what the right answer is."""

import io

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from jitserve.engine.errors import JitError

RELATIVE_ERROR = {"bfloat16": 2e-2, "float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}
RUNS_TO_FINAL_PLAN = 3


def to_numpy(tree):
    """The same structure with arrays, which share the tensors' memory and strides."""

    def convert(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.dtype == torch.bfloat16:
            return leaf.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return leaf.detach().resolve_conj().resolve_neg().numpy()

    return tree_map(convert, tree)


def cloned(tree):
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, tree)


def assert_same(ours, theirs):
    """`theirs` may hold tensors or arrays. Types, dtypes and shapes must match exactly."""
    if isinstance(theirs, torch.Tensor | np.ndarray):
        _assert_same_array(ours, to_numpy(theirs))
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


def archive_of(script_module):
    buffer = io.BytesIO()
    torch.jit.save(script_module, buffer)
    return buffer.getvalue()


def assert_follows(ours, theirs, *calls):
    """Both callables give the same result, writes and refusals, from first plan to final plan."""
    for args in calls:
        for _ in range(RUNS_TO_FINAL_PLAN):
            our_args, their_args = to_numpy(cloned(args)), cloned(args)
            try:
                with torch.no_grad(), torch.jit.optimized_execution(False):
                    expected = theirs(*their_args)
            except (RuntimeError, IndexError, torch.jit.Error):
                with pytest.raises(JitError):
                    ours(*our_args)
            else:
                assert_same(ours(*our_args), expected)
                assert_same(our_args, their_args)


def assert_archive_follows_torch(script_module, *calls, method="forward"):
    """Save a scripted or traced module, load it on both sides, and compare. Returns ours."""
    from jitserve.engine import load

    archive = archive_of(script_module)
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    assert_follows(ours.get_method(method), getattr(theirs, method), *calls)
    return ours
