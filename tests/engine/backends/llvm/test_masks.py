"""Attention skips the keys that a mask hides, but only where no answer can tell."""

import numpy as np
import pytest

from jitserve.engine.backends.llvm.program.heads import Attend
from jitserve.engine.backends.llvm.program.views import Storage
from tests.engine.backends.llvm.kernels import kernels_of
from tests.engine.groups import Calls, floats, ints, with_value

LOWEST = float(np.finfo(np.float32).min)
LENGTH = 101
FUTURE = np.triu(np.ones((LENGTH, LENGTH), bool), 1)
OPERANDS = [floats(2, 3, LENGTH, 8, seed=seed) for seed in range(3)]


def with_bools(aten, query, key, value, is_hidden):
    return aten.scaled_dot_product_attention(query, key, value, aten.logical_not(is_hidden))


def with_floats(aten, query, key, value, mask):
    scores = aten.matmul(query, aten.transpose(key, 2, 3))
    return aten.matmul(aten.softmax(aten.add(scores, mask), -1), value)


def filled(fill):
    def attention(aten, query, key, value, is_hidden):
        scores = aten.mul(aten.matmul(query, aten.transpose(key, 2, 3)), 0.3)
        return aten.matmul(aten.softmax(aten.masked_fill(scores, is_hidden, fill), -1), value)

    return attention


def stops_early(fused):
    (head,) = (kernel.head for kernel in kernels_of(fused) if isinstance(kernel.head, Attend))
    return head.reads[4].buffer.storage is not Storage.POSITIONS


@pytest.mark.parametrize("attend", [with_bools, filled(-np.inf), filled(LOWEST), filled(-1e9)])
def test_each_query_stops_at_its_last_key(attend):
    fused = Calls(attend, *OPERANDS, FUTURE).compile(dynamic=True)
    assert stops_early(fused)
    blind = with_value(FUTURE, True, slice(LENGTH * 30, LENGTH * 31))
    for is_hidden in (FUTURE, ~FUTURE, blind, FUTURE | (ints(LENGTH, LENGTH) > 0)):
        fused.assert_answers(*OPERANDS, is_hidden)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, -np.inf, LOWEST, -3.0])
def test_one_float_in_a_row_of_the_mask_counts(value):
    mask = np.where(FUTURE, LOWEST, 0).astype(np.float32)
    fused = Calls(with_floats, *OPERANDS, mask).check()
    assert stops_early(fused)
    for place in (0, LENGTH - 1):
        fused.assert_answers(*OPERANDS, with_value(mask, value, place))


@pytest.mark.parametrize(("is_hidden", "stops"), [(FUTURE, True), (FUTURE.T, False)])
def test_a_constant_mask_is_searched_while_compiling(is_hidden, stops):
    fused = Calls(lambda aten, *xs: filled(-np.inf)(aten, *xs, is_hidden), *OPERANDS).check()
    assert stops_early(fused) == stops


@pytest.mark.parametrize("attend", [with_bools, filled(LOWEST)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_operand_that_might_show_through_the_mask_is_declined(attend, value):
    fused = Calls(attend, *OPERANDS, FUTURE).check()
    for place, operand in enumerate(OPERANDS):
        operands = [*OPERANDS[:place], with_value(operand, value), *OPERANDS[place + 1 :]]
        assert fused.assert_agrees(*operands, FUTURE) is False


@pytest.mark.parametrize(("fill", "size"), [(-1e9, 1e5), (LOWEST, 1e19)])
def test_scores_that_come_near_their_fill_are_declined(fill, size):
    query, key, value = OPERANDS
    fused = Calls(filled(fill), *OPERANDS, FUTURE).check()
    fused.assert_answers(query * 30, key * 30, value, FUTURE)
    assert fused.assert_agrees(np.abs(query) * size, np.abs(key) * -size, value, FUTURE) is False
