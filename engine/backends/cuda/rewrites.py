"""Finds what torch does in one kernel: a replay of a small model costs by the kernel."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...ir.dtypes import BOOL, FLOAT16, FLOAT32, is_floating
from ...ir.sizes import product
from ...prims.composites import Attention, Composite, Normalize
from ...prims.computation import Computation
from ...prims.elementwise import Select, maximum, minimum, sqrt
from ...prims.indexing import Gather, Scatter
from ...prims.joins import Pad
from ...prims.products import Convolution, Matmul
from ...prims.reductions import Reduce, neutral
from ...prims.rewrites import Rule, Uses, merge_products, rewritten
from ...prims.rewrites.simplify import simplify
from ...prims.sources import Iota
from ...prims.term import Literal, Term, add, divide, multiply, subtract
from ...prims.views import Unfold, View, compact, full, reshape
from ...prims.weights import evaluated, number_in
from . import calls
from .calls import Call, Finite, HostNumber, InRange, function_of, on_host, product_in, replacing
from .half import keep_narrow
from .kernels import has_kernel

_FEWEST_FUSED_CHANNELS = 8  # the fused kernel is reported to be slow on an image's three


def with_few_kernels(computation: Computation) -> Computation:
    while any(map(_is_unclaimed, computation.terms())):
        computation = rewritten(computation, _expand)
    computation = rewritten(merge_products(computation), keep_narrow)
    layers = _product, _bias, _fuse_relu, _pool, _normalize, _attend
    computation = rewritten(computation, _unless_known(*layers, _mean, _scale_and_shift, _rsqrt))
    return rewritten(computation, simplify, _unless_known(_clamp, _pass_number, _bound_indices))


def _unless_known(*rules: Rule) -> Rule:
    """Known terms stay as they are, for NumPy to make weights of."""

    def first_match(term: Term, uses: Uses) -> Term | None:
        found = (rule(term, uses) for rule in rules if not term.is_known)
        return next((better for better in found if better is not None), None)

    return first_match


def _is_unclaimed(term: Term) -> bool:
    op = term.op
    if term.is_known or not isinstance(op, Composite):
        return False
    if isinstance(op, Normalize):
        first = term.ndim - len(op.axes)
        is_layer = all(x.shape == term.shape[first:] for x in term.operands[1:])
        return not is_layer or op.axes != tuple(range(first, term.ndim))
    if isinstance(op, Attention):  # torch takes a mask or is causal, but not both
        return len(term.operands) + op.is_causal > 5
    return not has_kernel(op)


def _expand(term: Term, uses: Uses) -> Term | None:
    if isinstance(term.op, Composite) and _is_unclaimed(term):
        return term.op.expand(*term.operands)
    return None


def _product(term: Term, uses: Uses) -> Term | None:
    return product_in(term.dtype, term) if isinstance(term.op, Matmul | Convolution) else None


def _bias(term: Term, uses: Uses) -> Term | None:
    if term.op != add:
        return None
    sums, bias = term.operands
    if function_of(sums) not in (functional.linear, calls.convolve):
        return None
    if len(sums.operands) > 2 or uses[sums] > 1 or sums.shape != term.shape:
        return None
    axis = 1 if function_of(sums) is calls.convolve else term.ndim - 1
    along_axis = (term.shape[axis], *[1] * (term.ndim - axis - 1))
    if bias.shape[-len(along_axis) :] != along_axis or bias.numel != term.shape[axis]:
        return None
    return replacing(term, sums.op, *sums.operands, reshape(bias, [bias.numel]))


def _fuse_relu(term: Term, uses: Uses) -> Term | None:
    """`relu(conv(x))` and `relu(conv(x) + skip)` become one call."""
    if term.op != maximum or term.operands[0].ndim or number_in(term.operands[0]) != 0:
        return None
    source = term.operands[1]
    choices = [source.operands, source.operands[::-1]] if source.op == add else [(source,)]
    for sums, *skips in choices if uses[source] == 1 else ():
        fits = all(x.shape == term.shape for x in (sums, *skips))  # cuDNN does not broadcast
        if fits and uses[sums] == 1 and _is_fusible(sums):
            assert isinstance(sums.op, Call)
            x, filters, *biases = sums.operands
            bias = biases[0] if biases else _zeros(filters)
            fused = replace(sums.op, function=calls.convolve_relu)
            return replacing(term, fused, _finite(x), filters, bias, *map(_finite, skips))
    return None


def _zeros(filters: Term) -> Term:
    return reshape(full((filters.shape[0], 1), 0, filters.dtype), filters.shape[:1])


def _is_fusible(sums: Term) -> bool:
    if function_of(sums) is not calls.convolve or sums.ndim != 4:
        return False
    x, filters, *_ = sums.operands
    is_plain = (
        filters.is_known and x.shape[1] == filters.shape[1] and sums.dtype in (FLOAT32, FLOAT16)
    )
    return is_plain and filters.shape[1] >= _FEWEST_FUSED_CHANNELS


def _finite(x: Term) -> Term:
    """cuDNN does not promise that its fused ReLU passes NaN on, so such a call goes to NumPy.

    Short of an overflow, convolutions keep a checked input finite.
    """
    source = x
    while function_of(source) is calls.convolve:
        source = source.operands[0]
    return x if function_of(source) is calls.convolve_relu else replacing(x, Finite(), x)


def _pool(term: Term, uses: Uses) -> Term | None:
    """Any other reduction of windows is one kernel too, but it reads a padded copy."""
    if not isinstance(term.op, Reduce) or not is_floating(term.dtype):
        return None
    x, combiner = term.operands[0], term.op.combiner
    windows: list[Unfold] = []
    while isinstance(x.op, Unfold):
        windows.insert(0, x.op)
        x = x.operands[0]
    count = len(windows)
    shape = term.operands[0].shape[: x.ndim]
    if count not in (2, 3) or [w.axis for w in windows] != list(range(2, x.ndim)):
        return None
    if term.shape != (*shape, *[1] * count):
        return None
    taps, step, dilation = zip(*((w.taps, w.step, w.dilation) for w in windows), strict=True)
    padding: tuple[Any, ...] = (0,) * count
    if isinstance(x.op, Pad) and number_in(x.operands[1]) == neutral(combiner, x.dtype):
        margins = tuple(before for before, _ in x.op.amounts[2:])
        is_even = x.op.amounts == ((0, 0), (0, 0), *zip(margins, margins, strict=True))
        if is_even and all(2 * n <= size for n, size in zip(margins, taps, strict=True)):
            x, padding = x.operands[0], margins
    if combiner == maximum:
        op = Call(calls.max_pool, (taps, step, padding, dilation))
    elif combiner == add and dilation == (1, 1):
        op = Call(calls.sum_pool, (taps, step, padding, 1))
    else:
        return None
    return reshape(Term(op, (x,), term.dtype, shape), term.shape)


def _normalize(term: Term, uses: Uses) -> Term | None:
    if not isinstance(op := term.op, Normalize):
        return None
    return replacing(term, Call(calls.layer_norm, (len(op.axes), op.eps)), *term.operands)


def _attend(term: Term, uses: Uses) -> Term | None:
    if not isinstance(term.op, Attention):
        return None
    query, key, value, scale, *masks = term.operands
    if (factor := on_host(scale)) is None:  # torch takes only a number
        query, factor = replacing(query, multiply, query, scale), HostNumber(1.0, scale.dtype)()
    masks = [_additive(compact(mask), query) for mask in masks]
    op = Call(calls.attend, (term.op.is_causal,))
    return replacing(term, op, query, key, value, factor, *masks)


def _additive(mask: Term, query: Term) -> Term:
    """All layers share it. torch would turn bools into floats anew in each."""
    mask = reshape(mask, (*[1] * (query.ndim - mask.ndim), *mask.shape))
    if mask.dtype != BOOL:
        return mask
    return Select()(mask, query.like(0), query.like(-np.inf))


def _mean(term: Term, uses: Uses) -> Term | None:
    if term.op != divide or not isinstance(op := (sums := term.operands[0]).op, Reduce):
        return None
    x, count = sums.operands[0], term.operands[1].op
    if op.combiner != add or uses[sums] > 1 or not isinstance(count, Literal):
        return None
    is_mean = count.value == product(x.shape[axis] for axis in op.axes)
    return replacing(term, Call(torch.mean, (op.axes, True)), x) if is_mean else None


def _scale_and_shift(term: Term, uses: Uses) -> Term | None:
    """As a batch norm does."""
    if term.op != add or (scaled := term.operands[0]).op != multiply or uses[scaled] > 1:
        return None
    (x, scale), shift = scaled.operands, term.operands[1]
    if not is_floating(term.dtype) or not all(y.is_known and y.ndim for y in (scale, shift)):
        return None
    return replacing(term, Call(torch.addcmul), shift, x, scale)


def _rsqrt(term: Term, uses: Uses) -> Term | None:
    if term.op != divide or term.operands[1].op != sqrt:
        return None
    one, root = term.operands
    is_reciprocal = one.op == Literal(1, term.dtype)
    return replacing(term, Call(torch.rsqrt), *root.operands) if is_reciprocal else None


def _clamp(term: Term, uses: Uses) -> Term | None:
    if term.op not in (maximum, minimum) or term.dtype == BOOL:
        return None
    if (bound := on_host(term.operands[0])) is None:
        return None
    x = term.operands[1]
    if term.op == maximum:
        return replacing(term, Call(torch.clamp_min), x, bound)
    if function_of(x) is torch.clamp_min and uses[x] == 1:
        return replacing(term, Call(torch.clamp), *x.operands, bound)
    return replacing(term, Call(torch.clamp_max), x, bound)


def _pass_number(term: Term, uses: Uses) -> Term | None:
    """A kernel loads whole vectors only if no operand is broadcast."""
    if term.op not in (add, subtract, multiply, divide) and not isinstance(term.op, Pad):
        return None
    x, other = term.operands
    number = on_host(other)
    return None if number is None else replacing(term, term.op, x, number)


def _bound_indices(term: Term, uses: Uses) -> Term | None:
    if not isinstance(term.op, Gather | Scatter):
        return None
    first = 1 if isinstance(term.op, Gather) else 2
    pairs = zip(term.operands[first:], term.operands[0].shape, strict=False)
    indices = (_in_range(index, size) for index, size in pairs)
    return replacing(term, term.op, *term.operands[:first], *indices)


def _in_range(index: Term, size: Any) -> Term:
    source, extremes = index, None
    while isinstance(source.op, View) and not source.is_known:
        source = source.operands[0]
    if isinstance(source.op, Iota):
        extremes = 0, source.op.count - 1
    elif source.is_known:
        items = evaluated(source)
        extremes = int(items.min()), int(items.max())
    return replacing(index, InRange(size, extremes), index)
