"""Tiles that skip the zeros of their rows, as `relu` leaves them. The weights must be finite.

Each tile counts its zeros, and goes either way. Both add the same terms in the same order, so a
row's result does not depend on its neighbours.
"""

from dataclasses import dataclass
from functools import partial

from ....ir.sizes import Size
from ..machine.functions import Function, word
from ..machine.jit import host
from ..machine.values import I1, I8, I64, POINTER, Value
from ..program.heads import ZERO_SCAN
from ..program.statements import ELEMENT_TYPES
from .tiles import CACHE_LINE, Tile, Tiling

_IN_FLIGHT = 8  # native multiply-adds that a CPU works on at a time; fewer sums leave it idle
_OVERHEAD = 3  # of a step, in multiply-adds of a vector


@dataclass(frozen=True)
class SparseTiling(Tiling):
    """A row's elements are adjacent, and each of its runs has at least `ZERO_SCAN`."""

    @property
    def chunk(self) -> int:
        """One word then tells a row's zeros, and the first cache holds the weights."""
        return ZERO_SCAN

    def gains_by_unrolling(self, left_step: Size, panel_step: Size, run: Size | Value) -> bool:
        return False

    def write_body(self, code: Function, tile: Tile, rows: int) -> None:
        bits = [self._nonzero_bits(tile, row) for row in range(rows)]
        if rows > 1:  # one row is bound by reading the weights, so any zero helps it
            nonzero = sum((each.intrinsic("ctpop") for each in bits), code.integer(0))
            fewest = _IN_FLIGHT * host().native_vector_bytes // host().vector_bytes
            step = max(self.vectors, fewest) + _OVERHEAD
            with code.when(nonzero * step > tile.run * (rows * self.vectors)):
                super().write_body(code, tile, rows)
                code.finish()
                code.begin(code.fresh_name())
        words = code.stack_words(bits)
        fetched = tile.run * tile.pace * self.passes // rows  # by each row

        def multiply_row(row: Value) -> None:
            if rows > 1:
                ahead = tile.ahead.advance(I8, row * fetched)
                code.repeat(
                    0, fetched, CACHE_LINE, lambda n: self.fetch(tile, ahead.advance(I8, n))
                )
            own = tile._replace(sums=tile.sums.advance(I8, row * tile.sums_step))
            self._multiply_row(code, own, _start_of(tile, row), word(words, row).load(I64))

        code.repeat(0, rows, 1, multiply_row)

    def _nonzero_bits(self, tile: Tile, row: int) -> Value:
        """The scan of a short chunk, which is a run's last, steps back."""
        element, back = ELEMENT_TYPES[self.arithmetic.left], ZERO_SCAN - tile.run
        scanned = _start_of(tile, row).advance(element, -back).load(element.times(ZERO_SCAN))
        return scanned.differs(0).as_bits().binary("lshr", back)

    def _multiply_row(self, code: Function, tile: Tile, start: Value, bits: Value) -> None:
        arithmetic, together = self.arithmetic, self.vectors_for(1)
        element, stored = self._factor, self._stored

        def take_lowest(first: int, _: Value, carried: list[Value]) -> list[Value]:
            unvisited, *sums = carried
            k = code.call(I64, "llvm.cttz.i64", unvisited, code.constant(I1, True))
            factor = start.advance(element, k).load(element).splat(self.vector.lanes)
            columns = tile.panel.advance(I8, (k * self.row_bytes).opaque())
            loaded = (columns.advance(stored, first + n).load(stored) for n in range(len(sums)))
            products = map(
                partial(arithmetic.accumulate, factor), map(arithmetic.prepare, loaded), sums
            )
            return [unvisited & (unvisited - 1), *products]

        for first in range(0, self.vectors, together):
            zeros = [code.constant(self.vector, 0)] * min(together, self.vectors - first)
            step = partial(take_lowest, first)
            _, *sums = code.fold(0, bits.intrinsic("ctpop"), 1, [bits, *zeros], step)
            self.store(code, tile, code.integer(first), [sums])


def _start_of(tile: Tile, row: Value | int) -> Value:
    return word(tile.rows, row).load(POINTER).advance(I8, tile.taps.load(I64) + tile.offset)
