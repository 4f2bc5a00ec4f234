"""What NumPy would take for a computation, from each primitive's measure of its work."""

from collections.abc import Iterable

from ..ir.sizes import Symbol, example_of
from ..machine import MACHINE
from ..threads import get_num_threads
from .composites import Composite, parts_of
from .computation import Computation
from .loops import Loop
from .term import Term, walk


def unfused_seconds(computation: Computation) -> float:
    """Beyond one call of a kernel for each node."""
    terms = list(walk(computation.roots))
    counts = {t.op.index: example_of(t.op.count) for t in terms if isinstance(t.op, Loop)}
    return sum(_repeats(term.loops, counts) * _seconds(term) for term in terms if term.operands)


def _repeats(loops: Iterable[Symbol], counts: dict[Symbol, int]) -> int:
    result = 1
    for index in loops:
        result *= counts.get(index, 1)
    return result


def _seconds(term: Term) -> float:
    if isinstance(term.op, Composite):
        return sum(map(_seconds, parts_of(term)))
    products = example_of(term.op.multiply_adds(term)) * MACHINE.numpy_multiply_add_seconds
    passes = example_of(term.op.elements_touched(term)) * MACHINE.numpy_element_seconds
    step = MACHINE.numpy_call_seconds * (1 if term.loops else 0.3) * bool(passes)
    return products / get_num_threads() + passes + step
