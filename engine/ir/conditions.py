"""What a trace has relied on about sizes. Every call is checked against all of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .sizes import (
    Size,
    Symbol,
    as_symbol,
    example_of,
    is_never_negative,
    size_of,
    slope,
    substituted,
    symbols_of,
)

_in_force: ContextVar["Conditions"] = ContextVar("conditions")


def conditions_in_force() -> "Conditions":
    """Of the trace that this thread is making, for a rule that needs a symbol of its own."""
    return _in_force.get()


class Conditions:
    """The symbols of one trace, and the answers that were given about them."""

    def __init__(self) -> None:
        self._not_negative: dict[Size, None] = {}  # an ordered set
        self._equals: dict[Symbol, Size] = {}  # a constant, or an older symbol

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _in_force.set(self)
        try:
            yield
        finally:
            _in_force.reset(token)

    def new_size(self, example: int, was_fixed: bool = False) -> Size:
        """The length of an axis. No tensor of a group is empty."""
        return size_of(Symbol(self, example, least=1, was_fixed=was_fixed))

    def new_int(self, example: int, varies: bool = False) -> Size:
        return size_of(Symbol(self, example, varies=varies))

    def new_loop_index(self, example: int = 0) -> Symbol:
        return Symbol(self, example, least=0, varies=True, is_loop_index=True)

    def is_not_negative(self, size: Size) -> bool:
        holds = example_of(size) >= 0
        condition = self.resolved(size if holds else -size - 1)
        if not is_never_negative(condition):
            self._not_negative[condition] = None
        return holds

    def is_zero(self, size: Size) -> bool:
        size = self.resolved(size)
        if example_of(size) != 0:
            if not (is_never_negative(size - 1) or is_never_negative(-size - 1)):
                self.is_not_negative(size * size - 1)
            return False
        if not self._solve(size):
            self.is_not_negative(size)
            self.is_not_negative(-size)
        return True

    def resolved(self, size: Size) -> Size:
        while not symbols_of(size).isdisjoint(self._equals):
            size = substituted(size, self._equals)
        return size

    def of_loop(self, index: Symbol | None) -> list[Size]:
        """The sizes that must not be negative in any iteration or, for None, at the start."""
        sizes = dict.fromkeys(map(self.resolved, self._not_negative))
        return [s for s in sizes if not is_never_negative(s) and _innermost_index(s) is index]

    def mark(self) -> tuple[int, int]:
        return len(self._not_negative), len(self._equals)

    def roll_back(self, mark: tuple[int, int]) -> None:
        """Forget what was answered since `mark()`."""
        while len(self._not_negative) > mark[0]:
            self._not_negative.popitem()
        while len(self._equals) > mark[1]:
            self._equals.popitem()

    def _solve(self, zero: Size) -> bool:
        """Replace the newest symbol by a constant or another symbol, if that is what it equals.

        With one name for sizes that must be equal, more shapes match and more statements fuse.
        """
        if isinstance(zero, int) or _innermost_index(zero):
            return False
        symbol = max(zero.symbols, key=lambda s: (s.least is None, s.serial))
        factor = slope(zero, symbol)
        if not isinstance(factor, int) or factor == 0:
            return False
        rest = factor * size_of(symbol) - zero
        value = rest // factor if factor > 0 else -rest // -factor
        is_simple = isinstance(value, int) or as_symbol(value) is not None
        if is_simple:
            self._equals[symbol] = value
        return is_simple


def _innermost_index(size: Size) -> Symbol | None:
    indices = (symbol for symbol in symbols_of(size) if symbol.is_loop_index)
    return max(indices, key=lambda symbol: symbol.serial, default=None)
