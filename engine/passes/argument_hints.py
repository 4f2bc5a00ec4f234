"""What a graph reveals about the tensors that it expects."""

from collections.abc import Iterator

import numpy as np

from ..ir import Graph, Node, Value, constant_of
from ..ir.dtypes import is_floating
from ..ir.types import FLOAT, TensorType
from .inline import inline_calls


def _kinds(names: str) -> frozenset[str]:
    return frozenset(name if "::" in name else f"aten::{name}" for name in names.split())


_NEED_FLOATS = _kinds(
    """linear bilinear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
    convolution _convolution batch_norm layer_norm group_norm instance_norm rms_norm lstm gru
    rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
    _native_multi_head_attention _transformer_encoder_layer_fwd softmax log_softmax gelu silu elu
    leaky_relu prelu softplus mean std var norm linalg_norm linalg_vector_norm stft grid_sampler
    adaptive_avg_pool1d adaptive_avg_pool2d upsample_linear1d upsample_bilinear2d
    quantize_per_tensor quantized::linear_dynamic quantized_lstm quantized_gru"""
)
_PRODUCTS = _kinds("matmul mm bmm mv addmm baddbmm dot")
# The result has the dtype of the first argument...
_KEEP_DTYPE = _kinds(
    """view reshape flatten unflatten squeeze unsqueeze permute transpose t expand expand_as
    contiguous clone detach slice select narrow index index_select gather chunk split unbind
    split_with_sizes cat stack repeat flip roll pad constant_pad_nd reflection_pad1d unfold
    reflection_pad2d dropout relu neg abs clamp masked_fill max_pool1d max_pool2d sum __getitem__
    prim::ListUnpack prim::TupleUnpack prim::TupleIndex prim::unchecked_cast prim::data"""
)
# ...or of any argument.
_MIX = _kinds("add sub mul prim::ListConstruct prim::TupleConstruct")


def wants_floats(graph: Graph, input_index: int) -> bool:
    """Whether integers in that input would reach, unconverted, an operator that refuses them."""
    graph = graph.copy()
    inline_calls(graph)
    pending = [graph.inputs[input_index]]
    reached = set(pending)
    while pending:
        for user, offset in pending.pop().uses:
            if _refuses_integers(user, offset):
                return True
            following = set(_same_dtype_values(user, offset)) - reached
            reached |= following
            pending += following
    return False


def _refuses_integers(node: Node, offset: int) -> bool:
    if node.kind in _PRODUCTS:
        return any(map(_is_float_weight, node.inputs))
    if node.kind not in _NEED_FLOATS or offset != 0:
        return False
    schema = node.maybe_schema
    converts = schema and node.has_named_input("dtype") and node.get("dtype") is not None
    return not converts


def _is_float_weight(value: Value) -> bool:
    """A tensor attribute is taken for one: models hardly ever multiply integer matrices."""
    while value.node.kind in _KEEP_DTYPE or value.node.kind == "aten::numpy_T":
        value = value.node.input(0)
    held = constant_of(value)
    if isinstance(held, np.ndarray):
        return is_floating(held.dtype)
    return value.node.kind == "prim::GetAttr" and isinstance(value.type, TensorType)


def _same_dtype_values(user: Node, offset: int) -> Iterator[Value]:
    kind = user.kind if user.kind.endswith("__") else user.kind.removesuffix("_")
    mixes_integers = kind in _MIX and not any(map(_promotes_to_float, user.inputs))
    if mixes_integers or (kind in _KEEP_DTYPE and offset == 0):
        yield from user.outputs
    elif kind == "prim::fork":
        yield user.g("Subgraph").inputs[offset]
    elif kind == "prim::Loop" and offset >= 2:
        yield from (user.blocks[0].inputs[offset - 1], user.output(offset - 2))
    elif kind == "prim::Return" and user.owning_block and (owner := user.owning_block.owning_node):
        if owner.kind == "prim::If":
            yield owner.output(offset)
        elif offset >= 1:
            yield from (user.owning_block.inputs[offset], owner.output(offset - 1))


def _promotes_to_float(operand: Value) -> bool:
    return operand.type is FLOAT or _is_float_weight(operand)
