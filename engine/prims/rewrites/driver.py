"""Rebuilds a computation from its inputs on, offering each term to some rules."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...ir.sizes import resolved
from ..computation import Computation, FloatPort, TensorPort
from ..term import Primitive, Term, walk

Uses = Counter[Term]
# Gives a better term of the same dtype and shape, or None. The operands are rewritten already.
Rule = Callable[[Term, Uses], Term | None]


def rewritten(computation: Computation, *rules: Rule) -> Computation:
    """Equal terms become one, and each size gets its simplest spelling."""
    ports = [port.term for port in computation.inputs if isinstance(port, TensorPort | FloatPort)]
    old_uses = uses_in(computation)
    uses: Uses = Counter()
    new: dict[Term, Term] = {}
    unique: dict[tuple[Primitive, tuple[Term, ...]], Term] = {}

    def shared(term: Term) -> Term:
        for part in walk([term], new.__contains__):
            if part not in new:
                key = part.op.with_sizes(resolved), tuple(new[x] for x in part.operands)
                if key not in unique:
                    unique[key] = Term(*key, part.dtype, tuple(map(resolved, part.shape)))
                    new[unique[key]] = unique[key]
                new[part] = unique[key]
        return new[term]

    for old in list(walk([*ports, *computation.roots])):
        new.pop(old, None)
        term = shared(old)
        for rule in rules:
            if (better := rule(term, uses)) is not None:
                term = shared(better)
        new[old] = term
        uses[term] += old_uses[old]
    return with_terms(computation, new.__getitem__)


def uses_in(computation: Computation) -> Uses:
    operands = (x for term in walk(computation.roots) for x in term.operands)
    return Counter([*computation.roots, *operands])


def with_terms(computation: Computation, new: Callable[[Term], Term]) -> Computation:
    def moved(ports: Sequence[object]) -> list:  # type: ignore[type-arg]
        return [
            port._replace(term=new(port.term))
            if isinstance(port, TensorPort | FloatPort)
            else resolved(port)  # type: ignore[arg-type]
            for port in ports
        ]

    return replace(
        computation, inputs=moved(computation.inputs), results=moved(computation.results)
    )


def with_operands(term: Term, operands: Sequence[Term]) -> Term:
    """For operands of the same dtypes and shapes."""
    if all(new is old for new, old in zip(operands, term.operands, strict=True)):
        return term
    return Term(term.op, tuple(operands), term.dtype, term.shape)
