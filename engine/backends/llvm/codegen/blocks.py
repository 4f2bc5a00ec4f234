"""Multiplies a block of rows with one panel: in tiles, and in chunks that the cache can hold."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....ir.sizes import Size
from ..machine.functions import word
from ..machine.values import I8, Value, select
from .access import KernelFunction
from .tiles import CACHE_LINE, TakeSums, Tile, Tiling

# Called with the first row of a tile, the number of its rows, and the address of its sums.
TileHook = Callable[[Value, Value, Value], None]


@dataclass(frozen=True)
class Depth:
    """A row has a run of elements at each of some offsets. Steps and offsets count bytes."""

    taps: Value
    tap_count: Size
    run: Size | Value
    left_step: Size
    panel_step: Size
    panel_gap: Size = 0


class Chunk(NamedTuple):
    """A part of the depth: the same steps of the runs at some taps."""

    tap: Value
    taps: Value
    start: Value
    length: Value
    lead: Value  # Every chunk fetches so many steps ahead, or gaps would be left.


@dataclass(frozen=True)
class Block:
    tiling: Tiling
    depth: Depth
    rows: Value  # an array with the address of each
    row_count: Value
    possible_counts: Collection[int] | None  # None if they are not known
    panel: Value
    sums: Value
    sums_step: Value
    # From a whole tile's first row, what takes its sums straight from the registers.
    direct: Callable[[Value], TakeSums] | None = None

    def multiply(
        self, code: KernelFunction, before: TileHook | None = None, after: TileHook | None = None
    ) -> None:
        """The hooks run around the last work on each tile. With `after`, the sums do not last."""
        depth, chunk = self.depth, self.tiling.chunk
        run = depth.run if isinstance(depth.run, Value) else code.size(depth.run)
        tap_count, zero = code.size(depth.tap_count), code.integer(0)
        steps = None if isinstance(depth.run, Value) else depth.run * depth.tap_count
        if isinstance(steps, int) and steps <= chunk:
            whole = Chunk(zero, tap_count, zero, run, code.integer(steps))
            self._multiply_chunk(code, whole, before, after, after is None)
            return
        taps_at_once = (code.integer(chunk) // run).intrinsic("smax", 1)
        longest = taps_at_once.intrinsic("smin", tap_count) * run.intrinsic("smin", chunk)

        def multiply_chunk(tap: Value, start: Value) -> None:
            taps = (tap_count - tap).intrinsic("smin", taps_at_once)
            length = (run - start).intrinsic("smin", chunk)
            is_last = (tap + taps).equals(tap_count) & (start + length).equals(run)

            def if_last(hook: TileHook, *tile: Value) -> None:
                with code.when(is_last):
                    hook(*tile)

            hooks = (hook and partial(if_last, hook) for hook in (before, after))
            part = Chunk(tap, taps, start, length, longest)
            self._multiply_chunk(code, part, next(hooks), next(hooks), True)

        code.repeat(
            0,
            tap_count,
            taps_at_once,
            lambda tap: code.repeat(0, run, chunk, partial(multiply_chunk, tap)),
        )

    def _multiply_chunk(
        self,
        code: KernelFunction,
        chunk: Chunk,
        before: TileHook | None,
        after: TileHook | None,
        keeps_sums: bool,
    ) -> None:
        depth, tiling, (tap, taps, start, length, lead) = self.depth, self.tiling, chunk
        whole_run = depth.run if isinstance(depth.run, Value) else code.size(depth.run)
        left_step, panel_step = code.size(depth.left_step), code.size(depth.panel_step)
        panel = self.panel.advance(I8, (tap * whole_run + start) * panel_step)
        tiles = (self.row_count + (tiling.rows - 1)) // tiling.rows
        last_first = (self.row_count - tiling.fewest_rows).intrinsic("smax", 0)
        # Each tile fetches a part of what follows the chunk, so that memory keeps up.
        pace = code.integer(0)
        if depth.panel_step == tiling.row_bytes:
            parts = tiles * (tiling.passes * tiling.streams)
            pace = ((parts + (tiling.row_bytes - 1)) // parts).intrinsic("smin", CACHE_LINE)

        def first_row(number: Value) -> Value:
            """A short last tile takes rows from the one before it."""
            first = (number * tiling.rows).intrinsic("smin", last_first)
            return select(number < tiles, first, self.row_count)

        def multiply_tile(number: Value) -> None:
            first = first_row(number)
            count = first_row(number + 1) - first
            sums = self.sums.advance(I8, first * self.sums_step) if keeps_sums else self.sums
            tile = Tile(
                sums=sums,
                sums_step=self.sums_step,
                adds=tap | start,
                rows=word(self.rows, first),
                taps=word(depth.taps, tap),
                tap_count=taps,
                offset=start * left_step,
                run=length,
                left_step=left_step,
                panel=panel,
                panel_step=panel_step,
                panel_gap=code.size(depth.panel_gap),
                ahead=panel.advance(
                    I8, lead * tiling.row_bytes + taps * length * number * tiling.passes * pace
                ),
                pace=pace,
            )
            if before:
                before(first, count, sums)
            heights, done = self._tile_heights(), code.fresh_name()
            if self.direct:
                heights.remove(tiling.rows)
                other = code.fresh_name()
                code.jump_if(count.differs(tiling.rows), other)
                tiling.multiply_here(code, tile, tiling.rows, self.direct(first))
                code.jump(done)
                code.begin(other)
            if heights:
                may_unroll = tiling.gains_by_unrolling(depth.left_step, depth.panel_step, depth.run)
                tiling.multiply(code, tile, count, heights, may_unroll)
                if after:
                    after(first, count, sums)
            code.jump(done)
            code.begin(done)

        code.repeat(0, tiles, 1, multiply_tile)

    def _tile_heights(self) -> list[int]:
        """All that `first_row` can leave: of the last tile, the one before it, and the first."""
        whole, heights = self.tiling.rows, set()
        for count in self.possible_counts or range(1, whole + 1):
            last = min(count, max(count % whole or whole, self.tiling.fewest_rows))
            heights |= {last, (count - last) % whole, min(count - last, whole)}
        return sorted(heights - {0})


def block_counts(total: Size, each: Size) -> set[int] | None:
    """How many rows the blocks of so many may have."""
    if isinstance(total, int) and isinstance(each, int):
        return {min(total, each), total % each or each}
    return None
