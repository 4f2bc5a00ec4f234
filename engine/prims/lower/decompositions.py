"""Runs an operator's decomposition on stand-ins, so that each call that it makes is lowered."""

import operator as python
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np

from ...errors import JitError
from ...ir.operators import Operator
from ...ir.refusal import Refusal
from ...ir.sizes import Polynomial, Size, example_of, fixed, same
from ...ops.dispatch import select_overload
from ..sources import constant
from ..term import Term
from .operands import Number

Call = Callable[[Operator, Sequence[Any]], Any]


def decompose(operator: Operator, arguments: Sequence[Any], call: Call) -> Any:
    assert operator.decomposition is not None
    try:
        return _unwrapped(operator.decomposition(_Aten(call), *map(_wrapped, arguments)))
    except JitError as error:
        raise Refusal(f"its decomposition fails: {error}") from None


class _Aten:
    def __init__(self, call: Call) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._invoke, f"aten::{name}")

    def _invoke(self, kind: str, /, *args: Any, **kwargs: Any) -> Any:
        examples = {name: _example(value) for name, value in kwargs.items()}
        operator = select_overload(kind, tuple(map(_example, args)), examples)
        filled = operator.schema.fill(args, kwargs) or []
        return _wrapped(self._call(operator, [_listed(_unwrapped(item)) for item in filled]))


class _Tensor:
    def __init__(self, term: Term) -> None:
        self.held, self.dtype, self.ndim = term, term.dtype, term.ndim
        self.shape, self.size = _wrapped(term.shape), _wrapped(term.numel)


class _Number:
    """A decomposition may pass it on, but not look at it."""

    def __init__(self, number: Number) -> None:
        self.held = number

    def _refuse(self, *others: Any) -> Any:
        raise Refusal("it needs a constant where the value varies")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __float__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = _refuse


class _Size:
    """Unlike a polynomial's, its `==` asks about this call's value, as a decomposition means it."""

    def __init__(self, size: Polynomial) -> None:
        self.held = size

    def _apply(self, function: Callable[[Any, Any], Any], is_reversed: bool, other: Any) -> Any:
        left, right = self.held, _unwrapped(other)
        if not isinstance(right, int | float | Polynomial):
            return NotImplemented
        if isinstance(right, float) or function in (python.truediv, python.pow):
            return function(
                *(x if isinstance(x, float) else fixed(x) for x in _pair(left, right, is_reversed))
            )
        first, second = _pair(left, right, is_reversed)
        if function in (python.floordiv, python.mod) and not second >= 1:
            return function(fixed(first), fixed(second))
        return _wrapped(function(first, second))

    def __eq__(self, other: Any) -> bool:
        other = _unwrapped(other)
        return same(self.held, other) if isinstance(other, Size) else fixed(self.held) == other

    def __hash__(self) -> int:
        return hash(example_of(self.held))

    def __bool__(self) -> bool:
        return bool(self.held)

    def __index__(self) -> int:
        return fixed(self.held)

    def __neg__(self) -> Any:
        return _wrapped(-self.held)


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow"):
    setattr(_Size, f"__{_name}__", partialmethod(_Size._apply, getattr(python, _name), False))
    setattr(_Size, f"__r{_name}__", partialmethod(_Size._apply, getattr(python, _name), True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(_Size, f"__{_name}__", partialmethod(_Size._apply, getattr(python, _name), False))


def _pair(left: Any, right: Any, is_reversed: bool) -> tuple[Any, Any]:
    return (right, left) if is_reversed else (left, right)


def _wrapped(held: Any) -> Any:
    if isinstance(held, list | tuple):
        return type(held)(map(_wrapped, held))
    wrapper = {Term: _Tensor, Number: _Number, Polynomial: _Size}.get(type(held))
    return wrapper(held) if wrapper else held


def _unwrapped(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return (list if isinstance(given, list) else tuple)(map(_unwrapped, given))
    if isinstance(given, np.ndarray):
        return constant(given)
    return given.held if isinstance(given, _Tensor | _Number | _Size) else given


def _listed(argument: Any) -> Any:
    return list(argument) if isinstance(argument, tuple) else argument


def _example(given: Any) -> Any:
    """Enough to choose an overload."""
    if isinstance(given, list | tuple):
        return [_example(item) for item in given]
    if isinstance(given, _Tensor):
        return np.empty(0, given.dtype)
    if isinstance(given, _Number):
        return given.held.term.dtype.type(0).item()
    return 0 if isinstance(given, _Size) else given
