"""The terms that say where a model's tensors are, and which way gradients leave them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ..ir.dtypes import Tensor
from ..prims.rewrites.driver import with_operands
from ..prims.term import Primitive, Signature, Term, walk


@dataclass(frozen=True)
class Boundary(Primitive):
    """Has the value of its first operand. Gradients go on to its last, unless it `stops` them.

    Copies of the term share the primitive, so it is this that names a tensor of the model.
    """

    is_view: ClassVar[bool] = True
    stops: bool = False
    serial: int = field(default_factory=itertools.count().__next__)

    def infer(self, value: Term, *proxy: Term) -> Signature:
        return value.dtype, value.shape

    def evaluate(self, value: Tensor, *proxy: Tensor) -> Tensor:
        return value


@dataclass(frozen=True)
class Leaf(Boundary):
    """A tensor after `requires_grad_`. Even if it is all zeros, nothing may fold it away."""

    is_input: ClassVar[bool] = True
    stops: bool = True


@dataclass(frozen=True)
class Tied(Boundary):
    """Its first operand gets its gradient. Its second gets zeros, which is more than none."""


@dataclass(frozen=True)
class Straight(Boundary):
    """A result whose second derivative is zeros: torch ties its cotangent to it."""


def detached(x: Term) -> Term:
    return Boundary(stops=True)(x)


def stops_gradients(term: Term) -> bool:
    return isinstance(term.op, Boundary) and term.op.stops


def rebuilt(
    roots: Sequence[Term],
    remake: Callable[[Term, list[Term]], Term],
    is_kept: Callable[[Term], bool] = lambda _: False,
) -> list[Term]:
    """`remake` gets each term with its new operands."""
    new: dict[Term, Term] = {}
    for term in walk(roots, is_kept):
        new[term] = term if is_kept(term) else remake(term, [new[x] for x in term.operands])
    return [new[root] for root in roots]


def without_boundaries(roots: Sequence[Term]) -> list[Term]:
    """The same values, for a backend."""

    def remake(term: Term, operands: list[Term]) -> Term:
        return operands[0] if isinstance(term.op, Boundary) else with_operands(term, operands)

    return rebuilt(roots, remake)
