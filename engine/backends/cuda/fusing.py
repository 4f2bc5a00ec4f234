"""Gathers pointwise terms into formulas, so that what lies between them stays in registers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...prims.computation import Computation
from ...prims.joins import Concat
from ...prims.rewrites.driver import with_operands, with_terms
from ...prims.term import Literal, Term, walk
from ...prims.weights import number_in
from .formulas import EXPRESSIONS, TYPES, Formula, Recipe, Step

# These bound a thread's registers, and the time to compile.
MOST_OPERANDS = 16
_MOST_PARTS = 8
_MOST_STEPS = 64


@dataclass(eq=False)
class _Run:
    """Terms that only `last` lets out."""

    last: Term
    steps: int = 0
    operands: dict[Term, None] = field(default_factory=dict)  # an ordered set

    def takes(self, term: Term) -> bool:
        operands = self.operands.keys() - {term} | _tensors_among(term.operands).keys()
        has_room = len(operands) <= MOST_OPERANDS and self.steps < _MOST_STEPS
        return has_room and term.op in EXPRESSIONS and term.loops == self.last.loops

    def add(self, term: Term) -> None:
        self.steps += 1
        self.operands.pop(term, None)
        self.operands |= _tensors_among(term.operands)


def with_formulas(computation: Computation) -> Computation:
    runs = _runs(computation)
    new: dict[Term, Term] = {}
    for term in walk(computation.roots):
        if term in runs:
            operands = tuple(new[x] for x in runs[term].operands)
            new[term] = Term(_formula(runs[term]), operands, term.dtype, term.shape)
        else:
            new[term] = with_operands(term, [new[x] for x in term.operands])
    return with_terms(computation, lambda term: new.get(term, term))


def _runs(computation: Computation) -> dict[Term, _Run]:
    """By their last terms. They grow from the results back."""
    readers: dict[Term, set[_Run | None]] = defaultdict(set)  # None stands for any other reader
    readers.update({root: {None} for root in computation.roots})
    runs: dict[Term, _Run] = {}
    for term in reversed(list(computation.terms())):
        run = _run_for(term, readers[term]) if _is_fusible(term) else None
        if run is not None:
            run.add(term)
            runs[run.last] = run
        for x in term.operands:
            readers[x].add(run)
    return runs


def _run_for(term: Term, readers: set[_Run | None]) -> _Run:
    """The one that holds all its readers, or else a new one."""
    run = next(iter(readers))
    return run if len(readers) == 1 and run is not None and run.takes(term) else _Run(term)


def _is_fusible(term: Term) -> bool:
    if term.is_known or any(x.dtype not in TYPES for x in (term, *term.operands)):
        return False
    if isinstance(term.op, Concat):  # which can only end a run
        return len(term.operands) <= _MOST_PARTS and len({x.shape for x in term.operands}) == 1
    return term.op in EXPRESSIONS


def _tensors_among(operands: Iterable[Term]) -> dict[Term, None]:
    """A known number goes into the text."""
    return dict.fromkeys(x for x in operands if not (x.is_known and x.numel == 1))


def _formula(run: _Run) -> Formula:
    last = run.last
    results, axis = (last.operands, last.op.axis) if isinstance(last.op, Concat) else ((last,), 0)
    numbers = {x: number for number, x in enumerate(run.operands)}
    steps = []
    for term in walk(results, lambda x: x.is_known or x in run.operands):
        if term in numbers:
            continue
        numbers[term] = len(numbers)
        if term.is_known:
            steps.append(Step(Literal(number_in(term), term.dtype), (), term.dtype))
        else:
            steps.append(Step(term.op, tuple(numbers[x] for x in term.operands), term.dtype))
    dtypes = tuple(x.dtype for x in run.operands)
    recipe = Recipe(dtypes, tuple(steps), tuple(numbers[x] for x in results), last.dtype)
    return Formula(recipe, results[0].shape, axis)
