"""The values of known terms, and the one cache in which all groups share them.

A term that depends on constants alone is the recipe for a weight. Nothing is computed until a group
is linked, and steps on the way, such as a filter between folding and packing, are not kept.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ..ir.dtypes import Tensor
from ..ir.sizes import example_of
from .sources import Constant
from .term import Term, walk

T = TypeVar("T")

_SMALL_BYTES = 16 << 20


def is_weight(term: Term) -> bool:
    """Whether it is known, and not so much larger than its sources that it is better computed."""
    if not term.is_known:
        return False
    count = example_of(term.numel)
    is_small = count * term.dtype.itemsize <= _SMALL_BYTES or isinstance(term.op, Constant)
    return is_small or count <= 2 * sum(example_of(x.numel) for x in term.operands)


def number_in(term: Term) -> Any:
    """The sole element of a known term, or None if it is no such term."""
    return evaluated(term).item() if term.is_known and term.numel == 1 else None


def evaluated(term: Term) -> Tensor:
    order = list(walk([term]))
    uses = Counter(x for step in order for x in step.operands)
    values: dict[Term, Tensor] = {}
    with np.errstate(all="ignore"):
        for step in order:
            values[step] = step.op.evaluate(*(values[x] for x in step.operands))
            uses.subtract(step.operands)
            for x in set(step.operands):
                if not uses[x]:
                    del values[x]
    return values[term]


@dataclass(eq=False)
class Weight(Generic[T]):
    """It stays in the cache for as long as a group holds it."""

    held: T
    recipe: Term | None = None  # keeps its sources alive, where their addresses are in its key


IN_USE: WeakValueDictionary[Hashable, Weight[Any]] = WeakValueDictionary()


def shared_weight(recipe: Term, place: Callable[[Tensor], T]) -> Weight[T]:
    """`place` puts the value where a backend wants it: in aligned memory, say, or on a device."""
    key = _digest(recipe), place
    return IN_USE.get(key) or IN_USE.setdefault(key, Weight(place(evaluated(recipe)), recipe))


def _digest(recipe: Term) -> bytes:
    numbers: dict[Term, int] = {}
    digest = hashlib.blake2b()
    for step in walk([recipe]):
        numbers[step] = len(numbers)
        digest.update(f"{step.op!r}{[numbers[x] for x in step.operands]}".encode())
    return digest.digest()
