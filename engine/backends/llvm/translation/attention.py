"""Attention as one statement."""

from dataclasses import replace

from ....ir.dtypes import BOOL, INT64
from ....ir.sizes import Shape, example_of, round_up
from ....machine import MACHINE
from ....prims.composites import Attention
from ....prims.elementwise import convert, select
from ....prims.term import Term, literal
from ....prims.views import compact, swap_last
from ..program.heads import Attend, Axis
from ..program.statements import Map
from ..program.views import Storage, View
from .formulas import conversion
from .products import ROWS_WORTH_PACKING, panels_of, widened
from .translator import Translator, translates

_QUERIES = 24, 48  # the least and the most in one block
_SKEW = 16  # elements after a row: rows share no set of a cache, and the softmax may overrun


def _firsts(view: View, axes: int, shape: Shape) -> View:
    """At index 0 of its last axes."""
    for axis in range(view.rank - axes, view.rank):
        view = view.sliced(axis, 0, 1)
    return view.broadcast_to(shape)


@translates(Attention)
def _attention(t: Translator, term: Term, op: Attention) -> View:
    query, key, value, scale, *masks = term.operands
    builder, dtype, shape = t.builder, scale.dtype, term.shape
    keys = key.shape[-2]
    is_reused = example_of(shape[-2]) >= ROWS_WORTH_PACKING
    (key_rows, key_panels), (value_rows, value_panels) = (
        panels_of(t, convert(matrix, dtype), dtype, is_reused=is_reused)
        for matrix in (swap_last(key), value)
    )
    queries = widened(t, t.view_of(query), dtype)
    row_length = round_up(keys, key_panels.width) + _SKEW
    fitting = MACHINE.cache_bytes * 3 // 4 // (example_of(row_length) * dtype.itemsize)
    head_bytes = example_of(keys * (query.shape[-1] + shape[-1])) * dtype.itemsize
    # A large block only pays if it saves reading the keys and values from afar.
    block = _QUERIES[fitting >= _QUERIES[1] and head_bytes > MACHINE.cache_bytes // 2]
    # The last key that each query sees.
    last_seen = View.of_new_buffer(INT64, shape[-2:-1], Storage.POSITIONS).with_new_axis(1)
    if not op.is_causal:
        is_limited = masks and masks[-1].dtype == INT64
        last_seen = t.view_of(masks.pop()) if is_limited else View(last_seen.buffer, (), (), keys)
    mask_views = [t.view_of(_additive(compact(mask), scale)) for mask in masks]
    mask_views = [view.broadcast_to((*shape[:-1], keys)) for view in mask_views]
    mask_views = [
        view if view.strides[-1] in (0, 1) else builder.in_order(view) for view in mask_views
    ]
    first_values = _firsts(value_rows, 2, shape)
    operands = (
        _firsts(queries, 1, shape),
        _firsts(key_rows, 2, shape),
        replace(first_values, strides=(*first_values.strides[:-1], value_rows.strides[-1])),
        t.view_of(scale).broadcast_to(shape),
        last_seen.broadcast_to(shape),
        builder.room(dtype, block * row_length, shape),
        *(_firsts(view, 1, shape) for view in mask_views),
    )
    # Heads that were split from one row are most likely joined again, which then takes no copy.
    last, order = term.ndim - 1, queries.broadcast_to((*shape[:-1], query.shape[-1])).axis_order
    order = [*(axis for axis in order if axis != last), last]
    result = builder.allocate(dtype, shape, order)
    statement = Attend(
        *(result, operands, frozenset()),
        features=Axis(query.shape[-1], queries.strides[-1]),
        keys=keys,
        key_stride=key_rows.strides[-1],
        key_panels=key_panels,
        value_panels=value_panels,
        queries=block,
        blind_gives_zeros=op.blind_gives_zeros,
        mask_steps=tuple(view.strides[-1] for view in mask_views),
    )
    axes = [*(axis for axis in result.long_axes if axis != last), last]
    builder.append(statement, axes)
    if dtype == term.dtype:
        return result
    rounded = builder.allocate(term.dtype, shape, order)
    return builder.append(Map(rounded, (result,), frozenset(), conversion(dtype, term.dtype)), axes)


def _additive(mask: Term, like: Term) -> Term:
    if mask.dtype == BOOL:
        return select(mask, literal(0, like.dtype), float("-inf"))
    return convert(mask, like.dtype)
