"""Programs from torch.export give torch's answers, as exported and decomposed."""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim

from jitserve.engine import ExecutionError, UnsupportedOperatorError, load
from tests.engine.frontend.exports import (
    Pair,
    assert_export_follows_torch,
    edited,
    exported,
    module_of,
)
from tests.oracle import assert_same, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["exported", "decomposed"])


@dataclasses.dataclass
class Box:
    corner: torch.Tensor
    extent: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


@both_forms
def test_a_network_with_dynamic_sizes_is_compiled_as_a_trace_would_be(decomposed):
    features = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.GroupNorm(2, 8))
    )
    head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 4), nn.Softmax(-1))
    model = module_of(lambda self, x: self.head(self.f(x).mean((2, 3))), f=features, head=head)
    archive = exported(model, randn(2, 3, 8, 8), dynamic=[{0: Dim("n")}], decomposed=decomposed)
    ours = assert_export_follows_torch(archive, *((randn(n, 3, 8, 8),) for n in (2, 1, 5)))

    kinds = {node.kind for node in ours.forward.graph.walk()}
    assert {f"aten::{name}" for name in ("batch_norm", "layer_norm", "max_pool2d")} <= kinds
    assert ours.forward.get_executor().report().fusion_groups
    assert_same(ours.named_tensors()["head.1.weight"], head[1].weight)
    assert not ours.is_stateful


def test_nested_arguments_keywords_and_results():
    def forward(self, batch, pair, scale, *, bias, mode):
        total = batch["x"] * scale + batch["rest"][0] + pair.high + bias
        extremes = Pair(total.amin(), [total.amax(), None])
        return {"y": total, "extremes": extremes, "rows": total.shape[0], "letters": len(mode)}

    def call(rows):
        return {"x": randn(rows, 3), "rest": [randn(rows, 3)]}, Pair(randn(1), randn(3)), 2.0

    rows, kwargs = {0: Dim.DYNAMIC}, {"bias": randn(3), "mode": "sum"}
    dynamic = {"batch": {"x": rows, "rest": [rows]}, "pair": Pair(None, None)}
    dynamic |= dict.fromkeys(["scale", "bias", "mode"])
    archive = exported(module_of(forward), *call(4), kwargs=kwargs, dynamic=dynamic)
    ours = assert_export_follows_torch(archive, call(4), call(1), kwargs=kwargs)

    batch, pair, _ = to_numpy(call(2))
    result = ours(dict(reversed(batch.items())), pair, bias=np.zeros(3, np.float32))
    assert result["extremes"].low == result["y"].min()


def test_dataclasses_and_variadic_arguments():
    def forward(self, *boxes, shift):
        corner = boxes[0].corner + boxes[1].corner + shift
        return Box(corner, boxes[0].extent)

    boxes = [Box(randn(3), randn(2)) for _ in range(2)]
    shift, free = randn(3), {0: Dim.DYNAMIC}
    sizes = {"boxes": ([free, None], [free, None]), "shift": free}
    model = module_of(forward)
    archive = exported(model, *boxes, kwargs={"shift": shift}, dynamic=sizes)
    pairs = [to_numpy((box.corner, box.extent)) for box in boxes]
    result = load(archive)(*pairs, shift=to_numpy(shift))
    assert_same(result.corner, model(*boxes, shift=shift).corner)


@both_forms
def test_written_buffers_are_state_and_written_arguments_change(decomposed):
    def forward(self, x):
        self.steps += 1
        self.recent[1:] = self.recent[:-1].clone()
        self.recent[0] = x.sum()
        x.mul_(2)
        return self.norm(x) * self.steps + self.recent + torch.tensor([1.0, 2, 3]).add_(1)

    model = module_of(forward, steps=nn.Buffer(torch.zeros(())), norm=nn.BatchNorm1d(3))
    model.register_buffer("recent", torch.zeros(3), persistent=False)
    archive = exported(model.train(), randn(4, 3), decomposed=decomposed)
    ours = assert_export_follows_torch(archive, (randn(4, 3),), (randn(4, 3),))

    assert {"steps", "recent", "norm.running_mean"} <= set(ours.state_names)
    assert "norm.weight" not in ours.state_names
    session = ours.new_session()
    session(np.ones((4, 3), np.float32))
    assert (ours.attribute("steps"), session.attribute("steps")) == (6, 7)


def test_control_flow():
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.linear(x).sin(), lambda x: x.cos(), (x,))
        y = torch.cond(x.shape[0] > 3, lambda y: y + y.shape[0], lambda y: -y, (y,))
        _, y = torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 0.5 + x), (torch.tensor(0), y)
        )
        last, sums = scan(lambda total, row: (total + row, total * row), torch.zeros(3), y)
        return map_rows(lambda row, last: row.tanh() + last, sums, last), last

    model = module_of(forward, linear=nn.Linear(3, 3).requires_grad_(False))
    archive = exported(model, randn(4, 3), dynamic=[{0: Dim.DYNAMIC}])
    assert_export_follows_torch(archive, (torch.rand(4, 3),), (-torch.rand(2, 3),))


@both_forms
def test_sizes_from_data_and_arithmetic_on_sizes(decomposed):
    def forward(self, x, count):
        n, rows = count.item(), x.shape[0]
        torch._check(n >= 0)
        torch._check(n <= rows)
        numbers = rows**2, -rows // 3, torch.sym_max(rows, 5), torch.sym_int(rows / 2)
        return x[x > 0], x[:n].sum(), 1 - x / rows**0.5, x * x.max().item(), numbers

    dynamic = [{0: Dim.DYNAMIC}, None]
    model, three = module_of(forward), torch.tensor(3)
    archive = exported(model, randn(6), three, dynamic=dynamic, decomposed=decomposed)
    ours = assert_export_follows_torch(archive, (randn(6), three), (randn(4), torch.tensor(0)))
    with pytest.raises(ExecutionError, match="Runtime assertion failed"):
        ours(np.ones(2, np.float32), np.array(3))


def test_autocast_and_no_grad_blocks():
    def forward(self, x):
        with torch.no_grad():
            x = self.linear(x)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.norm(self.linear(self.linear(x)))
            with torch.autocast("cpu", enabled=False):
                exact = self.linear(x)
            return low, exact, torch.cat([low, x]).dtype == torch.float32, F.mse_loss(low, low * 0)

    model = module_of(forward, linear=nn.Linear(4, 4), norm=nn.LayerNorm(4))
    x = randn(3, 4)
    low, *rest = load(exported(model, x))(to_numpy(x))
    expected = model(x)
    assert_same([low, *rest[:2]], list(expected[:3]))
    assert_same(rest[2], F.mse_loss(torch.tensor(low.astype(np.float32)), torch.zeros(3, 4)))


def test_operators_that_only_decompositions_call():
    def forward(self, x, ids):
        spectrum = torch.fft.rfft2(x, norm="ortho")
        return (
            *(spectrum, torch.fft.irfft(spectrum, 5), torch.fft.ifft(spectrum, norm="forward")),
            *(torch.fft.fft(x), F.pdist(x), F.embedding_bag(ids, x, mode="mean", padding_idx=1)),
            torch.empty_like(x.t()).copy_(x.t()),
            torch.empty_strided((6, 4), (1, 6)).copy_(x.t()),
            x.t().sin().as_strided((3, 2), (1, 3)),
        )

    call = randn(4, 6), torch.tensor([[0, 1, 3], [2, 2, 1]])
    assert_export_follows_torch(exported(module_of(forward), *call, decomposed=True), call)


def test_tied_weights_and_extra_files():
    model = module_of(lambda self, x: self.b(self.a(x)), a=nn.Linear(2, 2), b=nn.Linear(2, 2))
    model.b.weight = model.a.weight
    archive = exported(model, randn(2), extra_files={"labels.txt": "cat"})
    ours = assert_export_follows_torch(archive, (randn(2),))
    assert np.shares_memory(*(ours.named_tensors()[name] for name in ("a.weight", "b.weight")))
    assert ours.extra_files == {"labels.txt": b"cat"}


def test_an_error_shows_the_authors_lines():
    def forward(self, ids):
        return self.table(ids) + 1

    model = module_of(forward, table=nn.Embedding(3, 2))
    with pytest.raises(ExecutionError, match="index out of range") as caught:
        load(exported(model, torch.tensor([0])))(np.array([7]))
    lines = caught.value.script_traceback
    assert 'File "test_exported.py", line' in lines
    assert lines.index("return self.table(ids) + 1") < lines.index("F.embedding(")
    assert "/" not in lines


def test_a_missing_operator_fails_only_the_calls_that_reach_it():
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    def rename(program):
        branch = program["graph_module"]["graph"]["nodes"][-1]["inputs"][1]["arg"]["as_graph"]
        branch["graph"]["nodes"][0]["target"] = "torch.ops.mine.wave.default"

    ours = load(edited(exported(module_of(forward), randn(2)), rename))
    assert ours.unsupported_operators == ["mine::wave"]
    for _ in range(3):
        assert_same(ours(np.zeros(2, np.float32)), torch.ones(2))
    with pytest.raises(UnsupportedOperatorError, match=r"(?s)mine::wave.*test_exported\.py"):
        ours(np.ones(2, np.float32))
