"""Lets a traced `pixels / 255.0` reach its layers as float32, as torch's default executor does.

A trace stores a Python float as a float64 tensor, and that makes integers float64. Where no layer
would refuse those they stay so, as in torch without its optimisations.
"""

import numpy as np

from ..ir import Graph, Node, Value, constant_of
from ..ir.dtypes import FLOAT64
from ..ir.types import NONE, TENSOR, ListType, TensorType
from .editing import constant_before, insert_before
from .first_layers import weight_of

_ARITHMETIC = {"aten::add", "aten::sub", "aten::mul", "aten::div"}
_OWN_DTYPE = {
    f"aten::{name}" for name in ["type_as", "eq", "ne", "lt", "le", "gt", "ge", "argmax", "argmin"]
}


def narrow_traced_floats(graph: Graph) -> bool:
    """It must come after the weights have become constants."""
    if not (candidates := list(filter(_has_traced_float, graph.nodes))):
        return False
    refused, late = _refused_as_float64(graph), _after_layers(graph)
    found = [
        node
        for node in candidates
        if node.output() in refused and node.input(0) not in late
        if not _is_quotient(node.input(0))
    ]
    for node in found:
        # Dividing by one makes integers float32, and leaves any float as it is.
        operands = [node.input(0), constant_before(node, 1)]
        node.replace_input(0, insert_before(node, "aten::div", operands, [TENSOR]).output())
    return bool(found)


def _has_traced_float(node: Node) -> bool:
    if node.kind not in _ARITHMETIC or not isinstance(node.input(0).type, TensorType):
        return False
    held = constant_of(node.input(1))
    return isinstance(held, np.ndarray) and (held.dtype, held.ndim) == (FLOAT64, 0)


def _is_quotient(x: Value) -> bool:
    return x.node.kind == "aten::div" and len(x.node.inputs) == 2  # A third would round it.


def _refused_as_float64(graph: Graph) -> set[Value]:
    refused: set[Value] = set()
    for node in reversed(graph.nodes):
        if (weight := weight_of(node)) is not None:
            refused.update(node.inputs if weight.dtype != FLOAT64 else ())
        elif _passes_dtype_on(node) and not refused.isdisjoint(node.outputs):
            refused.update(x for x in node.inputs if isinstance(x.type, TensorType | ListType))
    return refused


def _passes_dtype_on(node: Node) -> bool:
    if node.maybe_operator and node.has_named_input("dtype"):
        return node.named_input("dtype").type is NONE
    return node.kind not in _OWN_DTYPE


def _after_layers(graph: Graph) -> set[Value]:
    """These are floats already."""
    late: set[Value] = set()
    for node in graph.nodes:
        if weight_of(node) is not None or (_passes_dtype_on(node) and late & set(node.inputs)):
            late.update(x for x in node.outputs if isinstance(x.type, TensorType | ListType))
    return late
