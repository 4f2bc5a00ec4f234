"""The operators inside whole scripts, where the optimiser and the backends handle them."""

import pytest
import torch

from jitserve.engine import compile_source
from tests.oracle import assert_follows

from .calls import rand

pytestmark = pytest.mark.filterwarnings("ignore:Setting the strides:DeprecationWarning")


def assert_script_follows_torch(body, *calls):
    source = "\n    ".join(["def f(x):", *body]) + "\n"
    theirs = torch.jit.CompilationUnit(source).f
    assert_follows(compile_source(source).get_method("f"), theirs, *calls)


@pytest.mark.parametrize(
    "expression",
    [
        'torch.einsum("bik,bjk->bji", [y, y + 1])',
        'torch.einsum("bik,ak->abi", [y, y[0, :1]])',
        "torch.baddbmm(y[:, :, :1], y, y.mT, beta=0.5, alpha=2.0)",
        "torch.stack(y.chunk(3, 1)[:1] + [y[:, :1].expand_as(y.chunk(3, 1)[0])], -1)",
        "y.flatten(1).unflatten(1, [-1, 2]).movedim(0, -1)",
        "torch.roll(y, [1, -2], [1, 2]).repeat_interleave(2, dim=1).tile([2])",
        "torch.outer(y[0, 0], y[0, :, 0])",
    ],
)
def test_decompositions_hold_as_sizes_change(expression):
    calls = [
        (rand(batch, length, 8),) for batch, length in ((2, 6), (3, 5), (2, 7), (1, 1), (4, 9))
    ]
    assert_script_follows_torch(["y = torch.tanh(x)", f"return torch.tanh({expression})"], *calls)


@pytest.mark.parametrize(
    "body",
    [
        ["y = x * 2", "before = y.size()", "y.unsqueeze_(0)", "return before, y.size(), y + 1"],
        ["y = x * 2", "z = y.view(y.size())", "z.t_()", "return y + 1, z + 1"],
        ["y = x * 2", "z = y.detach()", "z.unsqueeze_(0)", "return y + 1, z + 1"],
        ["y = x * 2", "z = y.data", "z.t_()", "return y + 1, z + 1"],
        ["y = x[:]", "y.transpose_(0, 1)", "return x + 1, y + 1"],
        ["y = (x + 1).t_()", "y[0] = 5.0", "return y * y.size(0)"],
        ["x.unsqueeze_(1)", "return x.dim(), x * 2"],
    ],
)
def test_a_shape_changed_in_place_shows_in_that_tensor_only(body):
    assert_script_follows_torch(body, (rand(2, 3),), (rand(4, 1),))
