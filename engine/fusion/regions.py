"""Finds the runs of nodes that can be specialised behind one guard."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from ..backends.protocol import Backend
from ..errors import FusionWarning
from ..ir import Block, Node, Value, constant_of, is_constant
from ..ir.extract import used_outside
from ..ir.refusal import Refusal, require
from ..ir.sizes import varies_in_loop
from ..ir.types import BOOL, FLOAT, TensorType
from ..passes.alias import AliasAnalysis
from ..passes.argument_views import STRICT_VIEW
from ..prims.computation import Computation
from ..prims.loops import Carried, LoopResult
from ..prims.lower import Number, lifted
from ..prims.lower.calls import leaves
from ..prims.lower.operands import UNCOMPUTED, Nested, Quantized
from ..prims.lower.registry import rule_for
from ..prims.term import Term, walk
from .inputs import Inputs, depends_on_data
from .profiles import Profile, Profiles
from .stages import Stage
from .tracer import Tracer

ASK_FOR_SIZES = ("aten::size", "aten::dim", "aten::numel")
CONSTRUCTORS = ("prim::ListConstruct", "prim::TupleConstruct")
# They cannot fail, so they may run ahead of an assertion that stood before them.
_INFALLIBLE = {"prim::Constant", "prim::GetAttr", "prim::TupleUnpack", "prim::unchecked_cast"}
_INFALLIBLE |= {"aten::__is__", "aten::__isnot__", "prim::Uninitialized", *CONSTRUCTORS}
_GRAD_MODE = "aten::is_grad_enabled"  # torch's attention layers all ask


@dataclass
class Survey:
    """What the search of one graph works from."""

    profiles: Profiles
    aliases: AliasAnalysis
    stage: Stage
    backend: Backend
    data_sizes: set[int] = field(default_factory=set)  # examples of those that data decides

    @cached_property
    def by_value(self) -> dict[Value, Profile]:
        return {value: profile for (value, _), profile in self.profiles.items()}

    def note_sizes(self, node: Node) -> None:
        """Of a node that stays on NumPy."""
        if node.maybe_operator and node.operator.effects.data_dependent_shape:
            lists = (value.node.inputs for value in node.inputs if value.node.kind in CONSTRUCTORS)
            operands = [*node.inputs, *(value for items in lists for value in items)]
            self.data_sizes |= self._sizes_of(node.outputs) - self._sizes_of(operands)

    def _sizes_of(self, values: Sequence[Value]) -> set[int]:
        profiles = [p for p in map(self.by_value.get, values) if p]
        types = (x.tensor for profile in profiles for x in profile.items or [profile])
        return {size for type_ in types if type_ for size in type_.typical_shape or ()}

    def is_rebuilt(self, value: Value) -> bool:
        """Whether a copy of the node that makes `value` can stand in for the value itself."""
        if value.node.kind in CONSTRUCTORS:
            return not self.aliases.is_edited(value)
        return is_constant(value) and not self.aliases.is_written(value)


def find_regions(
    block: Block, survey: Survey, kind: type["Region"]
) -> Iterator["Region | tuple[Node, str]"]:
    """Each region of `block`, and each node that is in none, with the reason."""
    region, pending = kind(survey), deque(block.nodes)
    sunk: set[Node] = set()
    while pending:
        reason = _offer(region, node := pending.popleft())
        if reason and region.nodes and not region.can_pass(node):
            if node not in sunk and (user := _collector_of(node, survey)):
                sunk.add(node)
                node.move_before(user)
                pending.insert(
                    len(pending) if user is block.return_node else pending.index(user), node
                )
                continue
            yield region
            region = kind(survey)
            reason = _offer(region, node)  # its operands are inputs now, with sizes of their own
        if reason:
            survey.note_sizes(node)
            yield node, reason
    if region.nodes:
        yield region


def _offer(region: "Region", node: Node) -> str | None:
    """The reason, if it neither joins the region nor runs ahead of it."""
    if _is_tensor_work(node) or not region.can_pass(node):
        try:
            region.add(node)
        except Refusal as refusal:
            return str(refusal)
    return None


def _collector_of(node: Node, survey: Survey) -> Node | None:
    """Its first user, if that only packs its results. Then it can wait, and splits no region."""
    aliases, block = survey.aliases, node.owning_block
    if node.blocks or not aliases.is_pure(node) or any(map(aliases.is_written, node.inputs)):
        return None
    if survey.stage.is_taped:  # it could pass a change of the grad mode
        return None
    users = [use.user for value in node.outputs for use in value.uses]
    first = next((x for x in users if not any(y.is_before(x) for y in users)), None)
    if first is None or block is None or first.owning_block is not block:
        return None
    return first if first.kind in CONSTRUCTORS or first is block.return_node else None


def _is_tensor_work(node: Node) -> bool:
    touches = any(isinstance(v.type, TensorType) for v in (*node.inputs, *node.outputs))
    return touches and node.maybe_operator is not None and node.kind != "aten::__getitem__"


def _compares_to_end_loop(node: Node) -> bool:
    """A comparison of sizes would become a condition, which one iteration of each run must fail."""
    loop = node.owning_block.owning_node if node.owning_block else None
    if loop is None or loop.kind != "prim::Loop" or _is_tensor_work(node):
        return False
    return loop.blocks[0].outputs[0].node is node


@dataclass(frozen=True)
class Given:
    """A value from around the region, which the trace hands on without looking at it."""

    value: Value


class Effect(NamedTuple):
    """A call to make once the group has answered. It cannot fail if `check` has not."""

    function: Callable[..., Any]
    arguments: Sequence[Any]  # as the trace holds them
    check: Callable[[Any], None] | None = None  # of the first argument


class Region(Tracer):
    """It will run where its last node stands; the nodes that it passes by run first."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self.survey = survey
        self.nodes: dict[Node, None] = {}
        self.node: Node  # the one that is being added
        stage = survey.stage
        self.inputs = Inputs(
            self.conditions, stage.is_dynamic, stage.earlier_sizes, survey.data_sizes
        )
        self.effects: list[Effect] = []
        self._undoing: list[Callable[[], Any]] = []
        self.constants: dict[Term, Value] = {}  # the graph's own tensors
        self.calls = 0  # of kernels, when it runs unfused
        self._accepted: set[Term] = set()
        self._has_assertion = self._has_flag = False
        self._may_write = False  # if only in a branch that its fallback takes
        self._minds_layout = False

    @cached_property
    def outputs(self) -> list[Value]:
        return self._with_items(used_outside(list(self.nodes)))

    @property
    def hidden_outputs(self) -> Sequence[Term]:
        """Tensors that its group must give after those that the graph has names for."""
        return ()

    def admits_effect(self, node: Node) -> bool:
        return node.kind == _GRAD_MODE

    def refusal_of(self, term: Term) -> str | None:
        return self.survey.backend.refusal(term)

    def for_backend(self, computation: Computation) -> Computation:
        return computation

    def can_pass(self, node: Node) -> bool:
        """Whether `node` may run ahead of the region."""
        if node.blocks or any(value.node in self.nodes for value in node.inputs):
            return False
        if self._may_write and any(map(self._may_change(node), node.inputs)):
            return False
        if node.kind in _INFALLIBLE:
            return True
        operator = node.maybe_operator
        cannot_fail = operator is not None and operator.expression is not None
        is_ordered = self._has_assertion or self._may_write
        return self.survey.aliases.is_pure(node) and (cannot_fail or not is_ordered)

    def _may_change(self, reader: Node) -> Callable[[Value], bool]:
        aliases = self.survey.aliases
        if reader.kind in CONSTRUCTORS:
            return lambda item: False
        return aliases.may_be_reshaped if reader.kind in ASK_FOR_SIZES else aliases.is_written

    def admits_written(self, container: Value) -> bool:
        return not self.survey.aliases.is_edited(container)

    def profile_of(self, value: Value, user: Node | None = None) -> Profile | None:
        if user is None:
            return self.survey.by_value.get(value)
        return self.survey.profiles.get((value, user.owning_block or user.owning_graph.block))

    def on_undo(self, action: Callable[[], Any]) -> None:
        """It runs if the node that is being added is refused."""
        self._undoing.append(action)

    def add(self, node: Node) -> None:
        require(not _compares_to_end_loop(node), "its answer is another in the last iteration")
        self.node, self._undoing = node, []
        self.on_undo(partial(setattr, self, "checks", self.checks))
        marks = self.conditions.mark(), self.inputs.mark(), len(self.values)
        try:
            with self.conditions.in_force():
                self.trace(node)
        except Refusal:
            self._undo(*marks)
            raise
        except Exception as error:  # a fault in one rule must not cost the rest of the plan
            self._undo(*marks)
            warnings.warn(f"{node.kind} stays unfused: {error!r}", FusionWarning, stacklevel=1)
            raise Refusal(f"lowering it failed: {error!r}") from error
        self.nodes[node] = None
        self._may_write |= self.survey.aliases.writes(node)
        self._has_assertion |= bool(node.blocks) and not self.survey.aliases.is_pure(node)

    def _undo(self, conditions: Any, inputs: Any, values: int) -> None:
        for action in reversed(self._undoing):
            action()
        self.conditions.roll_back(conditions)
        self.inputs.roll_back(inputs)
        while len(self.values) > values:
            self.values.popitem()

    def trace(self, node: Node) -> None:
        aliases = self.survey.aliases
        is_pure = node.blocks or aliases.is_pure(node) or self.admits_effect(node)
        if not is_pure:
            require(not aliases.writes(node), "it writes in place")
            raise Refusal("it has side effects, or draws random numbers")
        for value in node.outputs:
            require(self.admits_written(value), "its result is changed in place later")
        super().trace(node)
        if node.kind != "prim::Constant":
            self._check_layouts(node)
            for value in node.outputs:
                self._check_result(value)
            self.calls += _is_tensor_work(node)

    def results_of(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if node.kind != _GRAD_MODE:
            return super().results_of(node, inputs)
        profile = self.survey.by_value.get(node.output())
        return [self.inputs.assume(node.kind, [], bool(profile and profile.value))]

    def trace_counted_loop(self, node: Node, count: Any, initial: list[Any]) -> list[Term]:
        is_written = any(map(self.survey.aliases.is_written, node.outputs))
        require(not is_written, "its result is changed in place later")
        return super().trace_counted_loop(node, count, initial)

    def are_one_tensor(self, left: Term, right: Term) -> bool:
        chains = [self.lowering.views_behind(x) for x in (left, right)]
        origins = (self.lowering.origins[x] for chain in chains for x in chain[:-1])
        rules = (rule_for(origin.operator) for origin in origins)
        is_unsure = any(rule and rule.may_return_argument for rule in rules)
        is_unsure |= any(isinstance(x.op, Carried | LoopResult) for x in (left, right))
        sources = [self.inputs.value_of(x) or self.constants.get(x) for x in (left, right)]
        require(not is_unsure, "it compares tensors that may or may not be one")
        if sources[0] is None or sources[1] is None:
            return False
        are_equal = (left.dtype, left.ndim) == (right.dtype, right.ndim)
        return are_equal and not self.inputs.assume(
            "aten::__isnot__", [sources[0], sources[1]], True
        )

    def _check_layouts(self, node: Node) -> None:
        """Results are laid out as they were while profiling, which follows from the inputs."""
        telling = [
            value
            for value in node.outputs
            if value.uses and self.survey.aliases.layout_matters(value)
        ]
        minds_layout = self._minds_layout or bool(telling) or node.kind == STRICT_VIEW
        profiles = (self.survey.by_value.get(v) for v in telling if isinstance(v.type, TensorType))
        is_known = self.inputs.are_dense and all(profile and profile.layout for profile in profiles)
        require(is_known or not minds_layout, "strides that are not known matter to a later node")
        self._minds_layout = minds_layout

    def _check_result(self, value: Value) -> None:
        """The profile is a second opinion on each rule, and the backend has the last word."""
        result, profile = self.values[value], self.survey.by_value.get(value)
        require(result is not UNCOMPUTED or not value.uses, "one of its results has no lowering")
        if any(isinstance(x, Quantized) for x in leaves(result)):
            require(
                not self.survey.aliases.is_written(value), "its result is changed in place later"
            )
        if isinstance(result, Term) and profile and (seen := profile.tensor):
            agrees = seen.rank in (None, result.ndim) and (
                seen.dtype is None or seen.dtype == result.dtype
            )
            require(agrees, "its result would have another type than the profiled one")
        held = (x.term if isinstance(x, Number | Quantized | Nested) else x for x in leaves(result))
        terms = (self.lowering.contents(x) for x in held if isinstance(x, Term))
        for term in walk(terms, self._accepted.__contains__):
            if term not in self._accepted and not term.is_known:
                require(not any(map(varies_in_loop, term.shape)), "a size changes in its loop")
                if (reason := self.refusal_of(term)) is not None:
                    raise Refusal(reason)
            self._accepted.add(term)

    def capture(self, value: Value, user: Node) -> Any:
        if self.survey.is_rebuilt(value):
            if not is_constant(value):
                items = self.operands(value.node)
                return items if value.node.kind == "prim::ListConstruct" else tuple(items)
            self.values[value] = held = lifted(constant_of(value))
            self.constants.update((x, value) for x in leaves(held) if isinstance(x, Term))
            return held
        if (profile := self.profile_of(value, user)) is None:
            raise Refusal(f"there is no profile of {value}")
        if value.type is BOOL and depends_on_data(value):
            # Each one doubles the plans, which a flag that many nodes share can be worth.
            is_flag = len(value.uses) > 1 and not self._has_flag
            require(is_flag, "its condition depends on tensor data")
            self.on_undo(partial(setattr, self, "_has_flag", False))
            self._has_flag = True
        self.values[value] = self.inputs.add(value, profile, _wants_constant(value, user))
        return self.values[value]

    def _with_items(self, values: Sequence[Value]) -> list[Value]:
        """A later region rebuilds a literal from its items, so those must be outputs too."""
        literals = [value.node for value in values if value.node.kind in CONSTRUCTORS]
        items = [item for node in literals for item in node.inputs if item.node in self.nodes]
        return list(dict.fromkeys([*values, *self._with_items(items)])) if values else []


def _wants_constant(value: Value, user: Node) -> bool:
    """Whether it is an option of a tensor operator, such as `eps`, and no operand."""
    if value.type is not FLOAT or not _is_tensor_work(user):
        return False
    arguments = zip(user.schema.arguments, user.inputs, strict=False)
    return any(actual is value and "float" in str(formal.type) for formal, actual in arguments)
