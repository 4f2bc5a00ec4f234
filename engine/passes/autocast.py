"""Replaces scripted `torch.autocast` blocks with casts, where torch's executor puts them."""

from ..ir import Block, Graph, Node, Value
from ..ir.types import BOOL, INT, NONE, TENSOR, ClassType, TensorType
from .editing import aten_kinds, constant_before, graphs_in, insert_before, replace_node

# Those of TorchScript, which differ from eager mode's.
_IN_REDUCED_PRECISION = aten_kinds(
    """_convolution addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_tbc
    conv_transpose1d convolution gru_cell linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell"""
)
_IN_FULL_PRECISION = aten_kinds(
    """acos add addcdiv addcmul asin atan2 bilinear binary_cross_entropy_with_logits cdist cosh
    cosine_embedding_loss cosine_similarity cross dist div dot equal erfinv exp expm1
    frobenius_norm gelu group_norm hinge_embedding_loss index_put kl_div l1_loss layer_norm log
    log10 log1p log2 logsumexp margin_ranking_loss mse_loss mul multi_margin_loss
    multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nuclear_norm pdist pow reciprocal
    renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus sub tan tensordot
    triplet_margin_loss"""
)
_IN_FULL_PRECISION_BY_DEFAULT = aten_kinds("cumprod cumsum log_softmax prod sum")
_SETTINGS = ("device", "_enabled", "fast_dtype")

_Mode = tuple[Value, ...]  # whether the CPU autocasts, and to which dtype


def apply_autocast(graph: Graph) -> bool:
    """It must come before any pass that moves or merges nodes."""
    found = [g for g in graphs_in(graph) if any(map(_is_autocast, g.find_all("prim::Enter")))]
    for inner in found:
        _apply_in(inner.block, [])
    return bool(found)


def _is_autocast(node: Node) -> bool:
    type_ = node.input(0).type if node.kind in ("prim::Enter", "prim::Exit") else None
    return (
        isinstance(type_, ClassType)
        and type_.name.startswith("__torch__.torch.")
        and type_.name.endswith(".autocast")
        and all(name in type_.attributes for name in _SETTINGS)
    )


def _apply_in(block: Block, modes: list[_Mode]) -> None:
    for node in list(block.nodes):
        if not _is_autocast(node):
            for inner in node.blocks:
                _apply_in(inner, modes[-1:])
            if modes:
                _cast_operands(node, *modes[-1])
        elif node.kind == "prim::Enter":
            modes.append(_mode_inside(node, modes[-1] if modes else None))
            replace_node(node, [node.input(0)])
        else:
            del modes[-1:]
            replace_node(node, [constant_before(node, None)])


def _mode_inside(enter: Node, outer: _Mode | None) -> _Mode:
    manager = enter.input(0)
    assert isinstance(manager.type, ClassType)
    settings = [
        insert_before(enter, "prim::GetAttr", [manager], [manager.type.attributes[name]])
        .s_("name", name)
        .output()
        for name in _SETTINGS
    ]
    outer = outer or (constant_before(enter, False), settings[-1])
    mode = insert_before(enter, "prim::AutocastMode", [*settings, *outer], [BOOL, INT])
    return tuple(mode.outputs)


def _cast_operands(node: Node, enabled: Value, dtype: Value) -> None:
    if node.kind == "aten::is_autocast_cpu_enabled":
        replace_node(node, [enabled])
        return
    if node.kind in _IN_REDUCED_PRECISION:
        cast, options = "aten::_autocast_to_reduced_precision", [enabled, dtype, dtype]
    elif node.kind in _IN_FULL_PRECISION or _sums_in_default_dtype(node):
        cast, options = "aten::_autocast_to_full_precision", [enabled]
    else:
        return
    if node.written_inputs:
        return
    for position, value in enumerate(node.inputs):
        if isinstance(value.type, TensorType):
            inputs = [value, constant_before(node, False), *options]
            node.replace_input(position, insert_before(node, cast, inputs, [TENSOR]).output())


def _sums_in_default_dtype(node: Node) -> bool:
    return (
        node.kind in _IN_FULL_PRECISION_BY_DEFAULT
        and node.has_named_input("dtype")
        and node.named_input("dtype").type is NONE
    )
