"""Values stay on the device between groups, and nobody can tell."""

import numpy as np
import pytest
import torch

from jitserve.engine import ExecutionError
from tests.engine.backends.cuda.modules import assert_agrees, on_device
from tests.oracle import to_numpy


def transfers_in_one_call(host, model, *args):
    method = on_device(model)
    assert_agrees(method, model, *args)
    host.counts.clear()
    method(*to_numpy(args))
    return host.counts["transfers"]


def until_small(x):
    h, size = x * 2, x.abs().sum()
    while bool(size > 1):
        h = h.tanh() / 2
        size = h.abs().sum()
    return h + 1


def doubling(x, limit: int):
    h, n = x.exp(), 1
    while n < limit:
        h, n = h.sin() + 1, n * 2
    return h * 3


def branching(x):
    h = x.exp()
    h = h.sin() if bool(x.sum() > 0) else h.cos()
    return h * 2


def growing(x, length: int):
    h = x + 1
    while h.size(0) < length:
        h = torch.cat([h, h[-1:] * 2])
    return h - 1


@pytest.mark.parametrize(("model", "count"), [(doubling, 1000), (growing, 12)])
def test_a_python_loop_moves_only_its_input_and_result(model, count, host):
    assert transfers_in_one_call(host, model, torch.randn(3), count) == 2


def test_only_a_branch_s_condition_comes_back(host):
    assert transfers_in_one_call(host, branching, torch.ones(3)) == 3


def written_between(x):
    h = x.exp()
    before = h.sin() if bool(x.sum() > 0) else h.cos()
    h[0].fill_(5.0)
    return before, h * 2, h


def sorted_between(x):
    h = x.exp()
    return h.sort()[0] * h, [h, h]


@pytest.mark.parametrize("model", [until_small, branching, written_between, sorted_between])
def test_follows_torch_on_every_path(model, accelerator):
    method = on_device(model)
    for x in (
        torch.rand(8) + 1,
        -torch.rand(8),
        torch.zeros(8),
        torch.rand(2, 3),
        torch.rand(0, 2).t(),
    ):
        assert_agrees(method, model, x)


def test_a_value_comes_back_as_one_array(accelerator):
    method = on_device(sorted_between)
    assert_agrees(method, sorted_between, torch.rand(4))
    _, (first, second) = method(np.ones(4, np.float32))
    assert first is second


def late_lookup(x, index):
    h = x.exp()
    if bool(x.sum() > 0):
        h = h.index_select(0, index) * 2
    return h


def test_numpy_reports_a_bad_index_into_a_resident_value(accelerator):
    method = on_device(late_lookup)
    assert_agrees(method, late_lookup, torch.ones(3), torch.tensor([2]))
    with pytest.raises(ExecutionError, match=r"(?i)index"):
        method(np.ones(3, np.float32), np.int64([3]))
