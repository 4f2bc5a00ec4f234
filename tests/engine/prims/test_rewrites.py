from collections import Counter

import numpy as np
import pytest

from jitserve.engine.backends import backend_for
from jitserve.engine.prims.products import matmul
from tests.engine.groups import Calls, Script, floats, with_value

from .rules import assert_lowers

IMAGE = floats(2, 16, 6, 5)
CHANNEL = floats(16, 1, 1)


def terms(function, *inputs):
    """What is left for a backend to compute."""
    (computation,) = Calls(function, *inputs).compile().backend.computations
    return [term for term in computation.terms() if term.operands and not term.is_known]


def counts(function, *inputs):
    return Counter(getattr(x.op, "name", type(x.op).__name__) for x in terms(function, *inputs))


def conv(aten, x, size=3, stride=1, outputs=16, seed=0):
    weight = floats(outputs, 16, size, size, seed=seed) / 8
    return aten.convolution(x, weight, None, [stride], [size // 2], [1], False, [0], 1)


def batch_norm(aten, x, eps=1e-5):
    variance = np.arange(16, dtype=np.float32)
    return aten.batch_norm(
        x, floats(16), floats(16, seed=1), floats(16), variance, False, 0.1, eps, False
    )


def residual_block(aten, x):
    x = aten.relu(batch_norm(aten, conv(aten, aten.constant_pad_nd(x, [0, 1, 2, 0]))))
    return aten.relu(aten.add(conv(aten, x, stride=2), conv(aten, x, size=1, stride=2)))


def test_a_residual_block_is_only_its_convolutions():
    assert_lowers(residual_block, IMAGE)
    assert counts(residual_block, IMAGE) == {"Convolution": 3, "add": 2, "maximum": 2}


@pytest.mark.parametrize(
    "after",
    [
        lambda aten, y: aten.relu(y),
        lambda aten, y: aten.relu6(y),
        lambda aten, y: aten.leaky_relu(y, 0.1),
        lambda aten, y: aten.hardsigmoid(y),
        lambda aten, y: aten.hardswish(y),
        lambda aten, y: aten.silu(y),
        lambda aten, y: aten.add(aten.relu(y), y),
        lambda aten, y: aten.add(y, y),
        lambda aten, y: [y, aten.mul(y, CHANNEL)],
        lambda aten, y: batch_norm(aten, y, eps=0.0),
        lambda aten, y: aten.relu(batch_norm(aten, aten.relu(y))),
        lambda aten, y: aten.mul(y, floats(5)),
        lambda aten, y: aten.mul(y, aten.sigmoid(aten.adaptive_avg_pool2d(y, [1, 1]))),
        lambda aten, y: aten.add(aten.adaptive_avg_pool2d(y, [1, 1]), y),
        lambda aten, y: aten.chunk(aten.cat([y, aten.neg(y), y], 1), 3, 1),
        lambda aten, y: aten.chunk(aten.cat([y, y], 2), 4, 1),
        lambda aten, y: conv(aten, aten.constant_pad_nd(y, [1, 1], 2.0)),
        lambda aten, y: conv(aten, aten.pad(y, [1, 1, 1, 1], "reflect")),
        lambda aten, y: aten.exp(conv(aten, y, outputs=20)),
        lambda aten, y: conv(
            aten, aten.permute(aten.softmax(aten.permute(y, [0, 2, 3, 1]), -1), [0, 3, 1, 2])
        ),
    ],
)
def test_what_follows_a_convolution(after):
    assert_lowers(lambda aten, x: after(aten, conv(aten, x)), IMAGE)


def test_a_nan_passes_through_fused_activations():
    small = IMAGE[:1]  # too few tiles for Winograd, which would decline it
    Calls(residual_block, small).compile().assert_answers(with_value(small, np.nan, 40))


def feed_forward(aten, x):
    hidden = aten.gelu(aten.linear(aten.layer_norm(x, [8]), floats(12, 8), floats(12)))
    return aten.add(aten.linear(hidden, floats(8, 12)), x)


@pytest.mark.parametrize(("dim", "rows"), [(0, 5), (1, 3), (2, 15)])
def test_only_the_selected_rows_are_computed(dim, rows):
    def select(aten, x):
        return aten.select(feed_forward(aten, x), dim, -2)

    x = floats(3, 5, 8)
    assert_lowers(select, x)
    assert {y.numel // y.shape[-1] for y in terms(select, x) if y.op == matmul} == {rows}


@pytest.mark.parametrize(
    "function",
    [
        lambda aten, y: [aten.select(y, 1, 0), aten.select(y, 1, 1)],
        lambda aten, y: [aten.select(aten.relu(y), 1, 0), y],
        lambda aten, y: aten.select(aten.add(y, floats(5, 8)), 1, 2),
        lambda aten, y: aten.select(aten.layer_norm(y, [5, 8]), 1, 2),
        lambda aten, y: aten.select(aten.select(aten.relu(y), 1, 2), 0, 1),
    ],
)
def test_rows_that_are_read_elsewhere_are_kept(function):
    assert_lowers(lambda aten, x: function(aten, feed_forward(aten, x)), floats(3, 5, 8))


@pytest.mark.parametrize("longer", ["torch.cat([x, x[:1]])", "torch.cat([x, x, x])[2::2]"])
def test_rows_of_operands_whose_equal_sizes_are_spelled_differently(longer):
    script = Script(f"({longer} + y)[-1] * 2", x=floats(4, 3), y=floats(5, 3))
    script.check([(4, 7), (5, 7)])


def test_attention_between_projections_stays_whole():
    def attend(aten, x):
        shape = [aten.size(x, 0), aten.size(x, 1), -1, 4]
        projections = [aten.linear(x, floats(8, 6, seed=seed)) for seed in range(3)]
        heads = [aten.transpose(aten.reshape(y, shape), 1, 2) for y in projections]
        return aten.transpose(aten.scaled_dot_product_attention(*heads), 1, 2)

    x = floats(2, 131, 6)
    assert_lowers(attend, x)
    assert counts(attend, x)["Attention"] == 1


def test_int8_is_close_and_keeps_rows_apart():
    weight, bias, x = floats(300, 257), floats(300), floats(5, 257)
    x[1] *= 1e4
    x[2] = 0

    def linear(aten, x):
        return aten.linear(x, weight, bias)

    run = Calls(linear, x).compile(dynamic=True, backend=backend_for(precision="int8"))
    (result,), (wanted,) = run(x), run.expected(x)
    errors = np.linalg.norm(result - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
    assert 1e-3 < errors.max() < 3e-2
    np.testing.assert_array_equal(run(x[:1])[0], result[:1])
    assert run(with_value(x, np.nan)) is None
