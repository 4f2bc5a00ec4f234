"""Attention's kernel. An item is a block of queries: their scores, their weights, their results."""

import math
from dataclasses import replace
from functools import partial

from ....ir.sizes import Size, divide_up
from ..machine.arithmetic import arithmetic_for
from ..machine.elementary import across_lanes, exp_of_negative
from ..machine.functions import Function, word
from ..machine.jit import host
from ..machine.values import I8, I32, I64, Value, select
from ..program.heads import Attend
from ..program.statements import ELEMENT_TYPES
from .access import Position
from .blocks import Block, Depth
from .rows import Rows
from .strips import Strip
from .tiles import Tiling
from .writer import Indices, KernelWriter

_SOFTMAX_BYTES = 64  # at a time; narrower vectors go side by side, which hides their latency
_REGISTERS_FOR_A_ROW = 8  # while its exponentials are taken


def write_attention(writer: KernelWriter, head: Attend) -> Size:
    code, columns, dtype = writer.code, writer.kernel.lane_axis, head.target.dtype
    query, key, value, _, last_seen, room, *_ = head.reads
    scoring, mixing = (
        Tiling(arithmetic_for(dtype), p.width) for p in (head.key_panels, head.value_panels)
    )
    element, itemsize = scoring.vector.times(1), dtype.itemsize
    rows = Rows(writer, [key, value], head.queries, scoring.rows)
    scores, row_bytes = (
        code.address(room, Position()),
        code.size(room.buffer.length // head.queries * itemsize),
    )
    queries, weights = (code.stack_array(I64, head.queries) for _ in range(2))
    peaks, scales = (code.stack_array(element, head.queries) for _ in range(2))
    sums = code.stack_array(element, head.queries * mixing.width)
    one_tap = code.stack_words([code.integer(0)]), 1
    code.repeat(
        0, head.queries, 1, lambda n: word(weights, n).store(scores.advance(I8, n * row_bytes))
    )
    rows_at_once = host().vector_registers // _REGISTERS_FOR_A_ROW  # which hides their latency
    can_halve = scoring.vectors % 4 == 0  # Half a panel then still fills a tile.
    most_seen = code.stack_array(I64, 1)

    def seen_by(at: Position) -> Value:
        return (code.read(last_seen, at) + 1).intrinsic("smin", code.size(head.keys))

    def write_item(item: Indices) -> None:
        block = rows.block(item)
        block.note_addresses(query, queries)
        most_seen.store(code.integer(1))
        block.for_each(
            lambda _, at: most_seen.store(most_seen.load(I64).intrinsic("smax", seen_by(at)))
        )
        seen = most_seen.load(I64)

        def score_with(tiling: Tiling, first: Value) -> None:
            steps = head.features.stride * itemsize, head.key_panels.step * itemsize
            depth = Depth(*one_tap, head.features.length, *steps)
            keys = code.address(key, block.batch)
            panel = keys.advance(element, first * code.size(head.key_stride))
            result = scores.advance(element, first), row_bytes
            Block(tiling, depth, queries, block.count, rows.counts, panel, *result).multiply(code)

        def score(first: Value) -> None:
            if not can_halve:
                score_with(scoring, first)
                return
            half = replace(scoring, width=scoring.width // 2)  # of a last panel, if that is enough
            with code.when(seen - first > half.width):
                score_with(scoring, first)
            with code.when(seen - first <= half.width):
                score_with(half, first)

        def find_peak(row: Value, at: Position) -> None:
            own = scores.advance(I8, row * row_bytes)
            peaks.advance(element, row).store(
                _masked_peak(writer, head, at, own, seen_by(at), seen)
            )

        def weigh(count: int, first: Value) -> None:
            numbers = [first + n for n in range(count)]
            own = [scores.advance(I8, row * row_bytes) for row in numbers]
            shifts = [peaks.advance(element, row).load(element) for row in numbers]
            for row, total in zip(numbers, _exponentiate(code, own, shifts, seen), strict=True):
                divisor = select(total.equals(0), int(head.blind_gives_zeros), total)
                scales.advance(element, row).store(1 / divisor)

        def mix(number: Value) -> None:
            across = Strip.part(code, columns, writer.length, number, mixing.width)
            depth = Depth(*one_tap, seen, itemsize, head.value_panels.step * itemsize)
            panel = code.address(value, block.batch.at(columns, across.start))
            result = sums, code.integer(mixing.width * itemsize)
            Block(mixing, depth, weights, block.count, rows.counts, panel, *result).multiply(code)
            block.finish(across, sums, mixing.width, scales)

        code.repeat(0, seen, scoring.width, score)
        block.for_each(find_peak)
        whole = block.count - block.count % rows_at_once
        code.repeat(0, whole, rows_at_once, partial(weigh, rows_at_once))
        code.repeat(whole, block.count, 1, partial(weigh, 1))
        code.repeat(0, code.size(divide_up(writer.length, mixing.width)), 1, mix)

    return writer.for_each_item(rows.items, write_item)


def _masked_peak(
    writer: KernelWriter, head: Attend, at: Position, row: Value, own: Value, seen: Value
) -> Value:
    """Scales and masks the first `own` scores in place, and hides the rest of `seen`.

    It gives the highest, or 0 if all are hidden.
    """
    code, dtype = writer.code, head.target.dtype
    vector = ELEMENT_TYPES[dtype].times(_SOFTMAX_BYTES // dtype.itemsize)
    element, lanes = vector.times(1), vector.lanes
    scale, masks = code.read(head.reads[3], at).splat(lanes), head.reads[6:]

    def scale_and_mask(is_whole: bool, first: Value, peaks: list[Value]) -> list[Value]:
        place = row.advance(element, first)
        is_own = code.lane_numbers(I32.times(lanes)) < (own - first).to(I32).splat(lanes)
        scores = place.load(vector) * scale
        for mask, step in zip(masks, head.mask_steps, strict=True):
            start = code.address(mask, at)
            if step == 0:
                scores += start.load(element).splat(lanes)
            else:
                start = start.advance(element, first)
                scores += start.load(vector) if is_whole else start.load_where(vector, is_own)
        scores = scores if is_whole else select(is_own, scores, -math.inf)
        place.store(scores)
        return [select(scores > peaks[0], scores, peaks[0])]  # a NaN shows in the sum instead

    whole = own - own % lanes
    peaks = [code.constant(vector, -math.inf)]
    peaks = code.fold(0, whole, lanes, peaks, lambda *loop: scale_and_mask(True, *loop))
    peaks = code.fold(whole, seen, lanes, peaks, lambda *loop: scale_and_mask(False, *loop))
    peak = across_lanes(lambda a, b: select(a > b, a, b), peaks[0])
    return select(peak.equals(-math.inf), 0, peak)


def _exponentiate(
    code: Function, rows: list[Value], peaks: list[Value], seen: Value
) -> list[Value]:
    """Turns the scores of these rows into powers, and gives the sum of each row."""
    element = peaks[0].type
    vector = element.times(_SOFTMAX_BYTES * 8 // element.bits)
    shifts = [peak.splat(vector.lanes) for peak in peaks]

    def raise_vectors(first: Value, totals: list[Value]) -> list[Value]:
        updated = []
        for row, shift, total in zip(rows, shifts, totals, strict=True):
            place = row.advance(element, first)
            powers = exp_of_negative(place.load(vector) - shift)
            place.store(powers)
            updated.append(total + powers)
        return updated

    zeros = [code.constant(vector, 0)] * len(rows)
    totals = code.fold(0, seen, vector.lanes, zeros, raise_vectors)
    return [across_lanes(Value.__add__, total) for total in totals]
