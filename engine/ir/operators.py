"""The registry of operators: for each overload, its schema, its effects and its kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Protocol

from ..errors import IRError
from .schema import FunctionSchema, parse_schema
from .types import NamedType, Type, VarType

Kernel = Callable[..., Any]
Order = tuple[int, ...]  # a tensor's axes as they lie in memory, the outermost first


class Strided(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...


Layout = Callable[[Sequence[int], Sequence[Strided]], Order]  # one of `ops/layouts.py`


@dataclass(frozen=True)
class Effects:
    """What a kernel does besides computing fresh results from its arguments.

    Arguments go by name. The alias marks of the schema (`Tensor(a)`, `Tensor(a!)`) are added
    to these, so declare only what torch's schema leaves out.
    """

    aliases: tuple[str, ...] = ()  # a result may be this argument, view it or contain its items
    writes: tuple[str, ...] = ()
    random: bool = False
    only_if: tuple[str, ...] = ()  # nothing is written or drawn if one of these is false or zero
    opaque: bool = False  # prints, raises or the like: never removed, merged or moved
    data_dependent_shape: bool = False  # as `nonzero`: sizes or dtype depend on tensor contents
    size_dependent_rank: bool = False  # as `squeeze`
    layout_sensitive: bool = False  # as `reshape` or `stride`: strides decide the outcome
    tracks: tuple[str, ...] = ()  # autograd tells these by identity, so no equal value will do


NO_EFFECTS = Effects()


@dataclass(frozen=True, eq=False)
class Operator:
    """One overload. The kernel takes every argument by position; several results are a tuple."""

    schema: FunctionSchema
    kernel: Kernel
    effects: Effects = NO_EFFECTS
    decomposition: Kernel | None = None  # the same in terms of other operators
    pure_form: Operator | None = None  # of a derived in-place or `out=` form
    takes_context: bool = False  # the kernel's first argument is the run's `KernelContext`
    takes_node: bool = False  # `kernel(node)` returns the kernel: it needs static types
    expression: str | None = None  # Python to use in place of a call, such as "{0} < {1}"
    layout: Layout | None = None  # of fresh results; without one, the kernel's own holds

    @cached_property
    def written_inputs(self) -> tuple[int, ...]:
        return self._positions(self.effects.writes, lambda alias: "!" in alias)

    @cached_property
    def aliased_inputs(self) -> tuple[int, ...]:
        """The inputs that may share memory or items with a result, or with a written input."""
        generic = [i for i, a in enumerate(self.schema.arguments) if _is_generic(a.type)]
        return tuple(sorted({*self._positions(self.effects.aliases, bool), *generic}))

    def _positions(self, names: Sequence[str], marked: Callable[[str], bool]) -> tuple[int, ...]:
        arguments = enumerate(self.schema.arguments)
        return tuple(i for i, a in arguments if a.name in names or marked(a.alias or ""))

    def __repr__(self) -> str:
        return f"<Operator {self.schema}>"


def _is_generic(type_: Type) -> bool:
    return isinstance(type_, VarType) or any(map(_is_generic, type_.contained))


# Parsing thousands of schemas takes longer than loading most models, so each waits for its use.
Definition = Callable[[], Operator]
_pending: dict[str, list[Definition]] = {}
_overloads: dict[str, tuple[Operator, ...]] = {}
_lock = threading.RLock()


def define(kind: str, definition: Definition) -> None:
    """Add an overload of `kind`, after those that exist."""
    with _lock:
        _pending.setdefault(kind, []).append(definition)
        _first_match.cache_clear()


def refine(kind: str, refinement: Callable[[Operator], Operator]) -> None:
    """Pass each overload of `kind` through `refinement`. Call it before their first use."""
    with _lock:
        _pending[kind] = [partial(lambda build: refinement(build()), d) for d in _pending[kind]]


def overloads_of(kind: str) -> tuple[Operator, ...]:
    if kind in _pending:
        with _lock:
            added = tuple(definition() for definition in _pending.get(kind, ()))
            _overloads[kind] = _overloads.get(kind, ()) + added
            _pending.pop(kind, None)
    return _overloads.get(kind, ())


def all_operators() -> Iterator[Operator]:
    for kind in sorted({*_pending, *_overloads}):
        yield from overloads_of(kind)


def match_operator(kind: str, input_types: tuple[Type, ...]) -> Operator | None:
    """The first overload that takes exactly these inputs."""
    # A cached class would keep its methods, their plans and so a dropped module's weights.
    is_cacheable = not any(map(_names_a_class, input_types))
    return (_first_match if is_cacheable else _first_match.__wrapped__)(kind, input_types)


def _names_a_class(type_: Type) -> bool:
    return isinstance(type_, NamedType) or any(map(_names_a_class, type_.contained))


@lru_cache(maxsize=4096)
def _first_match(kind: str, input_types: tuple[Type, ...]) -> Operator | None:
    matching = (op for op in overloads_of(kind) if op.schema.bind(input_types) is not None)
    return next(matching, None)


def operator_for_schema(schema: str | FunctionSchema) -> Operator:
    wanted = parse_schema(schema) if isinstance(schema, str) else schema
    for operator in overloads_of(wanted.name):
        if operator.schema.same_signature(wanted):
            return operator
    raise IRError(f"no operator is registered with the schema {wanted}")
