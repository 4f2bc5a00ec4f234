"""Convolutions, by each of their methods."""

import numpy as np
import pytest

from jitserve.engine.backends import backend_for
from jitserve.engine.backends.llvm.machine.jit import host
from jitserve.engine.backends.llvm.program.heads import Product
from jitserve.engine.ir.dtypes import BFLOAT16, FLOAT16
from tests.engine.backends.llvm.kernels import (
    convolve,
    heads_of,
    kernels_of,
    multiplying_heads_of,
    two_convolutions,
)
from tests.engine.groups import Calls, floats, weights, with_value


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 3, 19, 17), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 3, 27, 25), (32, 3, 3, 3), {"stride": 2}),
        ((1, 130, 5, 6), (70, 130, 3, 3), {"stride": 2}),
        ((1, 24, 9, 11), (36, 8, 3, 3), {"groups": 3, "dilation": 2}),
        ((1, 16, 19, 11), (16, 4, 3, 3), {"groups": 4}),
        ((2, 20, 9, 11), (20, 1, 3, 3), {"groups": 20}),
        ((1, 40, 9, 13), (40, 1, 5, 5), {"groups": 40, "stride": 2}),
        ((1, 9, 4, 5, 6), (17, 9, 3, 2, 3), {}),
        ((2, 16, 50), (1, 16, 7), {}),
        ((2, 17, 9, 12), (3, 17, 5, 3), {"dilation": 2}),
        ((1, 32, 21), (2, 32, 7), {"padding": 3}),
        ((2, 12, 9, 11), (36, 1, 3, 3), {"groups": 12, "stride": 2}),
        ((1, 20, 17, 23), (20, 1, 9, 9), {"groups": 20}),
        ((1, 24, 6, 31), (24, 1, 5, 5), {"groups": 24}),
        ((2, 33, 50), (33, 1, 31), {"groups": 33}),
        ((1, 3, 21, 45), (3, 1, 5, 5), {"groups": 3, "stride": 2}),
        ((1, 6, 9, 40), (4, 3, 3, 1), {"groups": 2, "dilation": 2}),
    ],
)
def test_convolutions(image, filters, options):
    program = Calls(lambda aten, x: convolve(aten, x, weights(*filters), **options), floats(*image))
    program.check()
    program.check([(3, image[1], *(size + 2 for size in image[2:]))])


@pytest.mark.parametrize(
    ("filters", "groups"), [((3, 1, 5, 5), 3), ((2, 3, 1, 7), 1), ((7, 3, 3, 3), 1)]
)
def test_an_image_filter_has_its_vectors_along_the_rows(filters, groups):
    program = Calls(
        lambda aten, x: convolve(aten, x, weights(*filters), groups=groups), floats(1, 3, 12, 70)
    )
    sums = [kernel for kernel in kernels_of(program.check()) if kernel.reduced]
    assert sums and all(kernel.lane_axis not in kernel.reduced for kernel in sums)
    program.check([(2, 3, 9, 11)])


def test_a_convolution_skips_zeros():
    def layer(aten, x):
        return convolve(aten, aten.hardtanh(x, 0.0, 6.0), weights(70, 24, 3, 3), stride=2)

    program = Calls(layer, floats(2, 24, 9, 11) - 0.5)
    assert any(getattr(k.head, "skips_zeros", False) for k in kernels_of(program.check()))
    program.check([(1, 24, 2, 30)])


@pytest.mark.parametrize(
    ("filters", "stride", "phases"),
    [((5, 9, 3, 3), [2, 2], 4), ((5, 8, 7), [3], 3), ((3, 8, 3, 2, 3), [2, 2, 1], 4)],
)
def test_uneven_phases_of_a_transposed_convolution_spread_no_nan(filters, stride, phases):
    def layer(aten, x):
        window = stride, [1], [1], True, [step - 1 for step in stride], 1
        return aten.convolution(x, weights(*filters), floats(filters[1]), *window)

    x = floats(2, filters[0], *[4] * len(stride))
    program = Calls(layer, x)
    fused = program.check([(1, filters[0], *[7] * len(stride))])
    assert multiplying_heads_of(fused) == ["Product"] * phases
    program.check().assert_answers(with_value(x, np.nan, 6))


def test_filters_whose_size_varies():
    def layer(aten, x, filters):
        return aten.conv2d(x, filters)

    program = Calls(layer, floats(2, 9, 12, 12), floats(7, 9, 5, 6))
    program.check([(2, 9, 12, 12), (7, 9, 6, 5)], [(2, 9, 12, 12), (7, 9, 2, 5)])


def test_winograd_on_odd_images():
    program = Calls(two_convolutions, floats(2, 19, 21, 18))
    assert multiplying_heads_of(program.check()) == ["Winograd"] * 2
    program.check([(1, 19, 1, 2)], [(3, 19, 33, 4)])


@pytest.mark.parametrize(("side", "head"), [(14, "Product"), (20, "Winograd")])
def test_bulky_filters_are_not_made_larger_for_a_few_tiles(side, head):
    filters = weights(256, 256, 3, 3)
    program = Calls(
        lambda aten, x: convolve(aten, aten.relu(x), filters), floats(1, 256, side, side)
    )
    assert multiplying_heads_of(program.check()) == [head]


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 8), (11, 24), (21, 13)])
def test_winograd_takes_few_channels(inputs, outputs):
    filters = weights(outputs, inputs, 3, 3, 3)
    program = Calls(lambda aten, x: convolve(aten, x, filters), floats(1, inputs, 3, 11, 8))
    assert multiplying_heads_of(program.check()) == ["Winograd"]


def test_winograd_in_three_dimensions():
    def layer(aten, x):
        window = [2, 1, 1], [1, 1, 0], [2, 1, 1], False, [0], 1
        return aten.convolution(x, weights(20, 17, 2, 3, 3), None, *window)

    program = Calls(layer, floats(2, 17, 5, 7, 10))
    assert "Winograd" in heads_of(program.check())
    program.check([(1, 17, 3, 2, 5)])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_winograd_leaves_what_is_not_finite_to_numpy(value):
    x = floats(1, 19, 12, 12)
    fused = Calls(two_convolutions, x).check()
    for place in (0, 77, -1):
        assert fused.assert_agrees(with_value(x, value, place)) is False
    assert "not finite" in fused.groups[0].last_decline


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.03), ("bfloat16", 0.01)])
def test_a_lower_precision_covers_convolutions_and_keeps_images_apart(precision, error):
    x = floats(2, 19, 9, 8) * np.float32([1, 1000])[:, None, None, None]
    fused = Calls(two_convolutions, x).compile(backend=backend_for("cpu", precision))
    for ours, expected in zip(*fused(x), *fused.expected(x), strict=True):
        assert 1e-4 < np.abs(ours - expected).max() / np.abs(expected).max() < error


@pytest.mark.parametrize(
    ("shape", "dilation"),
    [
        ((2, 23, 19), [2, 2]),
        ((1, 24, 11), [3, 1]),
        ((1, 29, 32), [4, 2]),
        ((1, 3, 15, 16), [1, 2, 2]),
    ],
)
def test_winograd_takes_pixels_that_lie_apart(shape, dilation):
    filters = weights(33, 32, *[3] * len(dilation))

    def layer(aten, x):
        return aten.relu(aten.convolution(x, filters, None, [1], dilation, dilation, False, [0], 1))

    batch, *sizes = shape
    program = Calls(layer, floats(batch, 32, *sizes))
    assert "Winograd" in heads_of(program.check())
    program.check([(3, 32, *(size + 3 for size in sizes))], [(2, 32, *[2] * len(sizes))])


@pytest.mark.parametrize(
    ("taps", "dilation"),
    [
        ((5, 5), 1),
        ((3, 5), 2),
        ((5, 3), 1),
        ((5,), 1),
        ((7,), 3),
        ((9,), 1),
        ((11,), 5),
        ((16,), 1),
    ],
)
def test_winograd_takes_longer_filters_and_signals(taps, dilation):
    filters = weights(33, 32, *taps)

    def layer(aten, x):
        return aten.relu(convolve(aten, x, filters, padding=2, dilation=dilation))

    x = floats(2, 32, *[23 if len(taps) == 2 else 301] * len(taps))
    program = Calls(layer, x)
    fused = program.check()
    assert multiplying_heads_of(fused) == ["Winograd"]
    assert all(fused.assert_agrees(with_value(x, np.inf, place)) is False for place in (0, 77, -1))
    reach = [(count - 1) * dilation + 1 for count in taps]
    program.check(*([(3, 32, *(n + more for n in reach))] for more in (0, 1, 2, 40)))


def test_a_sum_with_the_input_keeps_the_layout_of_the_convolutions():
    def layers(aten, x):
        for seed in range(3):
            x = aten.add(x, convolve(aten, x, weights(16, 16, 3, seed=seed)))
        return x

    assert heads_of(Calls(layers, floats(1, 16, 300)).check()).count("Transposition") == 2


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_winograd_takes_half_precision_that_would_be_widened_anyway(dtype):
    if dtype == FLOAT16 and not host().converts_float16:
        pytest.skip("this CPU has no instructions for float16")
    filters = weights(40, 32, 3, 3).astype(dtype)
    fused = Calls(lambda aten, x: convolve(aten, x, filters), floats(1, 32, 15, 17, dtype=dtype))
    has_dots = dtype == BFLOAT16 and host().has("avx512bf16")
    assert multiplying_heads_of(fused.check()) == ["Product" if has_dots else "Winograd"]


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(2, 2, 12), (3, 2, 10), (5, 2, 8)])
def test_narrow_groups_are_joined_but_share_no_nan(inputs, outputs, groups):
    filters = with_value(weights(outputs * groups, inputs, 3, 3), np.inf)
    x = floats(2, inputs * groups, 9, 11)
    program = Calls(lambda aten, x: convolve(aten, x, filters, padding=0, groups=groups), x)
    fused = program.check()
    (product,) = (k.head for k in kernels_of(fused) if isinstance(k.head, Product))
    assert product.shape[-1] > outputs
    assert fused.assert_agrees(with_value(x, np.nan)) is False
    program.check([(1, inputs * groups, 4, 30)])
