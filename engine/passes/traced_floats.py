"""Lets a traced `pixels / 255.0` reach its layers as float32, as torch's default executor does.

A trace stores a Python float as a float64 tensor, which makes an integer tensor float64. That stays
so, as in torch without its optimisations, unless it would reach a layer, which refuses it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import Graph, Node, Value, constant_of
from ..ir.dtypes import FLOAT64
from ..ir.objects import ScriptObject
from ..ir.types import NONE, TENSOR, TensorType
from .editing import aten_kinds, constant_before, insert_before
from .footprint import parts_of

_ARITHMETIC = aten_kinds("add sub mul div")
_LAYERS = aten_kinds(
    """_convolution addmm batch_norm conv1d conv2d conv3d convolution gru linear lstm
    quantize_per_tensor rnn_relu rnn_tanh"""
)
# These are layers if they have an attribute among their operands.
_MAYBE_LAYERS = aten_kinds("bmm group_norm instance_norm layer_norm matmul mm")
# The result is float64 if any operand is, or if the first is.
_LIKE_ANY = _ARITHMETIC | _MAYBE_LAYERS | aten_kinds("scaled_dot_product_attention")
_LIKE_FIRST = aten_kinds(
    """abs add_ adaptive_avg_pool2d avg_pool2d cat clamp clamp_ clone contiguous cos div_ dropout
    exp expand flatten flip log masked_fill max_pool2d mul_ neg pad permute pow relu repeat reshape
    rsub select sigmoid sin slice softmax sqrt squeeze stack sub_ t tanh transpose unsqueeze
    upsample_bicubic2d upsample_bilinear2d upsample_nearest2d view"""
)


def narrow_traced_floats(graph: Graph, module: ScriptObject) -> bool:
    """Makes integers float32 before they meet such a float, if the result reaches a layer.

    It runs once, after inlining and before attributes become constants, which would look the same.
    """
    nodes = list(graph.block.walk())
    candidates = list(filter(_has_traced_float, nodes))
    if not candidates:
        return False
    constants = (constant_of(output) for node in nodes for output in node.outputs)
    if any(_is_float64(held) and held.ndim for held in (*parts_of(module), *constants)):
        return False  # Its layers may be of float64 too.
    refused, floats = _refused_as_float64(nodes), _made_by_layers(nodes)
    found = [n for n in candidates if n.output() in refused and n.input(0) not in floats]
    for node in found:
        # Dividing by one makes integers float32, and leaves any float as it is. A tensor without
        # axes, such as a size, still becomes float64 afterwards, which no layer minds.
        operands = [node.input(0), constant_before(node, 1)]
        node.replace_input(0, insert_before(node, "aten::div", operands, [TENSOR]).output())
    return bool(found)


def _is_float64(held: Any) -> bool:
    return isinstance(held, np.ndarray) and held.dtype == FLOAT64


def _has_traced_float(node: Node) -> bool:
    if node.kind not in _ARITHMETIC or not isinstance(node.input(0).type, TensorType):
        return False
    return _is_float64(held := constant_of(node.input(1))) and held.ndim == 0


def _is_layer(node: Node) -> bool:
    has_attribute = any(x.node.kind == "prim::GetAttr" for x in node.inputs)
    return node.kind in _LAYERS or (node.kind in _MAYBE_LAYERS and has_attribute)


def _dtype_sources(node: Node) -> Sequence[Value]:
    """The operands that would make its result float64."""
    if node.kind == "aten::softmax" and node.named_input("dtype").type is not NONE:
        return []
    if node.kind in _LIKE_ANY or node.kind == "prim::ListConstruct":
        return node.inputs
    return node.inputs[:1] if node.kind in _LIKE_FIRST else []


def _refused_as_float64(nodes: list[Node]) -> set[Value]:
    refused: set[Value] = set()
    for node in reversed(nodes):
        if _is_layer(node):
            refused.update(x for x in node.inputs if isinstance(x.type, TensorType))
        elif not refused.isdisjoint(node.outputs):
            refused.update(_dtype_sources(node))
    return refused


def _made_by_layers(nodes: list[Node]) -> set[Value]:
    """These are surely floats, and so need no step."""
    floats: set[Value] = set()
    for node in nodes:
        if _is_layer(node) or not floats.isdisjoint(_dtype_sources(node)):
            floats.update(node.outputs)
    return floats
