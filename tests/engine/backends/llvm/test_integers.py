"""Quantized layers give the very integers that their NumPy kernels give."""

import numpy as np
import pytest

from jitserve.engine.backends.llvm.machine.arithmetic import arithmetic_for
from jitserve.engine.backends.llvm.machine.jit import Processor, host
from jitserve.engine.backends.llvm.translation import winograd
from jitserve.engine.ir import Graph
from jitserve.engine.ir.dtypes import INT8
from jitserve.engine.ir.types import TENSOR
from jitserve.engine.ops.quantized.packed import CONV_2D, ConvLayer, pack, pack_linear
from jitserve.engine.ops.quantized.tensor import make_quantized
from jitserve.engine.prims.composites import Quantize
from tests.engine.backends.llvm.kernels import heads_of, kernels_of
from tests.engine.groups import Fused, Script, floats, ints, with_value

QINT8, QUINT8 = 12, 13


def steps(*shape):
    """They reach both ends of int8, where sums of pairs overflow 16 bits."""
    scales = np.linspace(0.001, 0.002, shape[0])
    return make_quantized(ints(*shape, low=-128, high=128).astype(np.int8), scales, scales * 0, 0)


def compiled(build, x, dynamic=False):
    graph = Graph()
    graph.register_output(build(graph.insert, graph.add_input("", TENSOR)).output())
    fused = Fused(graph, [x], dynamic)
    assert not fused.refusals
    return fused


def assert_same_integers(build, x, *others):
    fused = compiled(build, x, dynamic=bool(others))
    for each in (x, *others):
        (ours,), (expected,) = fused(each), fused.expected(each)
        assert len(np.unique(expected)) > 10
        np.testing.assert_array_equal(ours, expected)
    return fused


def quantized(call, x, zero_point=131):
    return call("aten::quantize_per_tensor", x, 0.01, zero_point, QUINT8).output()


@pytest.mark.parametrize("zero_point", [0, 131])
@pytest.mark.parametrize(
    ("channels", "shape", "stride", "groups"),
    [
        (3, (20, 3, 7, 7), 2, 1),
        (3, (6, 3, 3, 3), 1, 1),
        (18, (70, 18, 3, 3), 1, 1),
        (18, (18, 1, 3, 3), 1, 18),
        (24, (24, 4, 3, 3), 1, 6),
    ],
)
def test_static_convolutions(channels, shape, stride, groups, zero_point):
    geometry = [stride] * 2, [1, 2], [1, 1], False, [0, 0], groups
    layer = pack(CONV_2D, ConvLayer(steps(*shape), floats(shape[0]), *geometry))

    def build(call, x):
        y = quantized(call, x, zero_point)
        y = call("quantized::conv2d_relu", y, layer, 0.03, 7).output()
        y = call("quantized::add", y, y, 0.05, 3).output()
        return call("aten::int_repr", call("aten::max_pool2d", y, [2, 2]).output())

    assert_same_integers(build, floats(2, channels, 11, 12), floats(3, channels, 14, 9))


@pytest.mark.parametrize(("taps", "sums"), [(514, np.float32), (517, np.int32)])
def test_a_depthwise_layer_sums_in_floats_while_they_are_exact(taps, sums):
    scales = np.linspace(5e-6, 1e-5, 16)
    filters = make_quantized(np.full((16, 1, 1, taps), -128, np.int8), scales, scales * 0, 0)
    layer = pack(CONV_2D, ConvLayer(filters, None, [1, 1], [0, 0], [1, 1], False, [0, 0], 16))

    def build(call, x):
        y = call("quantized::conv2d", quantized(call, x, 0), layer, 0.01, 255).output()
        return call("aten::int_repr", y)

    fused = assert_same_integers(build, np.full((1, 16, 1, 520), 3, np.float32))
    (summing,) = (kernel for kernel in kernels_of(fused) if kernel.reduced)
    assert summing.stages[0].reductions[0].target.dtype == sums


@pytest.mark.parametrize(("code", "zero_point"), [(QUINT8, 0), (QUINT8, 131), (QINT8, -7)])
@pytest.mark.parametrize(
    ("name", "limits"),
    [("relu", []), ("relu6", []), ("hardtanh", [-0.375, 1.125]), ("clamp", [2.0, 1e9])],
)
def test_steps_that_are_read_again_never_become_integers(code, zero_point, name, limits):
    """Every sum is a whole or a half step, so half of them are ties."""

    def build(call, x):
        y = call("aten::quantize_per_tensor", x, 0.0625, zero_point, code).output()
        y = call("quantized::add", y, y, 0.25, zero_point).output()
        return call("aten::dequantize", call(f"aten::{name}", y, *limits).output())

    x = np.arange(-300, 300, dtype=np.float32) / 16
    fused = compiled(build, x)
    (ours,), (expected,) = fused(x), fused.expected(x)
    assert ours.tobytes() == expected.tobytes()  # the signs of zeros too
    assert not any(isinstance(x.op, Quantize) for x in fused.backend.computations[0].terms())


def test_a_clamp_may_take_its_limit_from_the_call():
    body = "torch.dequantize(torch.clamp(torch.quantize_per_tensor(x, 0.05, 64, 13), low, None))"
    Script(body, x=floats(9, 11), low=0.3).check()


@pytest.mark.parametrize("name", ["conv2d", "conv2d_relu"])
@pytest.mark.parametrize("reader", ["dequantize", "int_repr"])
def test_a_bias_of_nan_gives_the_lowest_level(name, reader):
    geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    layer = pack(CONV_2D, ConvLayer(steps(9, 4, 3, 3), with_value(floats(9), np.nan), *geometry))

    def build(call, x):
        y = call(f"quantized::{name}", quantized(call, x), layer, 0.03, 100).output()
        return call(f"aten::{reader}", y)

    assert_same_integers(build, floats(1, 4, 9, 9))


def convolution_by(filters, scale, dilation=1):
    geometry = [1, 1], [dilation] * 2, [dilation] * 2, False, [0, 0], 1
    layer = pack(CONV_2D, ConvLayer(filters, floats(len(filters)), *geometry))

    def build(call, x):
        y = call("quantized::conv2d", quantized(call, x), layer, scale, 128).output()
        return call("aten::int_repr", y)

    return build


needs_winograd = pytest.mark.skipif(host().is_intel_with_vnni, reason="it runs for the lesser CPUs")


@pytest.mark.parametrize(("name", "head"), [("icelake-server", "Product"), ("znver4", "Winograd")])
def test_the_maker_of_a_cpu_with_vnni_decides_on_winograd(monkeypatch, name, head):
    monkeypatch.setattr(winograd, "host", lambda: Processor(name, "+avx512f,+avx512vnni"))
    build = convolution_by(steps(64, 64, 3, 3), 0.1)
    assert head in heads_of(assert_same_integers(build, floats(1, 64, 16, 16)))


@needs_winograd
@pytest.mark.parametrize("dilation", [1, 2])
def test_winograd_is_exact_for_the_widest_swings(dilation):
    images = np.sign(floats(2, 34, 15, 16)) * 2, floats(3, 34, 5, 9)
    fused = assert_same_integers(convolution_by(steps(70, 34, 3, 3), 0.1, dilation), *images)
    assert "Winograd" in heads_of(fused)


@needs_winograd
@pytest.mark.parametrize(("channels", "head"), [(114, "Winograd"), (116, "Product")])
def test_winograd_takes_only_sums_that_fit_its_bits(channels, head):
    ends = np.resize(np.int8([-128, 127]), 32).repeat(channels * 9).reshape(32, channels, 3, 3)
    scales = np.linspace(1e-5, 1e-4, 32)
    build = convolution_by(make_quantized(ends, scales, scales * 0, 0), 0.2)
    assert head in heads_of(assert_same_integers(build, np.full((1, channels, 12, 12), 2, "f")))


@pytest.mark.parametrize("depth", [64, 13])
def test_static_linear(depth):
    layer = pack_linear(steps(37, depth), floats(37))

    def build(call, x):
        y = call("quantized::linear", quantized(call, x), layer, 0.02, 100).output()
        return call("aten::dequantize", y)

    assert_same_integers(build, floats(9, depth))


@pytest.mark.parametrize("reduce_range", [False, True])
def test_dynamic_linear(reduce_range):
    layer = pack_linear(steps(37, 50), floats(37))

    def build(call, x):
        return call("quantized::linear_dynamic", x, layer, reduce_range)

    x = floats(5, 9, 50)
    assert_same_integers(build, x, np.abs(floats(6, 7, 50)), x * 1e-6)


@pytest.mark.parametrize("columns", [3, 130])
def test_a_reduced_range_is_exact_at_its_top_level(columns):
    """The zero point 63.5 rounds up, so the largest input becomes 128. It meets weights of -128."""
    ends = np.resize(np.int8([-128, 127, -128]), columns).repeat(602).reshape(columns, 602)
    scales = np.linspace(0.001, 0.002, columns)
    layer = pack_linear(make_quantized(ends, scales, scales * 0, 0), floats(columns))
    x = np.where(np.tri(13, 602, 500), np.float32(63.5), np.float32(-63.5))
    fused = assert_same_integers(
        lambda call, x: call("quantized::linear_dynamic", x, layer, True), x
    )
    (product,) = (kernel.head for kernel in kernels_of(fused) if kernel.head)
    assert product.arithmetic == arithmetic_for(INT8, is_small=True)


@pytest.mark.parametrize(("depth", "columns"), [(13, 3), (70, 130), (301, 20)])
def test_bytes_that_are_mostly_small_are_exact_wherever_a_large_pair_lies(depth, columns):
    """Against weights of -128, a pair that sums to 257 is the first to overflow 16 bits."""
    ends, scales = np.full((columns, depth), -128, np.int8), np.linspace(0.5, 1, columns)
    layer = pack_linear(make_quantized(ends, scales, scales * 0, 0), None)
    x = np.zeros((7 * depth, depth), np.float32)  # so that no tile has two such pairs
    places = np.arange(depth - 1)
    x[7 * places, places], x[7 * places, places + 1] = 2.55, 0.02
    x[1::7, 0] = np.linspace(0, 1, depth)

    def build(call, x):
        y = call("quantized::linear", quantized(call, x, 0), layer, 1.3, 255).output()
        return call("aten::int_repr", y)

    (product,) = (each.head for each in kernels_of(assert_same_integers(build, x)) if each.head)
    assert product.arithmetic == arithmetic_for(INT8, is_mostly_small=True)
