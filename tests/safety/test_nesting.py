"""Nesting that the limits permit gives an answer or a `LimitError`, on a short stack too."""

import sys

import numpy as np
import pytest

from jitserve.engine import LimitError, Module, compile_source, parse_ir


def nested_ifs(depth):
    opened = "".join(
        f"%y{i} : int = prim::If(%c)\nblock0():\n-> (%n)\nblock1():\n" for i in range(depth)
    )
    closed = "".join(f"-> (%y{i + 1})\n" for i in reversed(range(depth)))
    innermost = f"%y{depth} : int = aten::neg(%n)\n"
    header = "graph(%n : int):\n%c : bool = aten::gt(%n, %n)\n"
    return Module.from_graph(parse_ir(f"{header}{opened}{innermost}{closed}return (%y0)"))


def calls_inside_ifs(depth):
    """Inlining multiplies the two depths."""
    ifs = "".join(f"{' ' * level}if n > 0:\n" for level in range(1, 21))
    callers = (
        f"def f{i + 1}(n: int):\n{ifs}{' ' * 21}n = f{i}(n)\n return n\n" for i in range(depth)
    )
    last = f"def forward(n: int): return f{depth}(n)"
    return compile_source(f"def f0(n: int): return -n\n{''.join(callers)}{last}")


def with_frames_used(count, action):
    return with_frames_used(count - 1, action) if count else action()


@pytest.mark.parametrize("share_of_stack", [0, 0.5, 0.8])
@pytest.mark.parametrize(("build", "depth"), [(nested_ifs, 150), (calls_inside_ifs, 5)])
def test_deep_code_answers_or_is_refused(build, depth, share_of_stack):
    def use():
        module = build(depth)
        assert module.warnings == []
        assert [module(3) for _ in range(3)] == [-3] * 3

    try:
        with_frames_used(int(sys.getrecursionlimit() * share_of_stack), use)
    except LimitError:
        assert share_of_stack, "with the whole stack there is room for it"


def test_deeply_nested_loops_do_not_stall_the_compiler():
    loops = "".join(f"{' ' * level}for _ in range(n):\n" for level in range(1, 31))
    module = compile_source(
        f"def forward(x: Tensor, n: int):\n{loops}{' ' * 31}x = x + 1\n return x"
    )
    assert [module(np.zeros(1), 1).item() for _ in range(3)] == [1] * 3
