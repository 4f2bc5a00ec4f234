import numpy as np
import pytest

from jitserve.engine.ir.dtypes import BFLOAT16, FLOAT16
from tests.engine.groups import Calls, floats, ints, with_value

from .rules import assert_lowers


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("linear", [(2, 3, 7), (5, 7), (5,)], {}),
        ("linear", [(7,), (5, 7)], {}),
        ("matmul", [(2, 1, 3, 7), (4, 7, 5)], {}),
        ("matmul", [(2, 3, 7), (7, 5)], {}),
        ("matmul", [(7,), (2, 7, 5)], {}),
        ("matmul", [(2, 3, 7), (7,)], {}),
        ("bmm", [(2, 3, 7), (2, 7, 5)], {}),
        ("addmm", [(5,), (3, 7), (7, 5)], {}),
        ("addmm", [(3, 1), (3, 7), (7, 5)], {}),
        ("addmm", [(3, 5), (3, 7), (7, 5)], {"beta": 0, "alpha": 2}),
        ("cdist", [(2, 3, 7), (5, 7)], {}),
        ("cdist", [(3, 7), (2, 26, 7)], {}),
        ("cdist", [(3, 7), (5, 7)], {"p": 1.0}),
        ("baddbmm", [(1, 5), (2, 3, 7), (2, 7, 5)], {"beta": 0.5}),
    ],
)
def test_products(name, shapes, options):
    *inputs, last = arrays = [floats(*shape) for shape in shapes]
    assert_lowers(lambda aten, *xs: getattr(aten, name)(*xs, **options), *arrays)
    assert_lowers(lambda aten, *xs: getattr(aten, name)(*xs, last, **options), *inputs)


@pytest.mark.parametrize(
    ("image", "weight", "stride", "padding", "dilation", "groups"),
    [
        ((2, 3, 11), (5, 3, 4), [2], [3], [2], 1),
        ((2, 3, 9, 7), (20, 3, 3, 3), [2, 1], [1, 2], [1, 1], 1),
        ((1, 20, 9, 7), (5, 20, 3, 2), [1, 1], [1, 0], [2, 1], 1),
        ((1, 17, 5, 7), (16, 17, 1, 1), [1, 1], [0, 0], [1, 1], 1),
        ((2, 32, 5, 7), (48, 32, 1, 1), [2, 2], [0, 0], [1, 1], 1),
        ((2, 20, 9, 7), (20, 1, 3, 3), [1, 1], [1, 1], [1, 1], 20),
        ((1, 32, 5, 7), (64, 16, 3, 3), [1, 1], [1, 1], [1, 1], 2),
        ((1, 6, 5, 7), (4, 3, 3, 3), [1, 1], [4, 4], [1, 1], 2),
        ((1, 2, 5, 4, 6), (3, 2, 3, 3, 3), [1, 2, 1], [1, 1, 1], [1, 1, 1], 1),
    ],
)
def test_convolutions(image, weight, stride, padding, dilation, groups):
    options = (floats(weight[0]), stride, padding, dilation, False, [0] * len(stride), groups)
    assert_lowers(lambda aten, x: aten.convolution(x, floats(*weight), *options), floats(*image))


def test_a_transposed_convolution_with_weights_that_vary():
    options = ([2, 3], [1, 0], [1, 2], True, [1, 2], 2)
    inputs = floats(2, 4, 5, 3), floats(4, 3, 3, 2), floats(6)
    assert_lowers(lambda aten, x, w, b: aten.convolution(x, w, b, *options), *inputs)


POOLS = [
    ("max_pool2d", ([3, 3], [2, 2], [1, 1])),
    ("max_pool2d", ([2, 2], [2, 2], [1, 1], [1, 1], True)),
    ("max_pool2d", ([2, 3], [3, 1], [0, 0], [2, 1], True)),
    ("avg_pool2d", ([3, 2], [2, 2], [1, 1])),
    ("avg_pool2d", ([3, 3], [2, 2], [1, 1], True, False)),
    ("avg_pool2d", ([2, 2], [2, 2], [0, 0], True)),
    ("adaptive_avg_pool2d", ([1, 1],)),
    ("adaptive_avg_pool2d", ([3, 2],)),
    ("adaptive_avg_pool2d", ([4, 11],)),
    ("mean", ([2, 3],)),
    ("upsample_nearest2d", (None, [2.0, 2.0])),
    ("upsample_nearest2d", ([13, 5],)),
    ("upsample_nearest2d", (None, [1.7, 0.6])),
    ("upsample_bilinear2d", (None, False, [2.0, 1.3])),
    ("upsample_bilinear2d", ([13, 1], True)),
    ("_upsample_nearest_exact2d", ([13, 5],)),
]


@pytest.mark.parametrize(("name", "options"), POOLS)
def test_pooling_and_resizing(name, options):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, *options), floats(2, 3, 9, 8))


@pytest.mark.parametrize(("name", "options"), POOLS)
def test_pooling_and_resizing_after_a_convolution(name, options):
    def function(aten, x):
        x = aten.convolution(x, floats(16, 3, 1, 1), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1)
        return getattr(aten, name)(x, *options)

    assert_lowers(function, floats(2, 3, 9, 8))


@pytest.mark.parametrize("name", ["max_pool2d_with_indices", "adaptive_max_pool2d"])
@pytest.mark.parametrize("sizes", [[3, 2], [4, 3]])
def test_pooling_whose_indices_are_not_used(name, sizes):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, sizes)[0], floats(2, 3, 9, 8))


@pytest.mark.parametrize("options", [(0, 0, False), (0, 2, True), (1, 1, True), (2, 2, False)])
def test_grid_sample(options):
    inputs = floats(2, 3, 9, 8), floats(2, 5, 7, 2)
    assert_lowers(lambda aten, *xs: aten.grid_sampler(*xs, *options), *inputs)


@pytest.mark.parametrize("equation", ["bij,bjk->bik", "bij,bjk->kb", "bij,bjk->bijk"])
def test_einsum(equation):
    assert_lowers(
        lambda aten, *xs: aten.einsum(equation, list(xs)), floats(2, 5, 7), floats(2, 7, 6)
    )


def test_max_pooling_answers_for_padding_of_minus_infinity():
    def pool(aten, x):
        return aten.max_pool2d(aten.constant_pad_nd(x, [0, 1, 0, 1], -np.inf), [3], [2])

    x = floats(1, 2, 6, 6)
    run = Calls(pool, x).compile()
    run.assert_answers(x)
    run.assert_answers(np.full_like(x, -np.inf))


def test_the_average_of_a_large_image_does_not_drift():
    def average(aten, x):
        return aten.adaptive_avg_pool2d(x, [1, 1])

    run = Calls(average, floats(1, 2, 3, 3)).compile(dynamic=True)
    run.assert_answers(np.full((1, 2, 1000, 1000), 0.1, np.float32))


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d", "max_pool2d"])
def test_pooling_with_one_number_for_every_axis(name):
    assert_lowers(lambda aten, x: getattr(aten, name)(x, [3], [2]), floats(2, 7, 9))


SCALE, SHIFT, VARIANCE = floats(6), floats(6, seed=1), np.abs(floats(6, seed=2))


@pytest.mark.parametrize(
    "function",
    [
        lambda aten, x, w: aten.layer_norm(x, [6], w, SHIFT),
        lambda aten, x, w: aten.layer_norm(x, [6, 6]),
        lambda aten, x, w: aten.native_layer_norm(x, [6], w, None, 1e-5)[0],
        lambda aten, x, w: aten.native_group_norm(x, w, None, 3, 6, 6, 2, 1e-5)[0],
        lambda aten, x, w: aten.rms_norm(x, [6], w),
        lambda aten, x, w: aten.group_norm(x, 2, w, SHIFT),
        lambda aten, x, w: aten.instance_norm(x, None, None, None, None, True, 0.1, 1e-5, False),
        lambda aten, x, w: aten.batch_norm(
            x, SCALE, None, SHIFT, VARIANCE, False, 0.1, 1e-5, False
        ),
        lambda aten, x, w: aten.batch_norm(x, w, w, SHIFT, VARIANCE, False, 0.1, 1e-5, False),
    ],
)
def test_normalisation(function):
    assert_lowers(function, floats(3, 6, 6), SCALE)


@pytest.mark.parametrize("length", [384, 400_000])
def test_normalisation_far_from_zero(length):
    def normalize(aten, x):
        return aten.group_norm(x, 1)

    x = floats(1, 2, length) + 100
    Calls(normalize, x).check()


def attend(aten, *arguments, **options):
    return aten.scaled_dot_product_attention(*arguments, **options)


QUERY, KEY, VALUE = floats(2, 4, 3, 8), floats(2, 4, 5, 8), floats(2, 4, 5, 6)
ALLOWED = ints(2, 1, 3, 5, high=3) > 0


@pytest.mark.parametrize("options", [{}, {"scale": 0.3}, {"scale": 0.0}])
def test_attention(options):
    assert_lowers(lambda aten, *xs: attend(aten, *xs, **options), QUERY, KEY, VALUE)


def test_causal_attention():
    """Whether a later value's NaN reaches a row depends, in torch, on the size of its blocks."""
    assert_lowers(lambda aten, *xs: attend(aten, *xs, VALUE, is_causal=True), QUERY, KEY)


def test_attention_with_grouped_heads():
    assert_lowers(
        lambda aten, *xs: attend(aten, *xs, enable_gqa=True), QUERY, KEY[:, :2], VALUE[:, :2]
    )


@pytest.mark.parametrize("allowed", [ALLOWED, np.tri(3, 5, -1, bool), np.zeros(5, bool)[None]])
@pytest.mark.parametrize("is_additive", [False, True])
def test_masks_and_fully_masked_rows(allowed, is_additive):
    mask = np.where(allowed, floats(5), -np.inf) if is_additive else allowed
    assert_lowers(attend, QUERY, KEY, VALUE, mask)
    assert_lowers(lambda aten, *xs: attend(aten, *xs, mask), QUERY, KEY, VALUE)


def test_softmax_of_a_fully_masked_row_is_nan():
    def softmax(aten, x):
        return aten.softmax(x, -1)

    x = np.array([[-np.inf] * 3, [-3e38] * 3, [0, -60, -np.inf]], np.float32)
    run = Calls(softmax, x).compile()
    np.testing.assert_allclose(run(x), run.expected(x), rtol=1e-5)


@pytest.mark.parametrize(("name", "gates"), [("lstm", 4), ("gru", 3), ("rnn_tanh", 1)])
@pytest.mark.parametrize(("layers", "directions", "has_biases"), [(1, 1, False), (2, 2, True)])
def test_recurrent_layers(name, gates, layers, directions, has_biases):
    hidden, parameters = 6, []
    for cell in range(layers * directions):
        width = 7 if cell < directions else hidden * directions
        shapes = [(gates * hidden, width), (gates * hidden, hidden)]
        shapes += [(gates * hidden,)] * (2 * has_biases)
        parameters += [floats(*s, seed=4 * cell + i) / 2 for i, s in enumerate(shapes)]

    def function(aten, x, h, c):
        options = (has_biases, layers, 0.0, False, directions == 2, has_biases)
        return getattr(aten, name)(x, [h, c] if name == "lstm" else h, parameters, *options)

    x = floats(3, 5, 7) if has_biases else floats(5, 3, 7)
    h, c = floats(2, layers * directions, 3, hidden)
    assert_lowers(function, x, h, c)
    Calls(function, x, h, c).compile().assert_answers(with_value(x, np.nan), h, c)

    def packed(aten, rows, batch_sizes, h, c):
        state, options = [h, c] if name == "lstm" else h, (layers, 0.0, False, directions == 2)
        return getattr(aten, name)(rows, batch_sizes, state, parameters, has_biases, *options)

    rows, sizes = floats(9, 7), np.array([3, 3, 2, 1])
    fused = Calls(packed, rows, sizes, h, c).compile(dynamic=True)
    fused.assert_answers(with_value(rows, np.nan, 0), sizes, h, c)
    fused.assert_answers(floats(8, 7), np.array([3, 2, 1, 1, 1]), h, c)
    for misfit in ([3, 2, 3, 1], [3, 3, 3, 0], [3, 3, 2, 2], [2, 2, 2, 2], [3, 2, 1, 1]):
        assert not fused.assert_agrees(rows, np.array(misfit), h, c)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_recurrent_layers_in_half_precision(dtype):
    shapes = [(24, 7), (24, 6), (24,), (24,)]
    parameters = [(floats(*shape, seed=i) / 2).astype(dtype) for i, shape in enumerate(shapes)]

    def function(aten, x, h, c):
        return aten.lstm(x, [h, c], parameters, True, 1, 0.0, False, False, False)

    inputs = [x.astype(dtype) for x in (floats(40, 3, 7), *floats(2, 1, 3, 6))]
    Calls(function, *inputs).compile().assert_answers(*inputs)
