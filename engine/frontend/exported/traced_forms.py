"""Operators that only an export holds, as the ones that a trace of the same model would."""

from collections.abc import Sequence

from ...ir import Value
from .document import TensorMeta
from .operands import Operand
from .translation import Call, call_operator, translates
from .writer import GraphWriter

_RENAMED = {
    "aten::sym_size": "aten::size",
    "aten::sym_numel": "aten::numel",
    "aten::sym_stride": "aten::stride",
    "aten::sym_storage_offset": "aten::storage_offset",
    "aten::sym_is_contiguous": "aten::is_contiguous",
    "aten::lift_fresh_copy": "aten::clone",
    "aten::detach_": "aten::detach",
    "aten::_unsafe_view": "aten::view",
}
# For each, the operator that gives its first result alone, and the arguments that it passes on.
_FIRST_RESULT = {
    "aten::native_layer_norm": ("aten::layer_norm", "input normalized_shape weight bias eps"),
    "aten::native_group_norm": ("aten::group_norm", "input group weight bias eps"),
    "aten::_softmax": ("aten::softmax", "self dim"),
    "aten::_log_softmax": ("aten::log_softmax", "self dim"),
}


@translates(*_RENAMED)
def renamed(out: GraphWriter, call: Call) -> Sequence[Operand]:
    return call_operator(out, call, _RENAMED[call.kind])


@translates(*_FIRST_RESULT)
def first_result(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    kind, names = _FIRST_RESULT[call.kind]
    named = call.named
    if not call.needs_only_first_result or named.get("half_to_float"):
        return None
    return [out.call(kind, *map(named.get, names.split()))]


@translates("aten::max_pool2d_with_indices", "aten::max_pool3d_with_indices")
def pool_without_indices(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    if not call.needs_only_first_result:
        return None
    return call_operator(out, call, call.kind.removesuffix("_with_indices"))


@translates("aten::_native_batch_norm_legit_no_training", "aten::_batch_norm_no_update")
def batch_norm(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [x, weight, bias, mean, variance, momentum, eps]:
            arguments = x, weight, bias, mean, variance, False, momentum, eps, False
            unused = (out.call("aten::new_empty", x, [0]) for _ in call.node.outputs[1:])
            return [out.call("aten::batch_norm", *arguments), *unused]
    return None


@translates("aten::_native_batch_norm_legit_functional")
def training_batch_norm(out: GraphWriter, call: Call) -> Sequence[Operand] | None:
    match call.args:
        case [x, weight, bias, mean, variance, *options]:
            running = [out.call("aten::clone", each) for each in (mean, variance)]
            arguments = x, weight, bias, *running, *options
            if node := out.try_call("aten::native_batch_norm", arguments, {}):
                return [*node.outputs, *running]
    return None


@translates("aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter")
def with_recorded_layout(out: GraphWriter, call: Call) -> None:
    """Decompositions write out strides that suit torch's layout of the tensor, so give it that."""
    meta = call.scope.meta_of(call.node.inputs[0].arg) if call.args else None
    order = _dense_order(meta) if meta else None
    if order is not None and isinstance(call.args[0], Value):
        dense = out.call("aten::contiguous", out.call("aten::permute", call.args[0], order))
        call.args[0] = out.call("aten::permute", dense, sorted(order, key=order.__getitem__))


def _dense_order(meta: TensorMeta) -> list[int] | None:
    """The axes from outermost to innermost, if the tensor has no gaps and starts its storage."""
    sizes, strides = ([size.example or 0 for size in each] for each in (meta.sizes, meta.strides))
    if len(sizes) != len(strides) or meta.storage_offset.example != 0:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    span = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != span:
            return None
        span *= sizes[axis]
    return order
