"""Applies one rule to every operand of a graph."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ..builder import Operand, in_order

Uses = Counter[Operand | None]
# Gets an operand whose inputs are already rewritten, and returns a replacement or None.
Rewrite = Callable[[Operand, Uses], Operand | None]


def rewrite(results: Sequence[Operand], rule: Rewrite) -> list[Operand]:
    operands = in_order(results)
    uses = Uses([*results, *(x for operand in operands for x in operand.inputs)])
    replaced: dict[Operand, Operand] = {}
    for old in operands:
        inputs = tuple(x and replaced[x] for x in old.inputs)
        new = old if inputs == old.inputs else altered(old, inputs)
        new = replaced[old] = rule(new, uses) or new
        if new is not old:
            uses[new] += uses[old]
    return [replaced[result] for result in results]


def altered(x: Operand, inputs: Sequence[Operand | None], **changes: Any) -> Operand:
    """The same operator on other inputs, or with other attributes."""
    settings = {"shape": x.shape, "dtype": x.dtype, "output": x.output, **x.attributes}
    return x.builder.emit(x.op, *inputs, **settings | changes)
