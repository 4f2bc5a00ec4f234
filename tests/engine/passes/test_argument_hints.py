import pytest
import torch

from jitserve.engine import compile_source, load
from jitserve.engine.passes.argument_hints import wants_floats
from tests.oracle import archive_of

HELPER = "def layer(x, w):\n    return torch.linear(x, w)\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return torch.linear(x, w)", True),
        ("return layer(torch.cat([x, x]).view(2, -1) + 1, w)", True),
        ("return torch.layer_norm(x if x.dim() == 2 else x.unsqueeze(0), [2])", True),
        ("h = x\n    for _ in range(2):\n        h = h.t()\n    return h.softmax(0)", True),
        ("return torch.linear(torch.embedding(w, x), w)", False),
        ("return torch.linear(w[x], w)", False),
        ("return torch.linear(x.float(), w)", False),
        ("return torch.linear(x * 0.5, w)", False),
        ("return x.mean(dtype=torch.float32)", False),
        ("return x @ w + 1", False),
        ("x /= 255\n    return x", True),
        ("return torch.cdist(x, x)", True),
        ("return torch.nan_to_num(x).T.cumsum(0).flip(0)[3:700].mean()", True),
        ("return torch.linalg.inv(x.reshape(30, 30))", True),
        ("return torch.conv2d(x, w, groups=64)", True),
        ("return x // w, x % 1000, x.gather(3, w), w.gather(3, x), x << 2", False),
        ("return x.softmax(0).argmax().float()", True),
        ("return x.argmax(0).softmax(0)", False),
    ],
)
def test_wants_floats(body, expected):
    graph = (
        compile_source(f"{HELPER}def f(x, w):\n    {body}\n").f.get_executor().simplified_graph()
    )
    assert wants_floats(graph.inputs[1]) == expected


class Starts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = torch.nn.Embedding(50, 30), torch.nn.LSTM(30, 20)
        self.mix = torch.nn.Parameter(torch.rand(30, 40).double())
        self.register_buffer("counts", torch.ones(30, 40, dtype=torch.int64))

    def forward(self, mixed, steps, ids, counted, batch: dict[str, torch.Tensor]):
        floats = torch.einsum("bi,ij->bj", mixed, self.mix), self.lstm(steps), batch["x"] @ self.mix
        return floats, self.table(ids), counted @ self.counts


def test_the_dtypes_of_weights_decide():
    method = load(archive_of(torch.jit.script(Starts().eval()))).forward
    graph = method.get_executor().simplified_graph()
    assert [wants_floats(value) for value in graph.inputs[1:]] == [True, True, False, False, True]
