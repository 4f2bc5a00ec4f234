"""The checks in front of specialised code, and the `prim::If` that they feed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..backends.protocol import MISFIT, Declined
from ..errors import ExecutionError
from ..ir import Graph, Node, Value
from ..ir.types import BOOL, TensorType

GUARD_KINDS = ("prim::TypeCheck", "prim::DynamicGuard", "prim::ValueGuard")


class Fact(NamedTuple):
    """A question that an operator answers with a bool."""

    kind: str
    operands: tuple[Value, ...]


@dataclass
class Assumptions:
    """What a specialised region takes for granted of the values around it."""

    types: dict[Value, TensorType] = field(default_factory=dict)
    values: dict[Value, Any] = field(default_factory=dict)
    facts: dict[Fact, bool] = field(default_factory=dict)

    def mapped(self, rename: Callable[[Value], Value]) -> "Assumptions":
        return Assumptions(
            {rename(value): type_ for value, type_ in self.types.items()},
            {rename(value): expected for value, expected in self.values.items()},
            {
                Fact(f.kind, tuple(map(rename, f.operands))): holds
                for f, holds in self.facts.items()
            },
        )


def insert_guarded_if(graph: Graph, assumed: Assumptions) -> tuple[Node, dict[Value, Value]]:
    """An If with two empty arms, and for each checked tensor the value to use in the first."""
    expectations = dict(assumed.values)
    for fact, holds in assumed.facts.items():
        expectations[graph.insert_typed(*fact, [BOOL]).output()] = holds
    tensors, types = list(assumed.types), list(assumed.types.values())
    if all(type_.shape is not None for type_ in types):
        check = graph.insert_typed("prim::TypeCheck", tensors, [*types, BOOL])
    else:
        check = graph.insert_typed("prim::DynamicGuard", tensors, [BOOL])
    *refined, passed = check.tys_("types", types).outputs
    for value, expected in expectations.items():
        guard = graph.insert_typed("prim::ValueGuard", [passed, value], [BOOL])
        passed = guard.ival_("value", expected).output()
    branch = graph.insert_typed("prim::If", [passed], []).i_("guarded", 1)
    branch.add_block()
    branch.add_block()
    return branch, dict(zip(tensors, refined or tensors, strict=True))


def is_guarded(branch: Node) -> bool:
    return branch.has_attribute("guarded") and branch.input().node.kind in GUARD_KINDS


def same_value(value: Any, expected: Any) -> bool:
    """Stricter than `==`, for which 1, 1.0 and True are the same, and so are 0.0 and -0.0."""
    if type(value) is not type(expected):
        return False
    if isinstance(expected, list):
        return len(value) == len(expected) and all(map(same_value, value, expected))
    return repr(value) == repr(expected) if isinstance(expected, float) else bool(value == expected)


@dataclass(slots=True)
class GuardCounter:
    """Generated code counts without a lock, so racing threads may lose a count."""

    checks: list[str]
    hits: int = 0  # calls that the specialised code answered
    misses: int = 0
    declines: int = 0  # calls that passed, but that its group left to NumPy
    last_decline: str | None = None

    def note(self, outcome: Declined) -> None:
        """A misfit is raised, which makes it a miss."""
        if outcome is MISFIT:
            raise ExecutionError(outcome.reason)
        self.declines += 1
        self.last_decline = outcome.reason

    @classmethod
    def of(cls, branch: Node) -> "GuardCounter":
        checks: list[str] = []
        guard = branch.input().node
        while guard.kind == "prim::ValueGuard":
            checks.insert(0, f"{guard.input(1)} == {guard.attribute('value')!r}")
            guard = guard.input(0).node
        types = guard.attribute("types") if guard.has_attribute("types") else ()
        return cls([*map("{} : {}".format, guard.inputs, types), *checks])
