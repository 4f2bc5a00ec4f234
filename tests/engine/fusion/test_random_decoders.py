"""Seeded loops that grow their state and stop on values must equal the unoptimised plan."""

import random

import numpy as np
import pytest

from jitserve.engine import compile_source
from tests.engine.backends.llvm.script.checks import loop_groups
from tests.engine.passes.test_random_programs import outcome, unoptimised
from tests.oracle import assert_same

HEADER = """
def main(x: Tensor, w: Tensor, table: Tensor, n: int):
    h, k, count, total, seen = x * 0.5, 0, 1, 0.0, False
    cache, window = torch.zeros(0, 4), torch.cat([x, x])
    layers = [x + 1, x + 2]
    rows, ids = [x.cos()], [n]
    past: Optional[Tensor] = None
    for i in range(n):
        h = torch.tanh(h @ w + x)
"""
FOOTER = "    return h, k, count, total, seen, cache, window, layers, rows, ids, past, table\n"
ROWS = ["h.sin()", "h * k", "layers[0] - h", "rows[-1].cos()", "window.mean(0, True)", "x + i"]
ROWS += ["table[i % 3 : i % 3 + 1] * 2", "torch.stack(rows).sum(0).sin()", "h + ids[-1]"]
CONDITIONS = ["float(h[0, 0]) > 0.6", "int(h.argmax()) == 2", "i == 7", "len(ids) > 9", "k > 11"]
CONDITIONS += ["i > 2 and bool(h.min() < -0.9)", "not seen and count % 4 == 0"]
CHANGES = ["h = {r}", "k += 1", "count = (count * 3 + 1) % 7", "total += float(h.max())"]
CHANGES += ["seen = {c}", "layers[1] = {r}", "layers[0] = layers[0] * 0.5 + h", "h *= 0.5"]
CHANGES += ["table[i % 3] = h[0]"]
GROWTH = ["cache = torch.cat([cache, {r}])", "window = torch.cat([window * 0.5, {r}])"]
GROWTH += ["window = torch.cat([window[1:], {r}])", "rows.append({r})", "ids.append(i * k)"]
GROWTH += ["ids.append(int(h.argmin()))", "past = h * 2 if past is None else torch.cat([past, h])"]
BRANCHES = ["if {c}:\n    break", "if {c}:\n    {g}\n    break", "if {c}:\n    {s}"]
BRANCHES += ["if {c}:\n    {s}\nelse:\n    {s}", "assert k != 20"]


class Holes:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def __getitem__(self, hole):
        templates = {"r": ROWS, "c": CONDITIONS, "s": CHANGES, "g": GROWTH, "b": BRANCHES}[hole]
        return self.random.choice(templates).format_map(self)


def write_program(seed):
    holes = Holes(seed)
    statements = [holes[hole] for hole in holes.random.sample("sssgggbb", 6)]
    lines = "\n".join(statements).splitlines()
    return HEADER + "".join(f"        {line}\n" for line in lines) + FOOTER


def make_arguments(seed):
    x, w, table = np.split(np.random.default_rng(seed).normal(size=(8, 4)).astype("f"), [1, 5])
    return x, w / 2, table, [18, 18, 3, 30, 1, 0, 9, 18][seed % 8]


def compare(seed):
    source = write_program(seed)
    print(source)
    optimised, plain = compile_source(source).main, unoptimised(compile_source(source).main)
    for call in range(seed * 8, seed * 8 + 8):
        assert_same(*(outcome(method, make_arguments(call)) for method in (optimised, plain)))
    return optimised


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 9])
def test_decoding_loops_equal_the_unoptimised_plan(seed):
    assert any(group.runs for group in loop_groups(compare(seed)))
