"""Runs a model that takes gradients on both sides, from its first plan to its last."""

import io
import warnings

import torch

from jitserve.engine import FusionWarning, load
from tests.engine.groups import Eager
from tests.oracle import archive_of, assert_same, cloned, to_numpy


def loaded(archive):
    """Its `forward`, of which every group is compiled, however little that gains."""
    module = load(archive)
    module._program.toolchain.backend = Eager()
    return module.forward


def assert_gradients_follow(model, *calls):
    """Gives the executor's report."""
    archive = archive_of(torch.jit.script(model))
    ours, theirs = loaded(archive), torch.jit.load(io.BytesIO(archive))
    for arguments in calls:
        our_arguments, their_arguments = to_numpy(cloned(arguments)), cloned(arguments)
        with torch.enable_grad(), torch.jit.optimized_execution(False):
            expected = theirs(*their_arguments)
        with warnings.catch_warnings(action="error", category=FusionWarning):
            assert_same(ours(*our_arguments), expected)
        assert_same(our_arguments, their_arguments)
    return ours.get_executor().report()


def backward_groups(report):
    """Those that answered for a step on the tape."""
    return [g for g in report.fusion_groups if g.runs and g.operators == {"aten::grad": 1}]


def closed_groups(report):
    """Those that answered for both passes at once."""
    both = (g for g in report.fusion_groups if "aten::grad" in g.operators and len(g.operators) > 1)
    return [group for group in both if group.runs]


def slope(y: torch.Tensor, x: torch.Tensor, create_graph: bool = False) -> torch.Tensor:
    found = torch.autograd.grad([y.sum()], [x], None, True, create_graph)[0]
    assert found is not None
    return found
