import numpy as np
import pytest

from jitserve.engine import JitError
from tests.engine.groups import Calls, floats, ints

from .rules import assert_lowers


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("reshape", ([-1, 5],)),
        ("reshape", ([6, 1, 10],)),
        ("flatten", (1, -1)),
        ("unflatten", (1, [2, -1])),
        ("unsqueeze", (-1,)),
        ("squeeze", ()),
        ("squeeze", (1,)),
        ("permute", ([3, 0, -2, 1],)),
        ("transpose", (1, -1)),
        ("expand", ([2, -1, 4, 7, 5],)),
        ("repeat", ([2, 1, 3, 2, 1],)),
        ("repeat_interleave", (2, 1)),
        ("slice", (1, 1, None, 2)),
        ("slice", (-1, -3, 99, 1)),
        ("slice", (0, -(2**63), 2**63 - 1, 2**20)),
        ("narrow", (1, 1, 2)),
        ("select", (3, -2)),
        ("flip", ([0, -1],)),
        ("roll", ([-1, 5], [1, 3])),
        ("split", (3, 1)),
        ("split_with_sizes", ([1, 4], -1)),
        ("chunk", (3, -1)),
        ("unbind", (0,)),
        ("pixel_shuffle", (2,)),
        ("triu", (1,)),
        ("tril", (-1,)),
        ("constant_pad_nd", ([1, 2, 0, 1], -np.inf)),
        ("pad", ([2, 1, 0, 0], "reflect")),
        ("pad", ([2, 7, 1, 0], "replicate")),
        ("pad", ([2, 1, 1, 0], "circular")),
        ("diagonal", (1, 1, 3)),
        ("clone", ()),
        ("zeros_like", ()),
        ("full_like", (2.5,)),
        ("new_ones", ([2, 3],)),
    ],
)
def test_rearrangements(name, options):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, *options), floats(3, 4, 1, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda aten, x, y: aten.cat([x, y, x], -1),
        lambda aten, x, y: aten.cat([floats(0), x], -2),
        lambda aten, x, y: aten.stack([x, floats(3, 4)], 1),
        lambda aten, x, y: aten.reshape(x, [aten.size(y, 1), -1, aten.size(y, 0)]),
        lambda aten, x, y: aten.slice(x, 1, aten.sub(aten.size(y, 1), 3), aten.size(x, 1), 1),
        lambda aten, x, y: aten.arange(aten.numel(x)),
        lambda aten, x, y: aten.arange(aten.size(x, 1), -3, -2, dtype=6),
        lambda aten, x, y: aten.full([aten.mul(aten.size(x, 0), 2)], aten.size(y, 1)),
        lambda aten, x, y: [x, aten.size(y, 1), x, aten.t(y), aten.zeros([])],
    ],
)
def test_sizes_are_computed_in_the_group(function):
    assert_lowers(function, floats(3, 4), ints(3, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda aten, x, i: aten.embedding(floats(5, 70), i),
        lambda aten, x, i: aten.index_select(x, 1, aten.select(i, 0, 0)),
        lambda aten, x, i: aten.gather(aten.select(x, 0, 0), 1, aten.unsqueeze(i, 0)),
        lambda aten, x, i: aten.index(x, [None, i]),
        lambda aten, x, i: aten.index_fill(x, 2, aten.select(i, 0, 0), 1.5),
        lambda aten, x, i: aten.index_put(x, [None, i], aten.sum(x), True),
        lambda aten, x, i: aten.index_add(
            x, 0, aten.flatten(i), aten.repeat(aten.narrow(x, 0, 0, 3), [2, 1, 1, 1])
        ),
        lambda aten, x, i: aten.scatter_add(aten.sum(x, [2, 3]), 0, i, aten.mean(x, [2, 3])),
        lambda aten, x, i: aten.scatter_reduce(
            aten.sum(x, [2, 3]), 1, i, aten.mean(x, [2, 3]), "amax", include_self=False
        ),
        lambda aten, x, i: aten.one_hot(i, 7),
        lambda aten, x, i: aten.embedding_bag(floats(5, 70), aten.flatten(i), np.array([0, 2, 2]))[
            0
        ],
        lambda aten, x, i: aten.index(x, [i, aten.select(i, 0, 1)]),
        lambda aten, x, i: aten.index(x, [None, i, i]),
        lambda aten, x, i: aten.index(x, [None, i, None, i]),
    ],
)
def test_lookups(function):
    assert_lowers(function, floats(5, 6, 7, 8), ints(2, 3))


def test_a_negative_index_wraps_in_a_subscript_and_declines_in_an_embedding():
    x, ids = floats(5, 3), np.array([-1, -5])

    def subscript(aten, x, ids):
        return aten.index(x, [ids])

    Calls(subscript, x, ids).check()
    run = Calls(lambda aten, x, ids: aten.embedding(x, ids), x, ids + 5).compile()
    with pytest.raises(JitError):
        run(x, ids)
    assert run.groups[0].last_decline == "an index is out of range"
