"""The torch call for each primitive.

No text of a model reaches torch. No call here writes to an operand, asserts on the device or waits
for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...prims.composites import Gelu, Sigmoid, Silu, Softmax
from ...prims.elementwise import Check, Convert, Select
from ...prims.indexing import Gather, Scatter
from ...prims.joins import Concat, Pad
from ...prims.loops import Carried, Loop, LoopResult
from ...prims.products import Convolution, Matmul
from ...prims.reductions import Reduce, Scan
from ...prims.sources import Iota, Parameter
from ...prims.term import Elementwise, Literal, Primitive
from ...prims.views import Broadcast, Reshape, Slice, Transpose, Unfold
from .arrays import torch_dtype
from .calls import Call, Finite, InRange
from .checks import Checks

Kernel = Callable[..., Any]  # takes the run's `Checks`, the primitive and the operands

_NAMED_AS_IN_TORCH = """add subtract multiply divide absolute bitwise_and bitwise_or bitwise_xor
    bitwise_not less less_equal not_equal maximum minimum fmod sqrt exp expm1 log log1p tanh erf
    sin cos tan asin acos atan2 sinh cosh floor trunc"""
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _NAMED_AS_IN_TORCH.split()},
    "negate": torch.neg,
    "equal": torch.eq,
    "power": torch.pow,
    "rint": torch.round,
    "quotient": partial(torch.div, rounding_mode="trunc"),
}
_COMBINERS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}
_OF_BOOLS = {"sum": "amax", "prod": "amin"}


def _combiner(op: Elementwise, x: Tensor) -> str:
    name = _COMBINERS[op.name]
    return _OF_BOOLS.get(name, name) if x.dtype == torch.bool else name


def _reduce(checks: Checks, op: Reduce, x: Tensor) -> Tensor:
    match _combiner(op.combiner, x):
        case "sum":
            return x.sum(op.axes, keepdim=True, dtype=x.dtype)
        case "prod":
            for axis in op.axes:
                x = x.prod(axis, keepdim=True, dtype=x.dtype)
            return x
        case name:
            return (x.amax if name == "amax" else x.amin)(op.axes, keepdim=True)


def _scan(checks: Checks, op: Scan, x: Tensor) -> Tensor:
    name = _combiner(op.combiner, x)
    if name in ("amax", "amin"):
        return (x.cummax if name == "amax" else x.cummin)(op.axis).values
    wide = torch.float64 if x.is_floating_point() else x.dtype  # or a long one would drift
    return (x.cumsum if name == "sum" else x.cumprod)(op.axis, dtype=wide).to(x.dtype)


def _scatter(checks: Checks, op: Scatter, x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    """Along one joined axis, since `index_put` has no combiner but the sum."""
    index, count = indices[0], len(indices)
    for size, inner in zip(x.shape[1:], indices[1:], strict=False):
        index = torch.add(inner, index, alpha=size)
    rows, rest = x.flatten(0, count - 1), x.shape[count:]
    updates = updates.expand((*index.shape, *rest)).reshape(-1, *rest)
    places = index.reshape(-1, *[1] * len(rest)).expand(updates.shape)
    if op.combiner is None:
        return rows.scatter(0, places, updates).reshape(x.shape)
    if x.dtype == torch.bool:  # of which a card has no atomic maximum
        rows, updates = rows.int(), updates.int()
    result = rows.scatter_reduce(0, places, updates, _combiner(op.combiner, x))
    return result.reshape(x.shape).to(x.dtype)


def _slice(checks: Checks, op: Slice, x: Tensor) -> Tensor:
    first, last = sorted([op.start, op.start + (op.count - 1) * op.step])
    part: Tensor = torch.ops.aten.slice(x, op.axis, first, last + 1, abs(op.step))
    return part.flip(op.axis) if op.step < 0 else part


def _unfold(checks: Checks, op: Unfold, x: Tensor) -> Tensor:
    return x.unfold(op.axis, (op.taps - 1) * op.dilation + 1, op.step)[..., :: op.dilation]


def _pad(checks: Checks, op: Pad, x: Tensor, fill: Any) -> Tensor:
    if not isinstance(fill, Tensor):
        return torch.constant_pad_nd(x, [n for pair in op.amounts[::-1] for n in pair], fill)
    is_inside = _pad(checks, op, torch.ones_like(x, dtype=torch.bool), False)
    return torch.where(is_inside, _pad(checks, op, x, 0), fill)


def _check(checks: Checks, op: Check, x: Tensor, holds: Tensor) -> Tensor:
    checks.require(holds, op.reason)
    return x.expand(torch.broadcast_shapes(x.shape, holds.shape))  # type: ignore[no-untyped-call]


def _in_range(checks: Checks, op: InRange, index: Tensor) -> Tensor:
    is_safe = op.extremes is not None and op.extremes[0] >= 0 and op.extremes[1] < op.size
    return index if is_safe else checks.bounded(index, op.size)


def _finite(checks: Checks, op: Finite, x: Tensor) -> Tensor:
    holds = x.sum(dtype=torch.float32) * 0 == 0  # fewer kernels than `isfinite`
    checks.require(holds, "the input of a fused convolution is not finite")
    return x


KERNELS: dict[type[Primitive], Kernel] = {
    Literal: lambda checks, op: torch.full(
        (), op.value, dtype=torch_dtype(op.dtype), device=checks.device
    ),
    Iota: lambda checks, op: torch.arange(op.count, device=checks.device),
    Elementwise: lambda _, op, *operands: _ELEMENTWISE[op.name](*operands),
    Select: lambda _, op, *operands: torch.where(*operands),
    Convert: lambda _, op, x: x.to(torch_dtype(op.dtype)),
    Check: _check,
    Reshape: lambda _, op, x: x.reshape(op.shape),
    Transpose: lambda _, op, x: x.permute(op.order),
    Broadcast: lambda _, op, x: x.expand(op.shape),
    Slice: _slice,
    Unfold: _unfold,
    Concat: lambda _, op, *parts: torch.cat(parts, op.axis),
    Pad: _pad,
    Reduce: _reduce,
    Scan: _scan,
    Gather: lambda _, op, x, *indices: torch.ops.aten.index.Tensor(x, indices),
    Scatter: _scatter,
    LoopResult: lambda _, op, results: results[op.position],
    Sigmoid: lambda _, op, x: x.sigmoid(),
    Silu: lambda _, op, x: functional.silu(x),
    Gelu: lambda _, op, x: functional.gelu(x, approximate="tanh" if op.by_tanh else "none"),
    Softmax: lambda _, op, x: x.log_softmax(op.axis) if op.is_log else x.softmax(op.axis),
    Call: lambda _, op, *operands: op.function(*operands, *op.options),
    InRange: _in_range,
    Finite: _finite,
}


def has_kernel(op: Primitive) -> bool:
    """The program itself runs loops, and a product always becomes a `Call`."""
    if isinstance(op, Elementwise):
        return op.name in _ELEMENTWISE
    return type(op) in KERNELS or isinstance(op, Parameter | Carried | Loop | Matmul | Convolution)
