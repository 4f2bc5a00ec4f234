"""Each operator on tensors that script code takes, in a loop and beside torch."""

import pytest
import torch

from tests.engine.backends.llvm.script.checks import assert_compiled_follows_torch

EXPRESSIONS = [
    ["x[i]", "x[:, -1 - i]", "x[i:, ::2].transpose(0, 1)", "v[i:].unsqueeze(1).squeeze(-1)"],
    ["x[:, i:] * v[i:] - i", "torch.where(x > v, x, -v).sigmoid()", "(ids // 2 + i).clamp(max=3)"],
    ["x.half() * 3", "(x * i).long()", "ids.to(torch.uint8) > i", "torch.logaddexp(v, v * i)"],
    ["x[ids[i:]]", "x[:, v > v[i]]", "x[ids[i], ids[0]]", "x.index_select(1, ids[i:])"],
    ["(v > v[i]).nonzero().view(-1)", "torch.where(v < v[i])[0]", "torch.tensor([i, 2] * i + [0])"],
    ["x[i:].max(1)[1]", "x[i:].min(0, True)[0]", "x[i:].argmax()", "x[:, i:].sum([1], True)"],
    ["torch.zeros(i, 2)", "torch.full([n], i)", "torch.ones([i], dtype=torch.bool)"],
    ["x[i].mean()", "(x > v[i]).sum()", "(x > v[i]).any(0)", "(v >= v[i]).all()"],
    [
        "v.topk(i)[0]",
        "v.topk(i, largest=False)[1]",
        "(ids + i).sort()[1]",
        "v[i:].argsort(0, True)",
    ],
]
WRITES = [
    "x[i] += v; x[:, 0] = v[i]; v[i] = i; ids[i:] = 1",
    "v[v > v[i]] = 0.5; x[ids[:i]] = v; x[ids[i], 0] *= 2; x[1:] = x[:-1].clone()",
]


def calls():
    generator = torch.Generator().manual_seed(0)
    for size in (4, 6, 2):
        x, v = torch.randn(2, size, size, generator=generator)
        yield x.t() if size == 6 else x, v[0], torch.randint(size, [size], generator=generator), 3


def loop_of(statement):
    return f"""
    def main(x: Tensor, v: Tensor, ids: Tensor, n: int):
        found: List[Tensor] = []
        for turn in range(n * 20):
            i = turn % n
            {statement}
        return found
    """


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_results(expressions):
    lines = "\n            ".join(f"found.insert(0, {text})" for text in expressions)
    assert_compiled_follows_torch(loop_of(lines), *calls())


@pytest.mark.parametrize("statements", WRITES)
def test_writes(statements):
    lines = statements.replace("; ", "\n            ")
    assert_compiled_follows_torch(loop_of(lines), *calls())
