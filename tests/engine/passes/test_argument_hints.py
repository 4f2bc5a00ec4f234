import pytest

from jitserve.engine import compile_source
from jitserve.engine.passes.argument_hints import wants_floats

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
    ],
)
def test_wants_floats(body, expected):
    graph = compile_source(f"{HELPER}def f(x, w):\n    {body}\n").get_method("f").graph
    assert wants_floats(graph, 1) == expected
