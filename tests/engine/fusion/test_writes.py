"""Regions with writes in place, lists, dicts and attributes."""

import numpy as np
import pytest
import torch
from torch import nn

from jitserve.engine import ExecutionError
from tests.engine.groups import floats
from tests.oracle import assert_archive_follows_torch

from .subject import Subject

WRITES = [
    "h[1] = x[0]",
    "h[:, 1:3] *= x[:, :1]",
    "h[::2, -1] = 0.5",
    "h.t()[2].add_(1)",
    "h.view(-1)[3:7].neg_()",
    "h.reshape(-1)[2] = 7.0",
    "h.chunk(2, 1)[1].copy_(x[:, :3])",
    "h[ids] = x[:2]",
    "h[x > 0] = 0.0",
    "h[:, 1:].index_add_(0, ids, x[:2, 1:])",
    "h.scatter_add_(0, ids.unsqueeze(1).expand(2, x.size(1)), x)",
    "for i in range(3):\n        h[i] += x[i + 1]",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_a_tensor_of_the_region_is_compiled(write):
    subject = Subject(f"""
def forward(x: Tensor, ids: Tensor):
    h = x.exp()
    row, before = h[1], h.sum(0)
    {write}
    return h, row, before, row * 2
""")
    h, row, *_ = subject(floats(5, 6), np.array([3, 1]))
    subject.assert_one_group_answered()
    assert np.shares_memory(h, row)
    subject(floats(7, 6), np.array([1, 1]))
    assert subject.report.fusion_groups[-1].runs == 2


@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_an_argument_happens_once_the_group_has_answered(write):
    subject = Subject(f"""
def forward(h: Tensor, y: Tensor, ids: Tensor):
    x, before = y.tanh(), h.sum(0)
    {write}
    return before, h[1] * 2
""")
    subject(floats(5, 6), floats(5, 6, seed=1), np.array([3, 1]))
    subject.assert_one_group_answered()


@pytest.mark.parametrize(
    "view", ["h.t().reshape(-1)", "h.t().contiguous()[1:]", "h[:, 1:].flatten()", "h.reshape(-1)"]
)
def test_a_view_that_may_be_a_copy_sees_the_write_before_it(view):
    subject = Subject(f"""
def forward(h: Tensor, y: Tensor):
    h.add_(y.tanh())
    return {view}
""")
    subject(floats(5, 6), floats(5, 6, seed=1))
    subject.assert_one_group_answered()


def test_a_buffer_that_is_filled_by_slices_is_put_together_once():
    subject = Subject("""
def forward(x: Tensor):
    out = torch.empty(x.size(0), 12)
    out[:, :4] = x.sin()
    out[:, 8:] = x.cos()
    out[:, 4:8] = x.exp()
    return out
""")
    subject(floats(3, 4))
    (computation,) = subject.executor._toolchain.backend.computations
    assert [part.op.name for part in computation.roots[0].operands] == ["sin", "exp", "cos"]


def test_a_small_write_to_a_large_argument_costs_only_itself():
    subject = Subject("""
def forward(cache: Tensor, x: Tensor, ids: Tensor):
    cache[ids] = x.exp()
    return cache[:4].sum(0).cos()
""")
    subject(floats(900, 8), floats(2, 8), np.array([1, 3]))
    assert subject.groups == ["exp", "slice sum cos"]
    assert [unfused.operator for unfused in subject.report.unfused] == ["aten::index_put_"]


FAILS_AFTER_A_WRITE = """
def forward(total: Tensor, seen: List[Tensor], ids: Tensor):
    total += total.tanh()
    seen.append(total.exp())
    return total[ids].cos()
"""


def test_a_failure_comes_after_each_earlier_write_has_happened_once():
    subject = Subject(FAILS_AFTER_A_WRITE)
    subject(floats(4), [], np.array([1]))
    subject.assert_one_group_answered()
    outcomes = []
    for executor in (subject.executor, subject.reference):
        total, seen = floats(4), []
        with pytest.raises(ExecutionError) as caught:
            executor.call(None, total, seen, np.array([9]))
        outcomes.append((total.tolist(), len(seen), str(caught.value)))
    assert outcomes[0] == outcomes[1]


def test_a_read_only_argument_is_not_written():
    subject = Subject(FAILS_AFTER_A_WRITE)
    subject(floats(4), [], np.array([1]))
    total, seen = floats(4), []
    total.flags.writeable = False
    with pytest.raises(ExecutionError, match="read-only"):
        subject.executor.call(None, total, seen, np.array([1]))
    assert seen == []


def test_no_node_runs_ahead_of_a_write_that_only_the_fallback_does():
    subject = Subject("""
def forward(x: Tensor, y: Tensor, sizes: List[int], grows: bool):
    h = x.exp()
    if grows:
        sizes[0] += 1
        y.neg_()
    return h.sin(), y.median(), sizes[0], h.cos()
""")
    for grows in (False, True):
        subject(floats(4), floats(5), [3], grows)
    assert subject.report.guard_hits


PASSES_A_DICT = """
def forward(data: Dict[str, Tensor]):
    data["h"] = data["x"].exp()
    if "bias" in data:
        data["h"] = data["h"] + data["bias"]
    data["y"] = data["h"].sin() * data["scale"]
    return data["y"].sum(0)
"""


def test_a_dict_that_layers_hand_on_splits_no_region():
    subject = Subject(PASSES_A_DICT)
    subject({"x": floats(5, 3), "scale": floats(3)})
    subject.assert_one_group_answered()
    subject({"x": floats(5, 3), "scale": floats(3), "bias": floats(3)})
    with pytest.raises(ExecutionError, match="KeyError: scale"):
        subject.executor.call(None, {"x": floats(5, 3)})


def test_a_dict_of_the_region_holds_nothing_that_it_need_not():
    subject = Subject("""
def forward(x: Tensor):
    parts = {"a": x.exp()}
    parts["b"] = parts["a"].sin()
    return {"sum": parts["a"] + parts["b"], "x": x}
""")
    subject(floats(5, 3))
    subject.assert_one_group_answered()
    assert len(subject.executor._toolchain.backend.computations[0].results) == 1


def test_a_loop_over_a_list_is_unrolled_until_the_length_changes():
    subject = Subject("""
def forward(levels: List[Tensor]):
    rows: List[Tensor] = []
    for level in levels:
        rows.append(level.exp().flatten())
    return torch.cat(rows).sin(), rows
""")
    subject([floats(2, 3), floats(4)])
    subject.assert_one_group_answered()
    for count in range(1, 9):
        subject([floats(2, 3)] * count)
    assert sum("cat" in group for group in subject.groups) <= 2


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(40)
        self.register_buffer("total", torch.zeros(40))

    def forward(self, x):
        self.last = (x.tanh() + self.last) * 0.5
        self.total += self.last.square()
        return (self.last / self.total.sqrt()).sigmoid()


def test_the_state_of_a_module_splits_no_region():
    module = assert_archive_follows_torch(torch.jit.script(Smoother()), (torch.randn(40),))
    report = module.forward.get_executor().report()
    assert ([group.runs for group in report.fusion_groups], report.unfused) == ([2], [])
