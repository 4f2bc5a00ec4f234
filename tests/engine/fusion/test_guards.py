"""No specialised code answers a call that it was not made for."""

import math
import random

import numpy as np
import pytest

from jitserve.engine.fusion.guards import same_value
from tests.engine.groups import floats

from .subject import Subject

NUMBERS = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1 + 2**-52, 5e-324]
USES = [
    "torch.constant_pad_nd(x, [1, 1], f)",
    "torch.nan_to_num(x / 0 * 0, f)",
    "torch.layer_norm(x * 0 + 1, [3], None, None, f) + x * f",
    "x * f if f == f else x",
    "x.abs() if f > 0 else x * f",
    "torch.full([3], f) if 1 / torch.tensor(f) < 0 else x",
    "x * fs[0] * fs[1]",
    "x * fs[0] if maybe is None else x * maybe",
]


@pytest.mark.parametrize("seed", range(len(USES)))
def test_a_float_that_was_profiled_never_stands_for_another(seed):
    rng, x = random.Random(seed), floats(3)
    subject = Subject(f"""
def forward(x: Tensor, f: float, fs: List[float], maybe: Optional[float]):
    return ({USES[seed]}).neg().reciprocal()
""")
    for f in [NUMBERS[seed], *rng.sample(NUMBERS, len(NUMBERS))]:
        arguments = x, f, [rng.choice(NUMBERS), f], rng.choice([None, f])
        result, expected = subject(*arguments), subject.reference.call(None, *arguments)
        is_number = ~np.isnan(expected)
        assert (np.signbit(result) == np.signbit(expected))[is_number].all()
    assert subject.report.guard_hits


def test_a_value_is_the_same_only_as_itself():
    plain = [*NUMBERS, 0, 1, False, True, None, "", "1"]
    values = [*plain, [], *([item] for item in plain), [0.0, 0.0]]
    for first, value in enumerate(values):
        assert [same_value(other, value) for other in values].count(True) == 1
        assert same_value(values[first], value)


def test_true_may_be_any_byte_but_zero():
    subject = Subject("""
def forward(x: Tensor, mask: Tensor):
    picked = mask[torch.arange(2)].float(), torch.cat([mask, mask]).cumsum(0)
    return x * ~mask, mask.sum(), mask == (x > 0), mask ^ (x > 0), picked
""")
    subject(floats(40), (np.arange(40, dtype=np.uint8) % 4 * 85).view(np.bool_))
    subject.assert_one_group_answered()


def layouts(batch):
    x = floats(batch, 6, 5, 10)
    yield from (x, x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), np.asfortranarray(x))
    yield from (x[..., ::2], np.asfortranarray(x)[..., ::2])


@pytest.mark.parametrize("body", ["x.exp() + 1", "x.transpose(0, 1).exp()", "x.softmax(1) * 2"])
@pytest.mark.parametrize("first", [0, 3])
def test_results_lie_as_the_kernels_lay_them_out(body, first):
    subject = Subject(f"def forward(x: Tensor):\n    return {body}")
    calls = [[*layouts(batch)][first] for batch in (7, 1, 2)] + [*layouts(2)]
    for x in calls:
        ours, theirs = subject(x), subject.reference.call(None, x)
        assert [s for s, n in zip(ours.strides, ours.shape, strict=True) if n > 1] == [
            s for s, n in zip(theirs.strides, theirs.shape, strict=True) if n > 1
        ]
    assert subject.report.guard_hits > len(calls)
