"""How much work a node of a group is at its typical shapes, and what NumPy takes for it."""

import math
from collections.abc import Iterable

from ..ir import Graph, Node, Value, constant_of
from ..ir.types import TensorType
from ..threads import get_num_threads

TYPICAL_TRIP_COUNT = 32  # for a loop whose count is known only at run time

# Measured on one core of an AVX2 server. Only the ratios to the backends' figures matter.
_NUMPY_CALL_SECONDS = 1.5e-6
_NUMPY_PRODUCT_FLOPS = 45e9
_NUMPY_CONVOLUTION_FLOPS = 20e9
_NUMPY_BYTES_PER_SECOND = 10e9
_SCALAR_SECONDS = 5e-8
# Kernels that are several NumPy calls, each a pass over the data.
_NUMPY_PASSES = {
    **dict.fromkeys(["sigmoid", "silu", "tanh", "exp", "log", "mean", "sum", "pad"], 3),
    **dict.fromkeys(["softmax", "log_softmax", "layer_norm", "batch_norm", "group_norm"], 6),
    **dict.fromkeys(["gelu", "erf", "scaled_dot_product_attention", "max_pool2d"], 10),
    **dict.fromkeys(["convolution", "conv1d", "conv2d", "conv3d", "_convolution"], 8),
    **dict.fromkeys(["lstm_cell", "gru_cell"], 15),
    **dict.fromkeys(["linear", "addmm"], 2),
}
_LEFT_OPERAND = {"linear": 0, "matmul": 0, "mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"}
_READS_FEW_ROWS = {"embedding", "index_select", "index", "gather"}


def typical_shape(value: Value) -> tuple[int, ...]:
    type_ = value.type
    return (type_.typical_shape or type_.shape or ()) if isinstance(type_, TensorType) else ()


def note_typical_ints(group: Graph, examples: list[int | None]) -> None:
    """One for each input, since the type `int` has no place for a hint."""
    group.param_node.ival_("typical", examples)


def typical_int(value: Value) -> int | None:
    """What an input of a group was while profiling, if that is known."""
    is_noted = value.node.kind == "prim::Param" and value.node.has_attribute("typical")
    return value.node.ival("typical")[value.offset] if is_noted else None


def flops(node: Node) -> float:
    """Floating-point operations: two a term of a product, and else one an element."""
    return _product_flops(node) or sum(_size(value) for value in _tensors(node.outputs))


def bytes_moved(node: Node) -> float:
    """Bytes read and written if the node ran alone. A view moves none."""
    if is_view(node):
        return 0
    written = _bytes(node.outputs)
    return written + (written if _name(node) in _READS_FEW_ROWS else _bytes(node.inputs))


def is_view(node: Node) -> bool:
    """Whether a result may share memory with the first input."""
    operator = node.maybe_operator
    has_tensor = bool(node.inputs) and isinstance(node.input(0).type, TensorType)
    return has_tensor and operator is not None and 0 in operator.aliased_inputs


def trip_count(loop: Node) -> int:
    count = constant_of(loop.input(0))
    return TYPICAL_TRIP_COUNT if count is None else max(int(count), 0)


def numpy_seconds(node: Node) -> float:
    """The time that the node takes unfused."""
    if node.kind == "prim::Loop":
        return trip_count(node) * sum(map(numpy_seconds, node.blocks[0].nodes))
    if node.kind == "prim::Constant":
        return 0
    if node.kind.startswith("prim::List") or not _tensors([*node.inputs, *node.outputs]):
        return _SCALAR_SECONDS
    name = _name(node)
    passes = _NUMPY_PASSES.get(name, 1)
    if name in _RECURRENT and not name.endswith("_cell"):
        passes = _NUMPY_PASSES["lstm_cell"] * max(typical_shape(node.input(0))[:-1], default=1)
    rate = _NUMPY_CONVOLUTION_FLOPS if "conv" in name else _NUMPY_PRODUCT_FLOPS
    products = _product_flops(node)
    traffic = bytes_moved(node) * (1 if products else passes) / _NUMPY_BYTES_PER_SECOND
    return passes * _NUMPY_CALL_SECONDS + traffic + products / rate / get_num_threads()


def _product_flops(node: Node) -> float:
    name = _name(node)
    if name in _LEFT_OPERAND:
        depth = typical_shape(node.input(_LEFT_OPERAND[name]))[-1:]
        return 2 * _size(node.output()) * math.prod(depth)
    if "conv" in name and len(node.inputs) > 2:
        is_transposed = "transpose" in name or (
            node.has_named_input("transposed") and node.get("transposed")
        )
        positions = node.input(0) if is_transposed else node.output(0)
        return 2 * _size(positions) * math.prod(typical_shape(node.input(1))[1:])
    if name == "scaled_dot_product_attention":
        return 4 * _size(node.input(0)) * math.prod(typical_shape(node.input(1))[-2:-1])
    if name in _RECURRENT:
        weights = [value for value in _tensors(node.inputs[2:]) if len(typical_shape(value)) == 2]
        return 2 * math.prod(typical_shape(node.input(0))[:-1]) * sum(map(_size, weights))
    return 0


def _name(node: Node) -> str:
    return node.kind.partition("::")[2]


def _size(value: Value) -> int:
    return math.prod(typical_shape(value))


def _tensors(values: Iterable[Value]) -> list[Value]:
    """The tensors among `values`, and those of the lists among them."""
    found: list[Value] = []
    for value in values:
        if isinstance(value.type, TensorType):
            found.append(value)
        elif value.node.kind == "prim::ListConstruct":
            found += _tensors(value.node.inputs)
        elif value.num_uses == 1 and value.uses[0].user.kind == "prim::ListUnpack":
            found += _tensors(value.uses[0].user.outputs)
    return found


def _bytes(values: Iterable[Value]) -> int:
    dtypes = ((value, getattr(value.type, "dtype", None)) for value in _tensors(values))
    return sum(_size(value) * (4 if dtype is None else dtype.itemsize) for value, dtype in dtypes)
