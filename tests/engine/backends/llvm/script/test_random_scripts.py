"""Compiled loops must equal the unoptimised plan: in results, errors, writes and sharing."""

import random

import numpy as np
import pytest

from jitserve.engine import compile_source
from jitserve.engine.errors import ExecutionError
from jitserve.engine.passes.footprint import parts_of
from tests.engine.backends.llvm.script.checks import loop_groups
from tests.engine.backends.llvm.script.writer import ScriptWriter
from tests.engine.passes.test_random_programs import unoptimised


def make_arguments(seed):
    draw = random.Random(seed)
    xs, ys = ([draw.randint(-9, 9) for _ in range(draw.randint(0, 6))] for _ in range(2))
    numbers = draw.randint(0, 3), draw.choice([0, 5, -3, 1 << 40, -(1 << 63)]), draw.uniform(-3, 3)
    t = np.random.default_rng(seed).integers(-8, 8, (3, 2)).astype(np.float32).T
    word = draw.choice(["", "banana", " a b", "naïve"])
    return [
        *numbers,
        xs,
        draw.choice([xs, ys]),
        word,
        t,
        np.array([2, 0, 5])[:: draw.choice([1, -1])],
    ]


def outcome(function, arguments):
    """Floats too are exact, so their text is compared."""
    try:
        result = function(*arguments)
    except ExecutionError as error:
        result = error.reason
    t = arguments[-2]
    is_shared = [np.shares_memory(x, t) for x in parts_of(result) if isinstance(x, np.ndarray)]
    return repr([result, arguments]), len(list(parts_of([result, arguments]))), is_shared


@pytest.mark.parametrize("seed", range(20))
def test_compiled_loops_equal_the_unoptimised_plan(seed):
    source = ScriptWriter(seed).program()
    print(source)
    optimised, plain = compile_source(source).main, unoptimised(compile_source(source).main)
    answers = 0
    for call in range(seed * 100, seed * 100 + 12):
        expected = outcome(plain, make_arguments(call))
        assert outcome(optimised, make_arguments(call)) == expected
        answers += expected[0].startswith("[(")
    assert answers < 3 or any(group.runs for group in loop_groups(optimised))
