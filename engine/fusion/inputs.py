"""The values that a region takes from around it, and what its guard must check of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..ir import Value
from ..ir.conditions import Conditions
from ..ir.dtypes import FLOAT64
from ..ir.refusal import Refusal, require
from ..ir.types import FLOAT, INT, ListType, Sizes, TensorType
from ..prims.computation import FloatPort, Input, Layout, TensorPort
from ..prims.lower import Number
from ..prims.sources import Parameter
from ..prims.term import Term
from .guards import Assumptions, Fact
from .profiles import Profile

_FEW = 4  # an axis this short tends to be of coordinates or colours


class Source(NamedTuple):
    """Where an input of the group comes from."""

    value: Value
    item: int | None = None  # of a list of ints


class Inputs:
    def __init__(
        self, conditions: Conditions, is_dynamic: bool, earlier_sizes: Mapping[int, Sizes]
    ) -> None:
        self.ports: dict[Source, Input] = {}
        self.assumptions = Assumptions()
        self._conditions, self._is_dynamic, self._earlier = conditions, is_dynamic, earlier_sizes

    @property
    def are_dense(self) -> bool:
        """If so, the group runs only on the layouts that were profiled."""
        return all(p.layout.is_dense for p in self.ports.values() if isinstance(p, TensorPort))

    def add(self, value: Value, profile: Profile, wants_constant: bool) -> Any:
        """What stands for the value in the trace."""
        if profile.tensor is not None:
            return self._add_tensor(value, profile.tensor, profile.layout)
        is_steady = profile.is_stable and not self._is_dynamic
        if value.type is INT and not is_steady:
            return self._add_int(Source(value), profile.value, not profile.is_stable)
        if value.type == ListType(INT) and profile.value and not is_steady:
            return [self._add_int(Source(value, i), n, False) for i, n in enumerate(profile.value)]
        if value.type is FLOAT and not wants_constant:
            term = Parameter(len(self.ports), FLOAT64, ())()
            self.ports[Source(value)] = FloatPort(term)
            return Number(term)
        require(profile.is_stable, f"{value} varied while profiling")
        self.assumptions.values[value] = profile.value
        return profile.value

    def assume(self, kind: str, operands: Sequence[Value], answer: bool) -> bool:
        """The guard will ask the same."""
        self.assumptions.facts[Fact(kind, tuple(operands))] = answer
        return answer

    def value_of(self, term: Term) -> Value | None:
        found = (s.value for s, p in self.ports.items() if getattr(p, "term", None) is term)
        return next(found, None)

    def mark(self) -> list[int]:
        return [len(table) for table in self._tables]

    def roll_back(self, mark: list[int]) -> None:
        for table, length in zip(self._tables, mark, strict=True):
            while len(table) > length:
                table.popitem()

    @property
    def _tables(self) -> list[dict[Any, Any]]:
        return [self.ports, self.assumptions.types, self.assumptions.values, self.assumptions.facts]

    def _add_int(self, source: Source, example: int, varies: bool) -> Any:
        self.ports[source] = self._conditions.new_int(example, varies)
        return self.ports[source]

    def _add_tensor(self, value: Value, seen: TensorType, layout: Layout | None) -> Term:
        if seen.dtype is None or seen.sizes is None or seen.typical_shape is None:
            raise Refusal(f"the dtype or rank of {value} varied while profiling")
        example = seen.typical_shape
        is_static = seen.shape is not None and not self._is_dynamic
        sizes = example if is_static else self._steady_sizes(value, example)
        pairs = zip(sizes, example, strict=True)
        shape = tuple(self._conditions.new_size(n) if size is None else n for size, n in pairs)
        term = Parameter(len(self.ports), seen.dtype, shape)()
        unguarded = Layout(tuple(range(term.ndim)), is_dense=False)
        self.ports[Source(value)] = TensorPort(term, layout or unguarded)
        self.assumptions.types[value] = TensorType(seen.dtype, sizes, typical_shape=example)
        return term

    def _steady_sizes(self, value: Value, example: tuple[int, ...]) -> Sizes:
        """Short axes stay constant until they are seen to change, since code gains much by it."""
        is_argument = value.node is value.node.owning_graph.param_node
        earlier = self._earlier.get(value.offset) if is_argument else None
        if earlier is None or len(earlier) != len(example):
            earlier = (None, *[1] * len(example))
        pairs = zip(example, earlier, strict=False)
        return tuple(n if n == 0 or (n == before and n <= _FEW) else None for n, before in pairs)
