"""Tiles of bytes that are mostly small, on a CPU whose quick products of bytes may saturate.

Each tile looks at its rows, and goes the slower way if any could. Both ways are exact.
"""

from dataclasses import dataclass
from functools import partial

from ..machine.arithmetic import SMALL_BYTE, SMALL_BYTES, pair_sums
from ..machine.functions import Function, word
from ..machine.values import I8, I16, I32, I64, POINTER, Value
from .tiles import Tile, Tiling


@dataclass(frozen=True)
class ByteTiling(Tiling):
    """A row's steps are adjacent. Its own arithmetic is the slower way."""

    def write_body(self, code: Function, tile: Tile, rows: int) -> None:
        with code.when(self._has_only_small_pairs(code, tile, rows)):
            Tiling(SMALL_BYTES, self.width, self.abreast, self.streams).write_body(code, tile, rows)
            code.finish()
            code.begin(code.fresh_name())
        super().write_body(code, tile, rows)

    def _has_only_small_pairs(self, code: Function, tile: Tile, rows: int) -> Value:
        vector, lanes = self.vector, self.vector.lanes
        starts = [word(tile.rows, row).load(POINTER) for row in range(rows)]
        ones, whole = code.constant(I8.times(4 * lanes), 1), tile.run - tile.run % lanes
        numbers = code.vector([code.constant(I32, lane) for lane in range(lanes)])
        is_in_rest = numbers < (tile.run - whole).to(I32).splat(lanes)

        def scan(offset: Value, is_rest: bool, step: Value, carried: list[Value]) -> list[Value]:
            (highest,) = carried
            for start in starts:
                place = start.advance(I8, offset).advance(I32, step)
                steps = place.load_where(vector, is_in_rest) if is_rest else place.load(vector)
                highest = highest.intrinsic("smax", pair_sums(steps, ones))
            return [highest]

        def scan_run(tap: Value, carried: list[Value]) -> list[Value]:
            offset = word(tile.taps, tap).load(I64) + tile.offset
            carried = code.fold(0, whole, lanes, carried, partial(scan, offset, False))
            return code.fold(whole, tile.run, lanes, carried, partial(scan, offset, True))

        zeros = code.constant(I16.times(2 * lanes), 0)
        (highest,) = code.fold_once_or_more(tile.tap_count, [zeros], scan_run)
        return (highest > 2 * SMALL_BYTE).as_bits().equals(0)
