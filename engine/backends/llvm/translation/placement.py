"""Has the parts of a concatenation, and what is padded, written straight to where they belong.

Each part is copied to its home as soon as it is made, and is read from there afterwards. That copy
is then the part's only reader, so it joins the kernel that makes the part.
"""

from collections.abc import Sequence

from ....ir.sizes import Size, example_of
from ....prims.joins import Concat, Pad
from ....prims.products import Convolution
from ....prims.term import Term
from ....prims.views import Unfold
from ..program.builder import Builder
from ..program.views import View

FEWEST_CHANNELS_LAST = 8  # fewer channels fill no vector


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


class Placement:
    def __init__(self, builder: Builder, terms: Sequence[Term]) -> None:
        self._builder = builder
        self._homes: dict[Term, tuple[Term, int]] = {}
        self._orders: dict[Term, list[int]] = {}
        self._memory: dict[Term, View] = {}
        self._places: dict[Term, list[View]] = {}
        for term in terms:
            if isinstance(term.op, Concat | Pad):
                parts = term.operands[:1] if isinstance(term.op, Pad) else term.operands
                for position, part in enumerate(parts):
                    if part.loops == term.loops and not part.is_known:
                        self._homes.setdefault(part, (term, position))
            elif isinstance(term.op, Convolution):
                x = term.operands[0]
                x = x.operands[0] if isinstance(x.op, Unfold) else x
                if example_of(x.shape[1]) >= FEWEST_CHANNELS_LAST:
                    self._orders[x] = channels_last(x.ndim)

    def moved_home(self, term: Term, view: View) -> View:
        if term not in self._homes or view.is_broadcast:
            return view
        home = self._home_of(term, view.axis_order)
        return view if view == home else self._builder.copy(view, home)

    def reshaped_at_home(self, term: Term, source: View) -> View | None:
        """A reshape that must copy can copy to its home, if that is laid out by now."""
        if term not in self._homes or source.reshaped(term.shape) or not self._has_order(term):
            return None
        home = self._home_of(term, None)
        if (place := home.reshaped(source.shape)) is None:
            return None
        self._builder.copy(source, place)
        return home

    def memory_of(self, join: Term, order: Sequence[int] | None) -> View:
        """`order` is that of its first part, and holds unless a reader needs another."""
        if join not in self._memory:
            order = self._orders.get(join, order)
            has_home = join in self._homes
            self._memory[join] = (
                self._home_of(join, order)
                if has_home
                else self._builder.allocate(join.dtype, join.shape, order)
            )
        return self._memory[join]

    def settle(self, join: Term, memory: View) -> None:
        self._memory[join] = memory

    def places_in(self, join: Term) -> list[View]:
        if join not in self._places:
            self._places[join] = _places_in(join, self._memory[join])
        return self._places[join]

    def _home_of(self, term: Term, order: Sequence[int] | None) -> View:
        join, position = self._homes[term]
        self.memory_of(join, order)
        return self.places_in(join)[position]

    def _has_order(self, term: Term) -> bool:
        while term in self._homes:
            term = self._homes[term][0]
            if term in self._memory or term in self._orders:
                return True
        return False


def _places_in(join: Term, whole: View) -> list[View]:
    if isinstance(join.op, Pad):
        for axis, (before, _) in enumerate(join.op.amounts):
            whole = whole.sliced(axis, before, join.operands[0].shape[axis])
        return [whole]
    assert isinstance(join.op, Concat)
    axis, places = join.op.axis, []
    start: Size = 0
    for part in join.operands:
        places.append(whole.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return places
