"""Traces each way through a loop's body. A group computes them all, and notes which one holds."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from ...ir import Node, Value, constant_of, is_constant
from ...ir import types as script
from ...ir.dtypes import BOOL
from ...ir.extract import with_nested
from ...ir.operators import match_operator
from ...ir.refusal import Refusal, require
from ...ir.sizes import Polynomial, Size, fixed, require_shape
from ...prims.elementwise import select
from ...prims.lower import Number, lifted
from ...prims.lower.calls import leaves, mapped
from ...prims.lower.operands import as_own_term
from ...prims.term import Term, literal
from ..profiles import loop_inputs
from ..regions import CONSTRUCTORS, Survey
from ..tracer import Tracer
from ..writes import pure_form_of
from .memory import Exposure, Memory
from .ports import Ports, item_of

_MOST_PATHS = 16
_APPENDS = ("aten::append", "aten::extend", "aten::add_", "prim::Collect")
_EDITS = (*_APPENDS, "aten::_set_item")
_JOINS = ("aten::cat", "aten::stack", "aten::tensor")
_LOGIC = ("aten::__and__", "aten::__or__", "aten::__not__")
_NUMBERS = Number | Polynomial | int | float


@dataclass(eq=False)
class Cell:
    """A list that the body changes. Each path has its own version of the contents.

    If it grows from one iteration to the next, they are not its items but what the body reads of
    those: the length, the last item, and the result of each of `joins`.
    """

    grows: bool = False
    reads_last: bool = False
    joins: list[Node] = field(default_factory=list)
    place: int | None = None  # among the group's inputs


class Path(NamedTuple):
    holds: Term  # whether an iteration takes it
    goes_on: bool | None  # None if it raises
    state: list[Any]  # the carried values, and the contents of each cell and of each buffer
    added: list[list[Any]]  # to each cell


class BodyTracer(Tracer):
    lowering: Memory

    def __init__(self, loop: Node, samples: Sequence[Any], survey: Survey) -> None:
        super().__init__()
        self.ports = Ports(self.conditions, survey.stage.is_dynamic)
        self.lowering = Memory(self.ports, _exposure(loop, survey))
        self.inputs: list[Value] = []
        self.cells: list[Cell] = []  # those that outlive an iteration
        self._loop, self._body, self._survey = loop, loop.blocks[0], survey
        self._samples = dict(zip(loop_inputs(loop), samples, strict=True))
        self._contents: dict[Cell, list[Any]] = {}
        self._added: dict[Cell, list[Any]] = {}
        self._decided: dict[Number, bool] = {}

    def initial_state(self) -> list[Any]:
        names = dict(zip(self._body.inputs[1:], self._loop.inputs[2:], strict=True))
        edited = (node.input(0) for node in self._body.walk() if _is_edit(node))
        for name in dict.fromkeys(edited):
            if name in names or name in self._samples:
                self._open_cell(name, names.get(name, name))
        carried = [
            self._operand(name if name in self.values else value) for name, value in names.items()
        ]
        self.lowering.buffers = buffers = self._written_inputs()
        return [carried, [self._contents[cell] for cell in self.cells], buffers]

    def _written_inputs(self) -> list[Term]:
        targets = (node.input(0) for node in self._body.walk() if pure_form_of(node))
        aliases, names = self._survey.aliases, list(dict.fromkeys(targets))
        shared = [x for x in self._samples if any(aliases.may_alias(x, name) for name in names)]
        held = [
            self._contents.get(x, x) if isinstance(x, Cell) else x
            for x in map(self._operand, shared)
        ]
        return [
            x
            for x in dict.fromkeys(leaves(held))
            if isinstance(x, Term) and x in self.ports.origins
        ]

    def place_of(self, value: Value) -> int:
        if value not in self.inputs:
            self.inputs.append(value)
        return self.inputs.index(value)

    def capture(self, value: Value, user: Node) -> Any:
        if self._survey.is_rebuilt(value) and not is_constant(value):
            items = list(map(self._operand, value.node.inputs))
            return items if value.node.kind == "prim::ListConstruct" else tuple(items)
        if self._survey.is_rebuilt(value):
            self.values[value] = lifted(constant_of(value))
        else:
            get = itemgetter(self.place_of(value))
            self.values[value] = self.ports.add(self._samples[value], get)
        return self.values[value]

    def are_one_tensor(self, left: Term, right: Term) -> bool:
        raise Refusal("it compares identities")

    def _operand(self, value: Value) -> Any:
        held = self.values[value] if value in self.values else self.capture(value, self._loop)
        return self._decided.get(held, held) if isinstance(held, Number) else held

    def _open_cell(self, name: Value, value: Value) -> None:
        """`name` is what the body calls the list."""
        users = [node for node in self._body.walk() if name in node.inputs]
        cell = Cell(any(node.kind in _APPENDS and node.input(0) is name for node in users))
        self.cells.append(cell)
        self.values[name] = cell
        if name.type is script.ANY:  # see `collect_loop_outputs`
            require(is_constant(value), "it collects onto earlier items")
            self._contents[cell] = [0, None]
            return
        require(value is name or value not in self.values, "one list has two names")
        self.values[value], cell.place = cell, self.place_of(value)
        sample, get = self._samples[value], itemgetter(cell.place)
        require(isinstance(sample, list), "a list is too long")
        if not cell.grows:
            self._contents[cell] = self.ports.add(sample, get)
            return
        cell.joins = [node for node in users if node.kind in _JOINS]
        cell.reads_last = any(node.kind == "aten::__getitem__" for node in users)
        reads_last = cell.reads_last and bool(sample)
        items = self.ports.add(sample, get) if cell.joins else None
        length = self.ports.add_length(sample, get, reads_last) if items is None else len(items)
        last = self.ports.add(sample[-1], item_of(get, -1)) if reads_last else None
        joined = (self._joined(node, None, items or []) for node in cell.joins)
        self._contents[cell] = [length, last, *joined]

    def paths(self, state: list[Any], index: Size) -> list[Path]:
        carried, contents, buffers = state
        self.values.update(zip(self._body.inputs, [index, *carried], strict=True))
        self._contents = dict(zip(self.cells, contents, strict=True))
        self.lowering.begin_iteration([carried, contents], buffers)
        self._added, self._decided = {cell: [] for cell in self.cells}, {}
        found: list[Path] = []
        for path in self._follow([*self._body.nodes, self._body.return_node], literal(True, BOOL)):
            found.append(path)
            require(len(found) <= _MOST_PATHS, "its body has too many branches")
        return found

    def _follow(self, nodes: Iterable[Node], holds: Term) -> Iterator[Path]:
        pending = deque(nodes)
        while (node := pending.popleft()) is not self._body.return_node:
            if node.kind == "prim::RaiseException":
                yield Path(holds, None, [], [])
                return
            if node.kind == "prim::Return":
                assert node.owning_block and node.owning_block.owning_node
                ends = list(map(self._operand, node.inputs))
                self.values.update(zip(node.owning_block.owning_node.outputs, ends, strict=True))
            elif node.kind != "prim::If":
                self.trace(node)
            elif not isinstance(condition := self._operand(node.input()), Number):
                arm = node.blocks[0 if condition else 1]
                pending.extendleft(reversed([*arm.nodes, arm.return_node]))
            elif not self._select_between_arms(node, condition):
                for chosen in self._decide(condition, holds):
                    yield from self._follow([node, *pending], chosen)
                return
        if isinstance(condition := self._operand(node.input(0)), Number):
            for chosen in self._decide(condition, holds):
                yield self._path(chosen)
        else:
            yield self._path(holds)

    def _decide(self, condition: Number, holds: Term) -> Iterator[Term]:
        """Takes it to be true and then false, each time from the same beginning."""
        contents, added, decided = self._contents, self._added, self._decided
        written = self.lowering.written
        for answer in (True, False):
            self._contents, self._added = dict(contents), dict(added)
            self._decided, self.lowering.written = {**decided, condition: answer}, written
            yield holds & (condition.term if answer else ~condition.term)

    def _select_between_arms(self, node: Node, condition: Number) -> bool:
        """This spares tracing the rest twice. A bool may tell of a `break`, so it needs a path."""
        is_plain = all(
            x.kind not in ("prim::If", "prim::Loop") for arm in node.blocks for x in arm.nodes
        )
        has_flag = any(value.type is script.BOOL for value in node.outputs)
        aliases = self._survey.aliases
        is_pure = aliases.is_pure(node) and not any(map(aliases.is_written, node.outputs))
        if has_flag or not is_plain or not is_pure:
            return False
        try:
            arms = [self._trace_block(arm) for arm in node.blocks]
            self.values.update(zip(node.outputs, either(condition.term, *arms), strict=True))
        except Refusal:
            return False
        return True

    def _path(self, holds: Term) -> Path:
        goes_on, *ends = map(self._operand, self._body.outputs)
        for name, end in zip(self._body.inputs[1:], ends, strict=True):
            start = self.values[name]
            require(
                end is start or (start not in self.cells and end not in self.cells),
                "it swaps lists",
            )
        ends = [end if end in self.cells else self._read(end) for end in ends]
        contents = [
            self._summary(cell) if cell.grows else self._contents[cell] for cell in self.cells
        ]
        state, added = self.lowering.kept([ends, contents], [self._added[x] for x in self.cells])
        return Path(holds, bool(goes_on), [*state, self.lowering.buffer_contents()], added)

    def trace(self, node: Node) -> None:
        is_followed = _is_edit(node) or pure_form_of(node) or self._survey.aliases.is_pure(node)
        require(is_followed, "it has side effects, or draws random numbers")
        super().trace(node)
        for value in node.outputs:
            held, profile = self.values.get(value), self._survey.by_value.get(value)
            if isinstance(held, Term) and profile and (seen := profile.tensor):
                agrees = seen.rank in (None, held.ndim) and (
                    seen.dtype is None or seen.dtype == held.dtype
                )
                require(agrees, "a result would have another type than the profiled one")

    def operands(self, node: Node) -> list[Any]:
        return list(map(self._operand, node.inputs))

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if pure_form := pure_form_of(node):
            self.lowering.write_in_place(pure_form, list(map(self._read, inputs)))
            return inputs[:1]
        if _is_edit(node):
            require(isinstance(inputs[0], Cell), "it changes a list that it cannot follow")
            self._edit(node, *inputs)
            return inputs[: len(node.outputs)]
        if node.kind == "prim::ListConstruct" and any(
            _is_edit(x.user) and not x.offset for x in node.output().uses
        ):
            self._contents[cell := Cell()] = self._stored(inputs)
            return [cell]
        if node.kind in _LOGIC and any(
            isinstance(x, Number) and x.term.dtype == BOOL for x in inputs
        ):
            return [_logic(node.kind, *inputs)]
        if inputs and isinstance(inputs[0], Cell) and inputs[0].grows:
            return [self._read_growing(node, *inputs)]
        if node.kind in CONSTRUCTORS:
            self._stored(inputs)
        is_reader = node.maybe_operator or node.kind == "prim::ListUnpack"
        require(is_reader or not any(isinstance(x, Cell) for x in inputs), "a list has two names")
        return super().results_of(node, list(map(self._read, inputs)))

    def _read(self, held: Any) -> Any:
        if not isinstance(held, Cell):
            return held
        require(not held.grows, "it reads all of a list that grows")
        return list(self._contents[held])

    def _stored(self, items: list[Any]) -> list[Any]:
        require(not any(isinstance(x, Cell) for x in items), "it stores a list that it changes")
        return items

    def _edit(self, node: Node, cell: Cell, *arguments: Any) -> None:
        if node.kind == "aten::_set_item":
            items, place = self._read(cell), arguments[0]
            require(isinstance(place, Size), "an index depends on data")
            require(-len(items) <= fixed(place) < len(items), "an index is out of range")
            items[fixed(place)] = self._stored([arguments[1]])[0]
            self._contents[cell] = items
            return
        is_one = node.kind in ("aten::append", "prim::Collect")
        more = self._stored([*arguments] if is_one else self._read(arguments[0]))
        table = self._added if cell.grows else self._contents
        table[cell] = [*table[cell], *more]

    def _summary(self, cell: Cell) -> list[Any]:
        (length, last, *joined), added = self._contents[cell], self._added[cell]
        joined = [self._joined(*pair, added) for pair in zip(cell.joins, joined, strict=True)]
        return [length + len(added), added[-1] if added and cell.reads_last else last, *joined]

    def _read_growing(self, node: Node, cell: Cell, *arguments: Any) -> Any:
        length, last, *joined = self._summary(cell)
        if node.kind == "aten::len":
            return length
        if node in cell.joins:
            result = joined[cell.joins.index(node)]
        else:
            is_last = node.kind == "aten::__getitem__" and arguments[0] in (-1, length - 1)
            require(is_last, "it reads an earlier item of a list that grows")
            result = last
        require(result is not None, "it reads an empty list")
        return result

    def _joined(self, node: Node, earlier: Term | None, items: list[Any]) -> Any:
        """What `node` makes of a list, from what it made of that list without these items."""
        if not items:
            return earlier
        require(all(map(is_constant, node.inputs[1:])), "it joins a list in ways that may change")
        options = list(map(constant_of, node.inputs[1:]))
        part = self.lowering.call(node.operator, [items, *options])
        if earlier is None:
            return part
        cat = match_operator("aten::cat", (script.ListType(script.TENSOR), script.INT))
        assert cat is not None
        axis = 0 if node.kind == "aten::tensor" else options[0]
        return self.lowering.call(cat, [[earlier, part], axis])


def kept_tensors(loop: Node) -> Iterator[Value]:
    """Those that may outlive the loop."""
    for node in with_nested([loop]):
        is_joined = all(
            use.user.kind in ("aten::cat", "aten::stack") for x in node.outputs for use in x.uses
        )
        is_stored = node.kind in CONSTRUCTORS and not is_joined
        if is_stored or node.kind == "prim::Return" or _is_edit(node):
            yield from (value for value in node.inputs if isinstance(value.type, script.TensorType))


def _exposure(loop: Node, survey: Survey) -> Exposure:
    kept = list(kept_tensors(loop))
    if any(map(survey.aliases.is_written, kept)):
        return Exposure.WRITTEN
    return Exposure.RETURNED if any(map(survey.aliases.escapes, kept)) else Exposure.READ


def _is_edit(node: Node) -> bool:
    return node.kind in _EDITS and not isinstance(
        node.input(0).type, script.TensorType | script.DictType
    )


def _logic(kind: str, first: Any, second: Any = None) -> Any:
    if kind == "aten::__not__":
        return Number(~first.term)
    is_and = kind == "aten::__and__"
    for flag, other in ((first, second), (second, first)):
        if isinstance(flag, bool):
            return other if flag == is_and else flag
    return Number(first.term & second.term if is_and else first.term | second.term)


def outline(held: Any) -> Any:
    """Its lists and tuples, without their items."""
    return mapped(lambda _: None, held)


def is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Term | Number | Cell):
        return first is second
    return type(first) is type(second) and repr(first) == repr(second)


def are_numbers(*held: Any) -> bool:
    return all(isinstance(x, _NUMBERS) for x in held)


def either(condition: Term, chosen: Any, otherwise: Any) -> Any:
    require(outline(chosen) == outline(otherwise), "its branches give lists of different lengths")
    others = leaves(otherwise)

    def choose(first: Any) -> Any:
        if is_same(first, second := next(others)):
            return first
        is_number = are_numbers(first, second)
        first, second = map(as_own_term, (first, second)) if is_number else (first, second)
        are_alike = (
            isinstance(first, Term) and isinstance(second, Term) and first.dtype == second.dtype
        )
        require(are_alike, "its branches give values of different types")
        require_shape(first.shape, second.shape)
        return (Number if is_number else lambda x: x)(select(condition, first, second))

    return mapped(choose, chosen)
