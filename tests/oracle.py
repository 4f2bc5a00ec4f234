"""Comparisons with torch, which decides what the right answer is."""

import io

import ml_dtypes
import pytest
import torch
from torch.utils._pytree import tree_map

from jitserve.engine.errors import JitError
from tests import tolerances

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
    """`theirs` may hold tensors or arrays."""
    tolerances.assert_same(ours, to_numpy(theirs))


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
