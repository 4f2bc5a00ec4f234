import numpy as np
import pytest

from tests.engine.groups import LARGE, Calls, floats, ints, with_value

from .rules import assert_lowers


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sum", ()),
        ("sum", ([0, -1], True)),
        ("mean", ()),
        ("mean", ([1],)),
        ("var", ([2], False, True)),
        ("std", ()),
        ("cumsum", (1,)),
        ("amax", ([0, 2],)),
        ("amin", ([1], True)),
        ("max", ()),
        ("max", (1,)),
        ("min", (-1, True)),
        ("argmax", ()),
        ("argmin", (1, True)),
        ("linalg_vector_norm", (2, [1], True)),
        ("norm", (1, [2], False)),
        ("norm", (3, [2], False)),
        ("var_mean", ([1], False)),
        ("std_mean", ()),
        ("aminmax", ()),
        ("count_nonzero", ([0],)),
        ("prod", (1,)),
        ("cumprod", (1,)),
        ("topk", (3,)),
        ("topk", (2, 1, False)),
        ("topk", (11,)),
        ("sort", (1, True)),
        ("argsort", ()),
        ("any", (1,)),
        ("all", ()),
    ],
)
def test_float_reductions(name, options):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, *options), floats(3, 5, 19))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sum", ()),
        ("sum", ([0], True)),
        ("cumsum", (1,)),
        ("max", (1,)),
        ("argmin", (0,)),
        ("topk", (4,)),
        ("sort", (1, True)),
    ],
)
def test_integer_reductions(name, options):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, *options), ints(3, 19))


def test_integer_sums_are_exact_and_wrap():
    def total(aten, x):
        return aten.sum(x)

    for values in (LARGE, [2**53 + 1, 2], [2**62] * 3):
        x = np.array(values)
        Calls(total, x).check()


def test_long_sums_do_not_drift():
    def sums(aten, x):
        return aten.sum(x, [0]), aten.mean(x, [0]), aten.cumsum(x, 0)

    run = Calls(sums, floats(4, 3)).compile(dynamic=True)
    run.assert_answers(np.full((300_000, 3), 0.1, np.float32))


def test_a_maximum_answers_for_infinities_and_nan():
    def largest(aten, x):
        return aten.max(x, 1)

    x = floats(2, 9)
    run = Calls(largest, x).compile()
    run.assert_answers(np.full_like(x, -np.inf))
    run.assert_answers(with_value(with_value(x, np.inf), -np.inf, 0))
    run.assert_answers(with_value(x, np.nan))
