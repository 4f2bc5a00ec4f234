"""Optimised plans must equal unoptimised ones: in results, in writes and in what is shared."""

import itertools
import random

import numpy as np
import pytest

from jitserve.engine import compile_source, set_optimize
from jitserve.engine.errors import ExecutionError
from jitserve.engine.passes import pipeline
from jitserve.engine.passes.footprint import parts_of
from jitserve.engine.passes.inline import inline_calls
from tests.engine.groups import Eager
from tests.engine.passes.programs import ProgramWriter
from tests.oracle import assert_same

SIZES = [3, 3, 3, 3, 4, 2, 5, 1, 3]
OVERLAPS = [
    lambda first, second: (first[1:], second[1:]),
    lambda first, second: (first[1:], second[1:].T),
    lambda first, second: (first[1:],) * 2,
    lambda first, second: (first[1:], first[1:].T),
    lambda first, second: (first[1:], first[:-1]),
]


def make_arguments(seed, size, is_usual):
    """The first calls are alike, so that the later ones meet a specialised plan."""
    choose = random.Random(seed).choice
    buffers = np.random.default_rng(seed).uniform(-1, 1, (2, size + 1, size)).astype(np.float32)
    if is_usual:
        return [*OVERLAPS[0](*buffers), 2, True]
    return [*choose(OVERLAPS)(*buffers), choose([0, 1, 2, 3]), choose([False, True])]


def outcome(function, arguments):
    """All that a caller can observe."""
    try:
        result = function(*arguments)
    except ExecutionError as error:
        return error.reason, arguments
    return result, arguments, sharing(list(flattened([result, arguments])))


def flattened(value):
    if isinstance(value, dict):
        return flattened(list(value.values()))
    if isinstance(value, list | tuple):
        return itertools.chain.from_iterable(map(flattened, value))
    return parts_of(value)


def sharing(tensors):
    return [np.shares_memory(*pair) for pair in itertools.combinations(tensors, 2)]


def scribble_on(result):
    """A later call must not depend on what the caller does with an earlier result."""
    for part in list(parts_of(result)):
        if isinstance(part, np.ndarray):
            part.fill(np.nan)
        else:
            part.clear()


def unoptimised(method):
    def run(*arguments):
        previous = set_optimize(False)
        try:
            return method(*arguments)
        finally:
            set_optimize(previous)

    return run


@pytest.mark.parametrize("seed", range(16))
def test_optimised_plans_equal_unoptimised_ones(seed):
    source = ProgramWriter(seed).program()
    print(source)
    module = compile_source(source)
    module._program.toolchain.backend = Eager()
    optimised, plain = module.main, unoptimised(compile_source(source).main)
    for call, size in enumerate(SIZES):
        ours, expected = (
            outcome(method, make_arguments(seed * 100 + call, size, is_usual=call < 3))
            for method in (optimised, plain)
        )
        assert_same(ours, expected)
        scribble_on(ours[0])
    assert optimised.get_executor().report().fusion_groups or isinstance(ours[0], str)


@pytest.mark.parametrize("seed", range(24, 36))
def test_every_pass_leaves_a_well_formed_graph_and_reports_its_changes(seed):
    graph = compile_source(ProgramWriter(seed).program()).main.graph.copy()
    for run_pass in (inline_calls, *pipeline.SIMPLIFICATION * 2):
        before = str(graph)
        assert run_pass(graph) == (str(graph) != before), run_pass.__name__
        graph.check()
    pipeline.optimize(graph)
    assert not pipeline.optimize(graph)
