"""The values that a region takes from around it, and what its guard must check of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..ir import Value
from ..ir.conditions import Conditions
from ..ir.dtypes import FLOAT64
from ..ir.refusal import Refusal, require
from ..ir.sizes import Size, resolved
from ..ir.types import FLOAT, INT, ListType, Sizes, TensorType
from ..prims.computation import FloatPort, Input, Layout, TensorPort
from ..prims.lower import Number
from ..prims.sources import Parameter
from ..prims.term import Term
from .guards import Assumptions, Fact
from .profiles import Profile
from .stages import Path

_READS_DATA = {"aten::Bool", "aten::Int", "aten::Float", "aten::item", "aten::equal"}
_READS_DATA |= {"aten::allclose", "aten::is_nonzero"}
_FEW = 4  # an axis this short tends to be of coordinates or colours


class _Fixed(int):
    """A size that began as a symbol, but that some node needed as a constant."""


def _as_earlier(size: Size) -> int | None:
    if isinstance(size, int):
        return size
    return _Fixed(found) if isinstance(found := resolved(size), int) else None


class Source(NamedTuple):
    """Where an input of the group comes from."""

    value: Value
    item: int | None = None  # of a list of ints


class Inputs:
    def __init__(
        self,
        conditions: Conditions,
        is_dynamic: bool,
        earlier_sizes: Mapping[Path, Sizes],
        data_sizes: Collection[int],
    ) -> None:
        self.ports: dict[Source, Input] = {}
        self.assumptions = Assumptions()
        self._conditions, self._is_dynamic, self._earlier = conditions, is_dynamic, earlier_sizes
        self._data_sizes = data_sizes
        self._values: dict[Term, Value] = {}
        self._items: dict[Value, tuple[Value, Any]] = {}  # each with its container and key
        self._lengths: dict[Value, Sizes] = {}

    @property
    def are_dense(self) -> bool:
        """If so, the group runs only on the layouts that were profiled."""
        return all(p.layout.is_dense for p in self.ports.values() if isinstance(p, TensorPort))

    def add(self, value: Value, profile: Profile, wants_constant: bool) -> Any:
        """What stands for the value in the trace."""
        if profile.tensor is not None:
            return self._add_tensor(value, profile.tensor, profile.layout)
        require(not isinstance(value.type, TensorType), f"{value} is a quantized or nested tensor")
        is_steady = profile.is_stable and not self._is_dynamic
        if value.type is INT and profile.value is not None and depends_on_data(value):
            return self._add_int(Source(value), profile.value, False)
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
        return self._values.get(term)

    def note_item(self, item: Value, container: Value, key: Any) -> None:
        self._items[item] = container, key

    def assume_length(self, items: Value, length: Value, count: int) -> None:
        """A list that has been seen to grow would need a group for each length."""
        require(self._earlier_sizes(items) in (None, (count,)), f"the length of {items} varies")
        self.assumptions.values[length], self._lengths[items] = count, (count,)

    def sizes_by_path(self, arguments: Sequence[Value]) -> dict[Path, Sizes]:
        """For the next specialisation, which takes these arguments."""
        tensors = ((s.value, p.term) for s, p in self.ports.items() if isinstance(p, TensorPort))
        sizes = {value: tuple(map(_as_earlier, term.shape)) for value, term in tensors}
        places = {value: place for place, value in enumerate(arguments)}
        found: dict[Path, Sizes] = {(): ()}  # it marks a fallback
        for value, known in (sizes | self._lengths).items():
            argument, *keys = self._path_of(value)
            found[(places.get(argument), *keys)] = known
        return found

    def _path_of(self, value: Value) -> Path:
        container, key = self._items.get(value, (None, None))
        return (value,) if container is None else (*self._path_of(container), key)

    def _earlier_sizes(self, value: Value) -> Sizes | None:
        argument, *keys = self._path_of(value)
        is_argument = argument.node is argument.node.owning_graph.param_node
        return self._earlier.get((argument.offset, *keys)) if is_argument else None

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
        sizes = self._unless_from_data(example) if is_static else self._steady_sizes(value, example)
        earlier = dict(enumerate(self._earlier_sizes(value) or ()))
        was_fixed = (
            isinstance(earlier.get(a), _Fixed) and earlier[a] != n for a, n in enumerate(example)
        )
        rows = zip(sizes, example, was_fixed, strict=True)
        shape = tuple(
            self._conditions.new_size(n, was) if size is None else n for size, n, was in rows
        )
        term = Parameter(len(self.ports), seen.dtype, shape)()
        unguarded = Layout(tuple(range(term.ndim)), is_dense=False, is_known=False)
        self.ports[Source(value)] = TensorPort(term, layout or unguarded)
        self._values[term] = value
        self.assumptions.types[value] = TensorType(seen.dtype, sizes, typical_shape=example)
        return term

    def _unless_from_data(self, example: tuple[int, ...]) -> Sizes:
        """A count that a mask has given, say, will be another in the next call."""
        counts = [count for count in self._data_sizes if count > _FEW]
        return tuple(None if n and any(n % count == 0 for count in counts) else n for n in example)

    def _steady_sizes(self, value: Value, example: tuple[int, ...]) -> Sizes:
        """Short axes stay constant until they are seen to change, since code gains much by it."""
        earlier = self._earlier_sizes(value)
        if earlier is None or len(earlier) != len(example):
            earlier = (None, *[1] * len(example))
        pairs = zip(example, earlier, strict=False)
        return tuple(
            n if n == 0 or (n == before and n <= _FEW and type(before) is int) else None
            for n, before in pairs
        )


def depends_on_data(number: Value) -> bool:
    """Then it will differ between calls, where a flag or a size repeats."""
    pending, seen = [number.node], {number.node}
    while pending:
        node = pending.pop()
        if node.kind in _READS_DATA and isinstance(node.input(0).type, TensorType):
            return True
        sources = [*node.inputs, *(value for block in node.blocks for value in block.outputs)]
        fresh = {v.node for v in sources if not isinstance(v.type, TensorType)} - seen
        seen |= fresh
        pending += fresh
    return False
