"""Runs script code beside torch, and checks that compiled loops gave the answers."""

import copy
import textwrap

import pytest
import torch

from jitserve.engine import compile_source
from jitserve.engine.errors import JitError
from tests.oracle import assert_same, to_numpy


def compiled(source, *arguments):
    """The function `main`, after the calls that compile it."""
    main = compile_source(textwrap.dedent(source)).main
    for _ in range(2):
        main(*to_numpy(copy.deepcopy(arguments)))
    return main


def loop_groups(method):
    groups = method.get_executor().report().fusion_groups
    return [group for group in groups if "prim::Loop" in group.operators]


def assert_no_loop_is_left(method):
    executor = method.get_executor()
    assert not executor.current_graph().find_all("prim::Loop"), executor.report().unfused


def assert_compiled_follows_torch(source, *calls):
    """In results, writes and errors. A group may decline only a call that raises."""
    ours, theirs = compiled(source, *calls[0]), torch.jit.CompilationUnit(textwrap.dedent(source))
    assert_no_loop_is_left(ours)
    for call in calls:
        our_arguments, their_arguments = to_numpy(copy.deepcopy(call)), copy.deepcopy(call)
        before = sum(group.runs for group in loop_groups(ours))
        try:
            with torch.jit.optimized_execution(False):
                expected = theirs.main(*their_arguments)
        except (RuntimeError, IndexError, torch.jit.Error):
            with pytest.raises(JitError):
                ours(*our_arguments)
            continue
        declines = sum(group.declines for group in loop_groups(ours))
        assert_same(ours(*our_arguments), expected)
        for mine, other in zip(our_arguments, their_arguments, strict=True):
            if isinstance(other, torch.Tensor):
                assert_same(mine, other)
        groups = loop_groups(ours)
        assert sum(group.declines for group in groups) == declines, groups
        assert sum(group.runs for group in groups) > before
    return ours
