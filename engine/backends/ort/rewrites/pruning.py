"""Skips the rows that nobody reads.

A classifier keeps one token of its last layer, and a language model often only the last. All that
works row by row before such a selection can do so on the selected rows alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..builder import POINTWISE, Operand, in_order
from ..sizes import Size, product
from ..tensors import reshape, take
from .driver import altered


class _Selection(NamedTuple):
    """Of rows laid out as [outer, size, inner], those at `place` on the middle axis."""

    outer: Size
    size: Size
    inner: Size
    place: Operand


def prune_rows(results: Sequence[Operand]) -> list[Operand]:
    operands = in_order(results)
    wanted = _selections(operands, results)
    pruned: dict[Operand, Operand] = {}  # as matrices
    replaced: dict[Operand, Operand] = {}
    for x in operands:
        inputs = [y and replaced[y] for y in x.inputs]
        replaced[x] = x if tuple(inputs) == x.inputs else altered(x, inputs)
        if (selection := wanted[x]) and (positions := _row_inputs(x)):
            for i in positions:
                inputs[i] = pruned.get(x.input(i)) or _select(replaced[x.input(i)], selection)
            pruned[x] = _on_rows(x, inputs, selection)
        elif _selection_by(x) and x.source in pruned:
            replaced[x] = reshape(pruned[x.source], x.shape)
    return [replaced[result] for result in results]


def _selections(
    operands: list[Operand], results: Sequence[Operand]
) -> dict[Operand, _Selection | None]:
    """For each operand, the selection that all its users make, if there is one."""
    wanted: dict[Operand, _Selection | None] = dict.fromkeys(results)
    for x in reversed(operands):
        passed = dict.fromkeys(_row_inputs(x), wanted[x]) or {0: _selection_by(x)}
        for position, y in enumerate(x.inputs):
            if y and wanted.setdefault(y, passed.get(position)) != passed.get(position):
                wanted[y] = None
    return wanted


def _selection_by(x: Operand) -> _Selection | None:
    if x.op != "Gather" or x.input(1).rank or x.attributes["axis"] >= x.source.rank - 1:
        return None
    axis, shape = x.attributes["axis"], x.source.shape
    return _Selection(product(shape[:axis]), shape[axis], product(shape[axis + 1 : -1]), x.input(1))


def _row_inputs(x: Operand) -> list[int]:
    """The inputs whose rows each make one row of `x`; none if `x` does not work that way."""
    if x.op == "Gemm" or (x.op == "LayerNormalization" and x.attributes["axis"] == -1):
        return [0]
    if x.op == "Reshape":
        return [0] if x.source.shape[-1:] == x.shape[-1:] else []
    if x.op not in POINTWISE:
        return []
    positions = [i for i in range(len(x.inputs)) if x.input(i).rank > 1]
    return positions if all(x.input(i).shape == x.shape for i in positions) else []


def _select(x: Operand, selection: _Selection) -> Operand:
    outer, size, inner, place = selection
    rows = take(reshape(x, (outer, size, inner, x.shape[-1])), 1, place)
    return reshape(rows, (product([outer, inner]), x.shape[-1]))


def _on_rows(x: Operand, inputs: list[Operand | None], selection: _Selection) -> Operand:
    if x.op == "Reshape" and inputs[0]:
        return inputs[0]
    return altered(x, inputs, shape=(product([selection.outer, selection.inner]), x.shape[-1]))
