"""Writes operands out as an ONNX model. Weights stay outside it, so it has no size limit."""

from collections.abc import Sequence
from typing import Any

from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from ..recipe import SMALL_BYTES
from .builder import ELEMENT_TYPES, INPUT, NUMBERS, Operand, in_order
from .session import Session
from .sizes import Symbol
from .weights import Weight, shared_weight

_OPSETS = {"": 21, "com.microsoft": 1, "com.microsoft.nchwc": 1}
_IR_VERSION = 10


def build_session(results: Sequence[Operand]) -> Session:
    operands = in_order(results)
    names = {operand: f"v{number}" for number, operand in enumerate(operands)}
    model = ModelProto(ir_version=_IR_VERSION)
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in _OPSETS.items())
    graph = model.graph
    graph.name = "group"

    feeds, weights, outputs = {}, {}, set(results)
    nodes: dict[tuple[Any, ...], Any] = {}
    for operand, name in names.items():
        if operand.recipe is not None:
            if weight := _add_initializer(graph, name, shared_weight(operand.recipe)):
                weights[name] = weight
        elif operand.op in (INPUT, NUMBERS):
            feeds[name] = operand
            graph.input.append(_value_info(name, operand))
        else:
            _add_node(graph, operand, names, nodes)
            if operand not in outputs:
                graph.value_info.append(_value_info(name, operand))
    graph.output.extend(_value_info(names[result], result) for result in results)
    fetches = {names[result]: result for result in results}
    return Session(model.SerializeToString(), weights, feeds, fetches)


def _add_initializer(graph: GraphProto, name: str, weight: Weight) -> Weight | None:
    """Returns the weight if the model only refers to it."""
    array = weight.array
    if array.nbytes <= SMALL_BYTES:
        graph.initializer.append(numpy_helper.from_array(array, name))
        return None
    tensor = graph.initializer.add(name=name, dims=array.shape)
    tensor.data_type, tensor.data_location = ELEMENT_TYPES[array.dtype], TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    return weight


def _add_node(
    graph: GraphProto, operand: Operand, names: dict[Operand, str], nodes: dict[Any, Any]
) -> None:
    """The results of one operator, such as an LSTM, are outputs of the same node."""
    key = (operand.op, operand.inputs, *operand.attributes.items())
    node = nodes.get(key)
    if node is None or any(node.output[operand.output : operand.output + 1]):
        domain, _, op = operand.op.rpartition(":")
        node = nodes[key] = graph.node.add(op_type=op, domain=domain, name=names[operand])
        inputs = [names[x] if x else "" for x in operand.inputs]
        node.input.extend(inputs if inputs[-1] else inputs[:-1])
        node.attribute.extend(helper.make_attribute(*item) for item in operand.attributes.items())
    node.output.extend([""] * (operand.output + 1 - len(node.output)))
    node.output[operand.output] = names[operand]


def _value_info(name: str, operand: Operand) -> Any:
    """Equal symbols get equal names, which lets ONNX Runtime reuse buffers."""
    shape = [f"s{size.position}" if isinstance(size, Symbol) else size for size in operand.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[operand.dtype], shape)
