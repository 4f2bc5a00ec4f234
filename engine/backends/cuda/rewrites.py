"""Rewrites that save kernels. Once launches are replayed, a small model's time is their number."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ...ir import Graph, Node, Value, constant_of, is_constant
from ...ir.dtypes import BOOL, FLOAT16, FLOAT32, Tensor
from ...ir.types import NONE, TensorType
from .operators import CONVOLUTIONS, dtype_of
from .weights import derive, recipe_of

_FINITE_CHECK = "cuda::require_finite"
_WINDOW = ("stride", "padding", "dilation")
_FEWEST_FUSED_CHANNELS = 8  # the fused kernel is reported to be slow on an image's three


def save_kernels(graph: Graph) -> None:
    for node in graph.find_all("aten::batch_norm"):
        _fold_batch_norm(node)
    for node in graph.find_all("aten::relu"):
        _fuse_into_convolution(node)
    _merge_sibling_linears(graph)
    _share_attention_masks(graph)


def _insert_before(
    node: Node, kind: str, inputs: Sequence[Value], like: Sequence[Value] = ()
) -> Node:
    """Its outputs have the types of `like`."""
    graph = node.owning_graph
    with graph.inserting_at(node):
        return graph.insert_typed(kind, inputs, [value.type for value in like])


def _only_feeds(value: Value, user: Node) -> bool:
    return value.num_uses == 1 and value.node.owning_block is user.owning_block


def _is_forward_convolution(node: Node) -> bool:
    if node.kind not in CONVOLUTIONS or not all(map(_is_fixed, node.inputs[1:])):
        return False
    is_batched = _rank(node.input(0)) == _rank(node.input(1))
    return is_batched and not (node.has_named_input("transposed") and node.get("transposed"))


def _is_fixed(value: Value) -> bool:
    return is_constant(value) or recipe_of(value) is not None


def _rank(value: Value) -> int | None:
    return value.type.rank if isinstance(value.type, TensorType) else None


def _fold_batch_norm(norm: Node) -> None:
    x, *parameters = norm.inputs
    convolution = x.node
    if not (_is_forward_convolution(convolution) and _only_feeds(x, norm)):
        return
    if not all(map(is_constant, parameters)) or norm.get("training") or dtype_of(x) != FLOAT32:
        return
    gain, shift, mean, variance = map(constant_of, parameters[:4])
    statistics = gain, variance, norm.get("eps")
    weight, bias = convolution.inputs[1:3]
    folded = derive(weight, _scaled_filters, recipe_of(weight), *statistics)
    folded.type = weight.type
    convolution.replace_input(1, folded)
    convolution.replace_input(
        2, derive(x, _shifted_bias, recipe_of(bias), mean, shift, *statistics)
    )
    norm.output().replace_all_uses_with(x)
    norm.destroy()


def _scale(gain: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    scale: Tensor = (1.0 if gain is None else gain) / np.sqrt(variance.astype(np.float64) + eps)
    return scale


def _scaled_filters(weight: Tensor, gain: Tensor | None, variance: Tensor, eps: float) -> Tensor:
    scale = _scale(gain, variance, eps).reshape(-1, *[1] * (weight.ndim - 1))
    return np.asarray(weight * scale, FLOAT32)


def _shifted_bias(
    bias: Tensor | None,
    mean: Tensor,
    shift: Tensor | None,
    gain: Tensor | None,
    variance: Tensor,
    eps: float,
) -> Tensor:
    scaled = (-mean if bias is None else bias - mean) * _scale(gain, variance, eps)
    return np.asarray(scaled if shift is None else scaled + shift, FLOAT32)


def _fuse_into_convolution(relu: Node) -> None:
    """`relu(conv(x))` and `relu(conv(x) + skip)` become one node."""
    source = relu.input()
    if not _only_feeds(source, relu):
        return
    if _is_fusible(source, relu):
        _replace_with_fused(relu, source.node, skip=None)
    elif _is_plain_sum(addition := source.node):
        left, right = addition.inputs[:2]
        for term, skip in ((left, right), (right, left)):
            if _is_fusible(term, addition):
                _replace_with_fused(relu, term.node, skip)
                return


def _is_plain_sum(node: Node) -> bool:
    if node.kind != "aten::add" or constant_of(node.input(2)) != 1:
        return False
    return node.input(0).type == node.input(1).type


def _is_fusible(value: Value, user: Node) -> bool:
    node = value.node
    if not (_is_forward_convolution(node) and _only_feeds(value, user) and _rank(value) == 4):
        return False
    filters = node.input(1).type
    assert isinstance(filters, TensorType) and filters.shape is not None, "they are constant"
    if filters.shape[1] < _FEWEST_FUSED_CHANNELS:
        return False
    has_pairs = all(np.shape(node.get(name)) == (2,) for name in _WINDOW)
    return has_pairs and node.get("groups") == 1 and dtype_of(value) in (FLOAT32, FLOAT16)


def _replace_with_fused(relu: Node, convolution: Node, skip: Value | None) -> None:
    graph = relu.owning_graph
    x, weight, bias = convolution.inputs[:3]
    # cuDNN does not promise that its fused ReLU passes NaN on, so such a call goes to NumPy.
    for operand in (x, skip):
        if operand is not None and not _is_known_finite(operand, relu):
            _insert_before(relu, _FINITE_CHECK, [operand])
    with graph.inserting_at(relu):
        inputs = [x, weight, bias, skip or graph.insert_constant(None)]
    inputs += map(convolution.named_input, _WINDOW)
    fused = _insert_before(relu, "cuda::conv_relu", inputs, like=relu.outputs)
    relu.replace_all_uses_with(fused)
    for node in dict.fromkeys([relu, relu.input().node, convolution]):
        node.destroy()


def _is_known_finite(value: Value, user: Node) -> bool:
    """Short of an overflow, convolutions keep a checked input finite."""
    while not _is_checked_beside(value, user):
        if not _is_forward_convolution(value.node):
            return value.node.kind == "cuda::conv_relu"
        value = value.node.input(0)
    return True


def _is_checked_beside(value: Value, node: Node) -> bool:
    checks = (use.user for use in value.uses if use.user.kind == _FINITE_CHECK)
    return any(check.owning_block is node.owning_block for check in checks)


def _merge_sibling_linears(graph: Graph) -> None:
    """Layers that read the same input, as attention's three projections do, become one."""
    siblings = defaultdict(list)
    for node in graph.find_all("aten::linear"):
        if _is_mergeable(node):
            siblings[node.owning_block, node.input(0), node.input(2).type is NONE].append(node)
    for nodes in siblings.values():
        if len(nodes) > 1:
            _merge(nodes)


def _is_mergeable(linear: Node) -> bool:
    _, weight, bias = linear.inputs
    if not (is_constant(weight) and _rank(weight) == 2 and is_constant(bias)):
        return False
    return bias.type is NONE or constant_of(bias).shape == constant_of(weight).shape[:1]


def _merge(linears: Sequence[Node]) -> None:
    first, graph = linears[0], linears[0].owning_graph
    x, weight, bias = first.inputs
    weights, biases = ([constant_of(node.input(i)) for node in linears] for i in (1, 2))
    weight = derive(weight, _concatenated, *weights)
    bias = bias if bias.type is NONE else derive(bias, _concatenated, *biases)
    with graph.inserting_at(first):
        merged = graph.insert_typed("aten::linear", [x, weight, bias], [TensorType(dtype_of(x))])
        widths = graph.insert_constant([len(matrix) for matrix in weights])
    results = [node.output() for node in linears]
    split = _insert_before(first, "cuda::split_features", [merged.output(), widths], like=results)
    for node, part in zip(linears, split.outputs, strict=True):
        node.output().replace_all_uses_with(part)
        node.destroy()


def _concatenated(*parts: Tensor) -> Tensor:
    return np.concatenate(parts)


def _share_attention_masks(graph: Graph) -> None:
    """ATen would turn a boolean mask into one of floats anew in every layer."""
    converted = {}
    for node in graph.find_all("aten::scaled_dot_product_attention"):
        query, mask = node.input(0), node.named_input("attn_mask")
        if dtype_of(mask) == BOOL:
            key = node.owning_block, mask, dtype_of(query)
            if key not in converted:
                conversion = _insert_before(node, "cuda::additive_mask", [mask, query], [query])
                conversion.output().type = TensorType(dtype_of(query))
                converted[key] = conversion.output()
            node.replace_input_with(mask, converted[key])
