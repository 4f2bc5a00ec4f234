"""The allow-list: which nodes may run on the device, and the kernel for each.

A model is untrusted, so a name reaches torch only if it is listed here or in `kernels`. No listed
operator writes to its input, draws random numbers, asserts on the device or waits for it.
"""

from functools import cache
from typing import Any

import numpy as np
import torch

from ...ir import Node, Value, constant_of
from ...ir.dtypes import INT32, INT64, DType, is_complex, is_floating
from ...ir.operators import Operator
from ...ir.types import TensorType, holds_tensors
from .arrays import torch_dtype
from .kernels import KERNELS, Kernel


def aten_kinds(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


VIEWS = aten_kinds(
    """reshape flatten unflatten squeeze unsqueeze transpose t permute movedim expand expand_as
    reshape_as select slice narrow chunk split split_with_sizes unbind diagonal unfold"""
)
# `_convolution` is left to be decomposed, which drops the TF32 setting that its trace recorded.
CONVOLUTIONS = aten_kinds("convolution conv1d conv2d conv3d")
PRODUCTS = CONVOLUTIONS | aten_kinds("linear matmul mm bmm addmm baddbmm")
_DIVISIONS = aten_kinds("div floor_divide remainder fmod")
_CASTS = aten_kinds("to type_as")
_FOR_FLOATS = PRODUCTS | aten_kinds(
    """batch_norm layer_norm group_norm instance_norm rms_norm softmax log_softmax
    max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d upsample_nearest1d
    upsample_nearest2d upsample_linear1d upsample_bilinear2d upsample_bicubic2d lstm_cell gru_cell
    gelu silu mish elu selu celu leaky_relu prelu softplus hardtanh hardsigmoid hardswish relu6
    log_sigmoid glu mean var std norm linalg_vector_norm logsumexp lerp"""
)
_FOR_ANY_DTYPE = aten_kinds(
    """add sub rsub mul neg abs sign pow square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10
    log1p sin cos tan atan atan2 sinh cosh tanh erf erfc sigmoid relu floor ceil round trunc
    addcmul addcdiv clamp clamp_min clamp_max minimum maximum where nan_to_num isnan isinf isfinite
    eq ne lt le gt ge logical_and logical_or logical_xor logical_not __and__ __or__ __xor__
    bitwise_and bitwise_or bitwise_xor bitwise_not sum prod cumsum amax amin max min argmax argmin
    any all cat stack repeat flip roll tril triu clone pad constant_pad_nd pixel_shuffle
    zeros ones full arange scalar_tensor zeros_like ones_like full_like
    new_zeros new_ones new_full"""
)
_ON_NUMBERS = aten_kinds("floordiv __not__ Int Float")
_CALLED_DIRECTLY = VIEWS | _DIVISIONS | _FOR_FLOATS | _FOR_ANY_DTYPE
_OWN = {kind for kind in KERNELS if not kind.startswith("cuda::")}  # those come from rewrites only
_ALLOWED = _CALLED_DIRECTLY | _OWN | _CASTS | _ON_NUMBERS | {"prim::Loop"}


def is_allowed(kind: str) -> bool:
    return kind in _ALLOWED


def dtype_of(value: Value) -> DType | None:
    return value.type.dtype if isinstance(value.type, TensorType) else None


def refusal_of(node: Node) -> str | None:
    if not is_allowed(node.kind):
        return "it is not on the GPU's allow-list"
    if node.maybe_operator is None or _is_number_work(node):
        return None
    dtypes = [d for d in map(dtype_of, node.inputs + node.outputs) if d is not None]
    if any(map(is_complex, dtypes)):
        return "complex numbers stay on the CPU"
    if node.kind in _FOR_FLOATS and not all(map(is_floating, dtypes)):
        return "the GPU has it only for floats"
    if node.kind in _DIVISIONS and not is_floating(dtypes[-1]) and not _has_safe_divisor(node):
        return "the GPU does not report an integer division by zero"
    if node.kind in _OWN or node.kind in _CASTS:
        return _refusal_of_own_form(node)
    return None if _is_direct_form(node) else "the GPU does not take this form of it"


def _is_number_work(node: Node) -> bool:
    has_tensors = any(holds_tensors(value.type) for value in node.inputs + node.outputs)
    return node.maybe_operator is not None and not has_tensors


def _has_safe_divisor(node: Node) -> bool:
    divisor = constant_of(node.input(1))
    return divisor is not None and bool(np.all(np.greater(divisor, 0)))


def _refusal_of_own_form(node: Node) -> str | None:
    if node.kind == "aten::index":
        dtypes = [d for d in map(dtype_of, node.input(1).node.inputs) if d is not None]
        if not dtypes or not all(dtype in (INT32, INT64) for dtype in dtypes):
            return "a mask as a subscript makes the host wait for the GPU"
    if node.kind == "aten::scatter" and node.has_named_input("reduce"):
        return "the GPU does not take this form of it"
    return None


def _is_direct_form(node: Node) -> bool:
    """ATen reads a tensor back to the host where it stands for a start or a dimension."""
    takes_position = node.kind in VIEWS and not node.kind.endswith("_as")
    if takes_position and any(holds_tensors(value.type) for value in node.inputs[1:]):
        return False
    return node.kind in _CALLED_DIRECTLY and _overload_for(node.operator) is not None


def kernel_for(node: Node, device: torch.device) -> Kernel:
    if _is_number_work(node):
        number_kernel = node.kernel  # ours, since TorchScript's numbers are not Python's
        return lambda checks, *numbers: number_kernel(*numbers)
    if node.kind in KERNELS:
        return KERNELS[node.kind]
    if node.kind in _CASTS:
        dtype = _result_dtype(node)
        return lambda checks, x, *options: x.to(dtype)
    return _aten_kernel(node, device)


def _result_dtype(node: Node) -> torch.dtype:
    dtype = dtype_of(node.output())
    assert dtype is not None, "every tensor in a group is typed"
    return torch_dtype(dtype)


def _aten_kernel(node: Node, device: torch.device) -> Kernel:
    overload = _overload_for(node.operator)
    names = [argument.name for argument in node.schema.arguments]
    fixed = {}
    if "device" in names:  # a factory, to which the model names the CPU
        fixed = {"device": device, "dtype": _result_dtype(node), "pin_memory": None}
    return lambda checks, *inputs: overload(**dict(zip(names, inputs, strict=True)) | fixed)


@cache
def _overload_for(operator: Operator) -> Any:
    """ATen's overload with the same arguments, or None."""
    if operator.schema.name not in _CALLED_DIRECTLY:
        return None
    packet = getattr(torch.ops.aten, operator.schema.name.removeprefix("aten::"))
    ours = [_outline(a.name, a.type.annotation) for a in operator.schema.arguments]
    for overload in (getattr(packet, name) for name in packet.overloads()):
        if ours == [_outline(a.name, a.type.annotation_str) for a in overload._schema.arguments]:
            return overload
    return None


def _outline(name: str, annotation: str) -> tuple[Any, ...]:
    """Enough of an argument to tell overloads apart."""
    return name, *(word in annotation for word in ("Tensor", "List", "str"))
