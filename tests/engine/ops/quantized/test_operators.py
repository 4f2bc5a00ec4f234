import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from jitserve.engine.errors import ArchiveError, UnsupportedOperatorError
from jitserve.engine.ir import Graph
from jitserve.engine.ir.types import TENSOR, ListType
from jitserve.engine.ops.quantized.packed import CONV_2D, MOBILE_LINEAR, restore_native_object
from jitserve.engine.ops.quantized.tensor import dequantize, make_quantized
from tests.engine.groups import Fused
from tests.engine.ops.neural.compare import check, randn, run
from tests.oracle import assert_same, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUINT8, QINT8 = 13, 12
FLOATS = randn(2, 4, 6, 6)
X = torch.quantize_per_tensor(FLOATS, 0.031, 101, torch.quint8)
Y = torch.quantize_per_tensor(FLOATS.flip(0), 0.017, 140, torch.quint8)
CONVOLVED = torch.cat([X, X], 1).contiguous(memory_format=torch.channels_last)
# With its odd zero point, the rounding of -2, 2 and 6 depends on when that is added.
COARSE = torch.quantize_per_tensor(FLOATS * 9, 4.0, 71, torch.quint8)
OUTPUT = 0.043, 90
CHANNELS = list(randn(4, 4).abs())
SLOPES = Y[0, :, 0, 0], torch.quantize_per_tensor(torch.tensor([0.25]), 0.001, 0, torch.quint8)


def ours(tree):
    def convert(leaf):
        if not (isinstance(leaf, torch.Tensor) and leaf.is_quantized):
            return to_numpy(leaf)
        return make_quantized(leaf.int_repr().numpy(), leaf.q_scale(), leaf.q_zero_point())

    return tree_map(convert, tree)


def assert_same_quantized(result, expected):
    assert_same(run("q_scale", result), expected.q_scale())
    assert_same(run("q_zero_point", result), expected.q_zero_point())
    assert_same(run("int_repr", result), expected.int_repr())


CONVERSIONS = [
    ("aten::quantize_per_tensor", (FLOATS, 0.01, 3, QINT8)),
    ("aten::quantize_per_tensor", (FLOATS, torch.tensor(0.02), torch.tensor(99), QUINT8)),
    ("aten::quantize_per_tensor_dynamic", (FLOATS, QUINT8, True)),
    ("aten::quantize_per_tensor_dynamic", (FLOATS * 1e-4, QINT8, False)),
]
WITHOUT_RULES = [
    ("aten::expand_as", (X[:1], X)),
    ("aten::as_strided", (X, [2, 2], [1, 2])),
    ("aten::unfold", (X, 2, 2, 2)),
    ("aten::stack", ([X, X], 1)),
    *[("aten::masked_fill", (X, FLOATS > 0, value)) for value in (0.5, Y[0, 0, 0, 0])],
]
FUNCTIONS = [
    *[(f"aten::{name}", (X,)) for name in ("relu", "sigmoid", "tanh", "hardsigmoid", "gelu")],
    ("aten::hardtanh", (X, -0.5, 1.2)),
    ("aten::clamp", (X, -0.5, None)),
    *[(f"aten::{name}", (COARSE, -2.0, 2.0)) for name in ("clamp", "hardtanh")],
    ("quantized::relu6", (COARSE,)),
    ("aten::constant_pad_nd", (COARSE, [1, 2], 2.0)),
    ("aten::leaky_relu", (X, 0.137)),
    ("aten::max_pool2d", (X, [3, 3], [2, 2], [1, 1])),
    ("aten::avg_pool2d", (CONVOLVED, [2, 2])),
    ("aten::avg_pool2d", (X, [3, 3], [2, 2], [1, 1])),
    ("aten::adaptive_avg_pool2d", (X, [3, 3])),
    ("aten::adaptive_avg_pool2d", (X, [1, 1])),
    ("aten::mean", (X, [2, 3])),
    ("aten::upsample_nearest2d", (X, [9, 12])),
    ("aten::upsample_bilinear2d", (X, [7, 11], False)),
    ("aten::pad", (X, [1, 2])),
    ("aten::pad", (X, [1, 2, 0, 1], "reflect")),
    ("aten::cat", ([X, X], 1)),
    ("aten::channel_shuffle", (X, 2)),
    ("aten::flatten", (X.transpose(1, 2), 1)),
    ("aten::contiguous", (X.transpose(1, 2),)),
    ("aten::reshape", (X.transpose(1, 2), [2, -1])),
    ("aten::select", (X, 1, 2)),
    *[(f"quantized::{name}", (X, Y, *OUTPUT)) for name in ("add", "add_relu", "mul", "matmul")],
    *[("quantized::add_scalar", (X, number)) for number in (0.5, 7.0, -9.0)],
    *[("quantized::mul_scalar", (X, number)) for number in (0.5, 0, -2)],
    ("quantized::cat", ([X, Y], 1, *OUTPUT)),
    ("quantized::relu6", (X,)),
    *[(f"quantized::{name}", (X, *OUTPUT)) for name in ("hardswish", "sigmoid", "elu")],
    ("quantized::leaky_relu", (X, 0.1, False, *OUTPUT)),
    ("quantized::softmax", (X, 1, 1 / 256, 0)),
    ("quantized::batch_norm2d_relu", (X, *CHANNELS, 1e-5, *OUTPUT)),
    ("quantized::layer_norm", (X, [6], randn(6), randn(6), 1e-5, *OUTPUT)),
    ("quantized::group_norm", (X, 2, *CHANNELS[:2], 1e-5, *OUTPUT)),
    ("quantized::instance_norm", (X, *CHANNELS[:2], 1e-5, *OUTPUT)),
    ("quantized::batch_norm", (X, *CHANNELS, 1e-5, *OUTPUT)),
    *[("quantized::prelu", (X, slopes, *OUTPUT)) for slopes in SLOPES],
    ("quantized::celu", (X, *OUTPUT, 0.7)),
    ("quantized::add_relu", (X, -0.5)),
    ("quantized::mul", (X, -3)),
    ("aten::expand", (X[:1], [3, 4, 6, 6])),
    ("aten::pixel_shuffle", (X, 2)),
    ("aten::pixel_unshuffle", (X, 2)),
    ("aten::_upsample_nearest_exact2d", (X, [9, 12])),
]


@pytest.mark.parametrize(("kind", "arguments"), CONVERSIONS + WITHOUT_RULES + FUNCTIONS)
def test_gives_torchs_integers(kind, arguments):
    namespace, name = kind.split("::")
    expected = getattr(getattr(torch.ops, namespace), name)(*arguments)
    assert_same_quantized(run(kind, *ours(arguments)), expected)


@pytest.mark.parametrize(("kind", "arguments"), FUNCTIONS)
def test_a_compiled_group_gives_the_same_integers(kind, arguments):
    graph, inputs = Graph(), []

    def operand(given):
        if isinstance(given, list) and isinstance(given[0], torch.Tensor):
            items = list(map(operand, given))
            return graph.insert_typed("prim::ListConstruct", items, [ListType(TENSOR)]).output()
        if not (isinstance(given, torch.Tensor) and given.is_quantized):
            return to_numpy(given)
        inputs.append(given.dequantize().numpy())
        quantizer = given.q_scale(), given.q_zero_point(), QUINT8
        x = graph.add_input("", TENSOR)
        return graph.insert("aten::quantize_per_tensor", x, *quantizer).output()

    result = graph.insert(kind, *map(operand, arguments)).output()
    for part in ("int_repr", "dequantize"):
        graph.register_output(graph.insert(f"aten::{part}", result).output())
    fused = Fused(graph, inputs)
    assert not fused.refusals
    np.testing.assert_equal(fused(*inputs), fused.expected(*inputs))


def test_in_place_activations_may_change_the_scale():
    x = ours(X)
    assert run("hardsigmoid_", x) is x
    assert_same_quantized(x, torch.nn.functional.hardsigmoid(X))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("copy_", [Y]), ("copy_", [FLOATS * 2]), ("fill_", [0.5]), ("masked_fill_", [FLOATS > 0, -1])],
)
def test_what_is_stored_is_quantized(name, arguments):
    x = ours(X.clone())
    assert run(name, x, *ours(arguments)) is x
    assert_same_quantized(x, getattr(X.clone(), name)(*arguments))


@pytest.mark.parametrize("name", ["item", "Float"])
def test_a_number_is_the_value_and_not_the_integer(name):
    assert_same(run(name, ours(X[0, 0, 0, 0])), X[0, 0, 0, 0].item())


def test_per_channel_round_trip():
    arguments = FLOATS, CHANNELS[0] / 50, torch.tensor([0, 3, -7, 20]), 1, QINT8
    result = run("quantize_per_channel", *ours(arguments))
    expected = torch.ops.aten.quantize_per_channel(*arguments)
    for name in ("dequantize", "q_per_channel_scales", "q_per_channel_zero_points"):
        assert_same(run(name, result), getattr(expected, name)())


def test_fake_quantize():
    check("fake_quantize_per_tensor_affine", FLOATS, 0.02, 60, 0, 127)
    zero_points = torch.tensor([0, 3, 7, 20], dtype=torch.int32)
    check("fake_quantize_per_channel_affine", FLOATS, CHANNELS[0] / 50, zero_points, 1, -99, 99)


def test_the_dtype_is_a_quantized_one():
    assert run("prim::dtype", ours(X)) == QUINT8


@pytest.mark.parametrize("name", ["exp", "sum", "neg", "abs"])
def test_operators_without_a_rule_refuse(name):
    with pytest.raises(UnsupportedOperatorError, match="quantized"):
        run(name, ours(X))


@pytest.mark.parametrize("duplicate", [np.ndarray.copy, copy.deepcopy, pickle.dumps])
def test_copies_keep_the_quantizer(duplicate):
    result = duplicate(ours(X))
    assert_same(
        dequantize(pickle.loads(result) if type(result) is bytes else result), X.dequantize()
    )


def test_a_malformed_state_is_an_archive_error():
    with pytest.raises(ArchiveError, match="Conv2dPackedParamsBase"):
        restore_native_object(CONV_2D, ("2", [], []))


def test_mobile_linear():
    weight, bias = randn(3, 6), randn(3)
    packed = restore_native_object(MOBILE_LINEAR, (*to_numpy((weight, bias)), 0, None))
    result = run("prepacked::linear_clamp_run", to_numpy(FLOATS), packed)
    assert_same(result, torch.nn.functional.linear(FLOATS, weight, bias).relu())


@pytest.mark.parametrize(
    ("name", "geometry", "reference"),
    [
        (
            "conv2d",
            ([2, 1], [1, 0], [1, 2], 2),
            lambda x, w: torch.conv2d(x, w, None, (2, 1), (1, 0), (1, 2), 2),
        ),
        (
            "conv2d_transpose",
            ([2, 2], [1, 0], [1, 0], [1, 2], 2),
            lambda x, w: torch.conv_transpose2d(x, w, None, 2, (1, 0), (1, 0), 2, (1, 2)),
        ),
    ],
)
def test_mobile_convolutions(name, geometry, reference):
    weight = randn(4, 2, 3, 3)
    packed = run(f"prepacked::{name}_clamp_prepack", to_numpy(weight), None, *geometry, 0, 6)
    result = run(f"prepacked::{name}_clamp_run", to_numpy(FLOATS), packed)
    assert_same(result, reference(FLOATS, weight).clamp(0, 6))


def test_add_relu():
    check("_add_relu", FLOATS, FLOATS.flip(0), alpha=2)
