"""Finds the runs of nodes that can be specialised behind one guard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir import Block, Graph, Node, Value, is_constant
from ..ir.extract import used_outside
from ..ir.types import BOOL, FLOAT, INT, TensorType
from ..passes.alias import AliasAnalysis
from ..passes.argument_views import STRICT_VIEW
from .builder import CONSTRUCTORS
from .guards import Assumptions
from .profiles import Profile, Profiles
from .samples import Sampler, Untraceable
from .tracer import Checkpoint, Tracer

# They cannot fail, so they may run ahead of an assertion that stood before them.
_INFALLIBLE = {"prim::Constant", "prim::GetAttr", "prim::TupleUnpack", "prim::unchecked_cast"}
_INFALLIBLE |= {"aten::__is__", "aten::__isnot__", "prim::Uninitialized", *CONSTRUCTORS}
_READS_DATA = {"aten::Bool", "aten::Int", "aten::Float", "aten::item", "aten::equal"}
_READS_DATA |= {"aten::allclose", "aten::is_nonzero"}


@dataclass
class Region:
    nodes: list[Node]  # of the original graph
    inputs: list[Value]
    outputs: list[Value]
    assumptions: Assumptions
    graph: Graph  # specialised: it computes `outputs` from `inputs`
    examples: dict[Value, Any]  # of the scalar inputs of `graph`


@dataclass
class Survey:
    """What the search of one graph works from."""

    profiles: Profiles
    aliases: AliasAnalysis
    is_dynamic: bool
    admits: Callable[[Node], bool]
    sampler: Sampler = field(default_factory=Sampler)

    def is_rebuilt(self, value: Value) -> bool:
        """Whether a copy of the node that makes `value` can stand in for the value itself."""
        if value.node.kind in CONSTRUCTORS:
            return not self.aliases.is_written(value) or _is_only_read(value)
        return is_constant(value) and not self.aliases.is_written(value)


def _is_only_read(container: Value) -> bool:
    """The alias analysis counts a write to an item as one to its list. This tells them apart."""
    for user, offset in container.uses:
        operator = user.maybe_operator
        if operator is None or offset in (*operator.aliased_inputs, *operator.written_inputs):
            return False
    return True


def find_regions(block: Block, survey: Survey) -> Iterator[Region | tuple[Node, str]]:
    """Each region of `block`, and each node that is in none, with the reason."""
    tracer = _RegionTracer(survey)
    for node in block.nodes:
        if tracer.can_pass(node) and not _is_tensor_work(node):
            continue
        try:
            tracer.add(node)
        except Untraceable as reason:
            if not tracer.can_pass(node):
                yield from tracer.finished()
                tracer = _RegionTracer(survey)
            yield node, str(reason)
    yield from tracer.finished()


def _is_tensor_work(node: Node) -> bool:
    touches = any(isinstance(v.type, TensorType) for v in (*node.inputs, *node.outputs))
    return touches and node.maybe_operator is not None and node.kind != "aten::__getitem__"


class _RegionTracer(Tracer):
    """The region will run where its last node stands; the nodes that it passes by run first."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey.sampler, survey.admits)
        self._survey = survey
        self._members: dict[Node, None] = {}
        self._captured: dict[Value, Value] = {}
        self._pinned: dict[Value, Any] = {}
        self._has_assertion = False

    def can_pass(self, node: Node) -> bool:
        """Whether `node` may run ahead of the region."""
        if node.blocks or any(value.node in self._members for value in node.inputs):
            return False
        if node.kind in _INFALLIBLE:
            return True
        operator = node.maybe_operator
        cannot_fail = operator is not None and operator.expression is not None
        return self._survey.aliases.is_pure(node) and (cannot_fail or not self._has_assertion)

    def add(self, node: Node) -> None:
        if self._survey.aliases.writes(node):
            raise Untraceable("it writes in place")
        checkpoint, captured, pinned = self.checkpoint(), len(self._captured), len(self._pinned)
        try:
            self.trace(node)
        except Untraceable:
            self._undo(checkpoint, captured, pinned)
            raise
        self._members[node] = None
        self._has_assertion |= bool(node.blocks) and not self._survey.aliases.is_pure(node)

    def _undo(self, checkpoint: Checkpoint, captured: int, pinned: int) -> None:
        self.restore(checkpoint)
        while len(self._pinned) > pinned:
            self._pinned.popitem()
        while len(self._captured) > captured:
            self.builder.graph.block.erase_input(self._captured.popitem()[1].offset)

    def trace(self, node: Node) -> None:
        aliases = self._survey.aliases
        if not (node.blocks or aliases.is_pure(node) or node.kind == "aten::is_grad_enabled"):
            raise Untraceable("it has side effects, or draws random numbers")
        for value in node.outputs:
            if aliases.layout_matters(value):
                raise Untraceable("the strides of its result matter to a later node")
            keeps_identity = node.kind == "prim::Loop" or not isinstance(value.type, TensorType)
            if keeps_identity and aliases.is_written(value) and not self._survey.is_rebuilt(value):
                raise Untraceable("its result is changed in place later")
        super().trace(node)

    def call_operator(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if node.kind != STRICT_VIEW:
            return super().call_operator(node, inputs)
        profile = self._profile_of(node.input(0), node)
        if node.input(0) not in self._captured or not _was_contiguous(profile.tensor):
            raise Untraceable("it may refuse the strides of its input")
        self.builder.insert("prim::ExpectContiguous", inputs[:1], [])
        is_private = self.is_private(node.output())
        return self.operators.call("aten::reshape", inputs, [node.output().type], is_private)

    def is_private(self, value: Value) -> bool:
        return not self._survey.aliases.needs_own_memory(value)

    def capture(self, value: Value, user: Node) -> Value:
        builder, survey = self.builder, self._survey
        if value in self._captured:
            return self._captured[value]
        if survey.is_rebuilt(value):
            if is_constant(value):
                return super().capture(value, user)
            items = self.operands(value.node)
            is_list = value.node.kind == "prim::ListConstruct"
            return builder.make_list(items, value.type) if is_list else builder.make_tuple(items)
        profile = self._profile_of(value, user)
        if value.type is BOOL and _depends_on_data(value):
            raise Untraceable("its condition depends on tensor data")
        is_number = value.type in (INT, FLOAT)
        if profile.tensor is not None:
            captured = builder.add_tensor_input(self._guarded_type(value, profile.tensor))
        elif profile.is_stable and not (is_number and (survey.is_dynamic or value.type is FLOAT)):
            self._pinned[value] = profile.value
            return builder.constant(profile.value, value.type)
        elif is_number:
            captured = builder.add_scalar_input(profile.value, varies=not profile.is_stable)
        else:
            raise Untraceable(f"{value} varied while profiling")
        return self._captured.setdefault(value, captured)

    def _profile_of(self, value: Value, user: Node) -> Profile:
        profile = self._survey.profiles.get((value, user.owning_block or user.owning_graph.block))
        if profile is None:
            raise Untraceable(f"there is no profile of {value}")
        return profile

    def _guarded_type(self, value: Value, seen: TensorType) -> TensorType:
        if seen.dtype is None or seen.sizes is None:
            raise Untraceable(f"the dtype or rank of {value} varied while profiling")
        is_static = seen.shape is not None and not self._survey.is_dynamic
        sizes = seen.sizes if is_static else (None,) * len(seen.sizes)
        return TensorType(seen.dtype, sizes, typical_shape=seen.typical_shape)

    def finished(self) -> Iterator[Region]:
        if not self._members:
            return
        nodes = list(self._members)
        outputs = self._with_items(used_outside(nodes))
        builder = self.builder
        graph = builder.finish([self.values[value] for value in outputs])
        types = {
            value: inner.type
            for value, inner in self._captured.items()
            if isinstance(inner.type, TensorType)
        }
        examples = {value: builder.example(value) for value in graph.inputs}
        assumptions = Assumptions(types, self._pinned)
        yield Region(nodes, list(self._captured), outputs, assumptions, graph, examples)

    def _with_items(self, values: Sequence[Value]) -> list[Value]:
        """A later region rebuilds a literal from its items, so those must be outputs too."""
        literals = [value.node for value in values if value.node.kind in CONSTRUCTORS]
        items = [item for node in literals for item in node.inputs if item.node in self._members]
        return list(dict.fromkeys([*values, *self._with_items(items)])) if values else []


def _was_contiguous(seen: TensorType | None) -> bool:
    """A size or a stride that varied while profiling gets the benefit of the doubt."""
    if seen is None or seen.sizes is None or seen.strides is None:
        return False
    expected: int | None = 1
    for size, stride in zip(reversed(seen.sizes), reversed(seen.strides), strict=True):
        if size != 1 and stride != expected and None not in (stride, expected):
            return False
        expected = None if size is None or expected is None else expected * size
    return True


def _depends_on_data(condition: Value) -> bool:
    """Such a branch is a real decision of the model's, where one on a flag or a size repeats."""
    pending, seen = [condition.node], {condition.node}
    while pending:
        node = pending.pop()
        if node.kind in _READS_DATA and isinstance(node.input(0).type, TensorType):
            return True
        sources = [*node.inputs, *(value for block in node.blocks for value in block.outputs)]
        fresh = {v.node for v in sources if not isinstance(v.type, TensorType)} - seen
        seen |= fresh
        pending += fresh
    return False
