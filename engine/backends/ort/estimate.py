"""What a call of a group costs on ONNX Runtime."""

from ...ir import Graph, Node
from ...ir.types import TensorType
from ...threads import get_num_threads
from ..cost import bytes_moved, flops

# Measured on one core of an AVX2 server, like the other backends' figures.
_CALL_SECONDS = 10e-6
_OPERATOR_SECONDS = 1e-6
_PRODUCT_FLOPS = 90e9
_BYTES_PER_SECOND = 35e9
_INT8_SPEEDUP = 1.7
_FLOPS_FOR_A_THREAD = 2e6  # less than this is not worth waking one for

_MATRIX_PRODUCTS = {"linear", "matmul", "mm", "addmm"}
_PRODUCTS = _MATRIX_PRODUCTS | {"mv", "bmm", "baddbmm", "convolution", "lstm", "gru", "rnn_tanh"}
_PRODUCTS |= {"scaled_dot_product_attention"}
# Lowerings that take several operators, or one slow one, in passes over the data.
_PASSES = {
    **dict.fromkeys(["sum", "mean", "tanh", "exp", "max_pool2d", "linear", "addmm"], 2),
    **dict.fromkeys(["softmax", "log_softmax", "layer_norm", "erf", "embedding"], 3),
    **dict.fromkeys(["sigmoid", "silu", "gelu", "group_norm", "convolution"], 5),
    **dict.fromkeys(["where", "masked_fill", "elu", "mish", "log", "sin", "cos"], 10),
    **dict.fromkeys(["scaled_dot_product_attention", "lstm", "gru", "rnn_tanh"], 12),
    "softplus": 50,
}


def estimate_seconds(group: Graph, int8: bool) -> float:
    return _CALL_SECONDS + sum(_node_seconds(node, int8) for node in group.nodes)


def _node_seconds(node: Node, int8: bool) -> float:
    has_tensor = any(isinstance(value.type, TensorType) for value in node.outputs)
    if node.kind == "prim::Constant" or not has_tensor:
        return 0
    name = node.kind.partition("::")[2]
    passes, traffic = _PASSES.get(name, 1), bytes_moved(node) / _BYTES_PER_SECOND
    if name not in _PRODUCTS:
        return passes * (_OPERATOR_SECONDS + traffic)
    work = flops(node)
    threads = min(get_num_threads(), 1 + work // _FLOPS_FOR_A_THREAD)
    speedup = threads * (_INT8_SPEEDUP if int8 and name in _MATRIX_PRODUCTS else 1)
    # Its products wait for their weights: reading them does not overlap with the arithmetic.
    return passes * _OPERATOR_SECONDS + (work / _PRODUCT_FLOPS + traffic) / speedup
