"""Seeded random programs, which mix the lowerings in ways that exercise the scheduler."""

import random

import pytest

from tests.engine.groups import Script, floats, weights

# Every step gives a [rows, 12] tensor of moderate values, from two such tensors.
STEPS = [
    "{a} + {b}",
    "{a} * {b}.sigmoid()",
    "({a} - {b}).tanh()",
    "torch.where({a} > 0.123, {a}, {a} * 0.5 + 0.0615) + torch.maximum({a}, {b}) * 0.1",
    "{a} - {b}.mean([1], keepdim=True)",
    "{a} + {b}.amax([0]) * 0.1",
    "{a} / ({b}.abs().sum([1]) + 1).unsqueeze(1)",
    "{a} * {b}.mean().cos()",
    "{a}.softmax(0) + {b}.log_softmax(1) * 0.1",
    "torch.layer_norm({a} + w[0], [12])",
    "torch.linear({a}, w) + {b}",
    "({a} @ {b}.t() * 0.1).softmax(1) @ {a}",
    "torch.cat([{a}[:, 5:], {b}[:, :5].relu()], 1)",
    "torch.stack([{a}, {b}], 2).flatten(1)[:, 3:15]",
    "({a}.t() * 0.5).reshape(-1, 12) + {b}.flip([1])",
    "({a}.reshape(-1, 4, 3).softmax(2) + {b}.reshape(-1, 3, 4).transpose(1, 2)).flatten(1)",
    "{a}[:1] + {b}[:, 2:3]",
    "torch.constant_pad_nd({a}, [0, 0, 1, 0], 0.5)[:-1] - {b}",
]


def random_body(seed, length):
    rng, names, lines = random.Random(seed), ["x", "y"], []
    for number in range(length):
        step = rng.choice(STEPS).format(a=rng.choice(names[-2:]), b=rng.choice(names))
        lines.append(f"v{number} = {step}")
        names.append(f"v{number}")
    return lines, [names[-1], rng.choice(names[2:-1])]


def check(lines, seed):
    rows = [2, 3, 9, 20][seed % 4]
    examples = {"x": floats(rows, 12), "y": floats(rows, 12, seed=1)}
    script = Script("\n".join(lines), {"w": weights(12, 12)}, **examples)
    script.check(*([[(17, 12)] * 2, [(5, 12)] * 2] if seed % 3 == 0 else []))


@pytest.mark.parametrize("seed", range(16))
def test_chain(seed):
    lines, results = random_body(seed, 8)
    check([*lines, f"return {', '.join(results)}"], seed)


@pytest.mark.parametrize("seed", range(100, 108))
def test_chain_in_a_loop(seed):
    lines, results = random_body(seed, 5)
    setup = ["steps = torch.stack([x, y, x * y]).repeat(17, 1, 1)", "outputs = []"]
    body = ["x = steps[t] @ w", *lines, f"y = {results[0]} * 0.01", f"outputs.append({results[1]})"]
    loop = ["for t in range(steps.size(0)):", *(f"    {line}" for line in body)]
    check([*setup, *loop, "return y, torch.stack(outputs)"], seed)
