"""Finds what torch does in one kernel: a replay of a small model costs by the kernel."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...ir.dtypes import BOOL, FLOAT16, FLOAT32, is_floating
from ...ir.sizes import product
from ...prims.composites import Attention, Composite, Normalize
from ...prims.computation import Computation
from ...prims.elementwise import Select, maximum, minimum
from ...prims.indexing import Gather, Scatter
from ...prims.joins import Pad
from ...prims.products import Convolution, Matmul
from ...prims.reductions import Reduce, neutral
from ...prims.rewrites import Rule, Uses, merge_products, rewritten
from ...prims.rewrites.simplify import simplify
from ...prims.sources import Iota
from ...prims.term import Literal, Term, add, divide, multiply
from ...prims.views import Unfold, View, compact, full, reshape
from ...prims.weights import evaluated, number_in
from . import calls
from .calls import (
    Call,
    Finite,
    HostNumber,
    InRange,
    function_of,
    on_host,
    product_in,
    replacing,
    without_bias,
)
from .fusing import with_formulas
from .half import in_half_precision, keep_narrow
from .kernels import has_kernel
from .splitting import split_product

_FEWEST_FUSED_CHANNELS = 8  # the fused kernel is reported to be slow on an image's three


def with_few_kernels(computation: Computation, half: bool, split: bool) -> Computation:
    """`half` and `split` say how float32 layers reach tensor cores, if they do."""
    while any(map(_is_unclaimed, computation.terms())):
        computation = rewritten(computation, _expand)
    computation = rewritten(merge_products(computation), keep_narrow, _unless_known(_cap_first))
    if split:
        computation = rewritten(computation, _unless_known(split_product))
    layers = _product, _fuse_relu, _pool, _normalize, _attend, _mean
    computation = rewritten(computation, _unless_known(*layers, partial(_bias, half)))
    if half:
        computation = in_half_precision(computation)
    computation = with_formulas(rewritten(computation, simplify))
    return rewritten(computation, _unless_known(_pad_with_number, _bound_indices))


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


def _bias(half: bool, term: Term, uses: Uses) -> Term | None:
    """A linear layer takes its bias, except in float32, where a formula adds it sooner."""
    sums, bias = without_bias(term, -1)
    if bias is None or function_of(sums) is not functional.linear or len(sums.operands) > 2:
        return None
    if uses[sums] > 1 or (term.dtype == FLOAT32 and not half):
        return None
    return replacing(term, sums.op, *sums.operands, bias)


def _cap_first(term: Term, uses: Uses) -> Term | None:
    """Keeps `relu6` whole for a formula, where `_fuse_relu` would take its lower half."""
    if term.op != minimum or not _is_relu(inner := term.operands[1]) or uses[inner] > 1:
        return None
    (cap, _), (zero, x) = term.operands, inner.operands
    if cap.ndim or not (number_in(cap) or 0) > 0:
        return None
    return replacing(term, maximum, zero, replacing(term, minimum, cap, x))


def _is_relu(term: Term) -> bool:
    return term.op == maximum and not term.operands[0].ndim and number_in(term.operands[0]) == 0


def _fuse_relu(term: Term, uses: Uses) -> Term | None:
    """`relu(conv(x) + bias)` and `relu(conv(x) + bias + skip)` become one call."""
    if not _is_relu(term) or term.ndim != 4 or uses[source := term.operands[1]] > 1:
        return None
    with_skip = [source.operands, source.operands[::-1]] if source.op == add else []
    for layer, *skips in [(source,), *with_skip]:
        sums, bias = without_bias(layer, 1)
        fits = all(x.shape == term.shape for x in (sums, *skips))  # cuDNN does not broadcast
        if fits and uses[layer] == uses[sums] == 1 and _is_fusible(sums):
            assert isinstance(sums.op, Call)
            x, filters = sums.operands
            bias = _zeros(filters) if bias is None else bias
            fused = replace(sums.op, function=calls.convolve_relu)
            return replacing(term, fused, _finite(x), filters, bias, *map(_finite, skips))
    return None


def _zeros(filters: Term) -> Term:
    return reshape(full((filters.shape[0], 1), 0, filters.dtype), filters.shape[:1])


def _is_fusible(sums: Term) -> bool:
    if function_of(sums) is not calls.convolve:
        return False
    x, filters = sums.operands
    is_plain = (
        filters.is_known and x.shape[1] == filters.shape[1] and sums.dtype in (FLOAT32, FLOAT16)
    )
    return is_plain and filters.shape[1] >= _FEWEST_FUSED_CHANNELS


def _finite(x: Term) -> Term:
    """cuDNN does not promise that its fused ReLU passes NaN on, so such a call goes to NumPy.

    Short of an overflow, convolutions keep a checked input finite.
    """
    return x if _is_checked(x) else replacing(x, Finite(), x)


def _is_checked(x: Term) -> bool:
    sums, bias = without_bias(x, 1)
    if function_of(sums) is calls.convolve and (bias is None or bias.is_known):
        return _is_checked(sums.operands[0])
    return function_of(x) is calls.convolve_relu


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


def _pad_with_number(term: Term, uses: Uses) -> Term | None:
    if not isinstance(term.op, Pad) or (fill := on_host(term.operands[1])) is None:
        return None
    return replacing(term, term.op, term.operands[0], fill)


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
