"""Finds the tensors that are the only live name of their memory."""

from collections import defaultdict

from ..ir import Graph, Node, Use, Value
from ..ir.types import TensorType

# Their results may name one element twice, and writing to those is an error.
_OVERLAPPING_VIEWS = frozenset(
    f"aten::{name}" for name in ("expand", "expand_as", "broadcast_to", "as_strided", "unfold")
)


class Ownership:
    """A fresh result owns its memory, and a last use can pass it on.

    It passes through views, in-place operators, the ends of branches and around loops.
    """

    def __init__(self, graph: Graph) -> None:
        self._sources: dict[Value, list[Use]] = {}
        self._capturing: dict[Value, list[Use]] = {}
        for node in graph.walk():
            self._record_sources(node)
        self._owned = self._find_owned()

    def is_owned(self, value: Value) -> bool:
        return value in self._owned

    def _record_sources(self, node: Node) -> None:
        """Note the uses through which each tensor gets its memory: none, if it is fresh."""
        if node.kind == "prim::If":
            for i, output in enumerate(node.outputs):
                self._sources[output] = [Use(arm.return_node, i) for arm in node.blocks]
        elif node.kind == "prim::Loop":
            body = node.blocks[0]
            for i, names in enumerate(zip(body.inputs[1:], node.outputs, strict=True)):
                sources = [Use(node, i + 2), Use(body.return_node, i + 1)]
                self._sources.update(dict.fromkeys(names, sources))
        elif (operator := node.maybe_operator) and node.kind not in _OVERLAPPING_VIEWS:
            sources = [Use(node, i) for i in operator.aliased_inputs]
            if not sources or len(node.outputs) == 1:
                self._sources.update(dict.fromkeys(node.outputs, sources))

    def _find_owned(self) -> set[Value]:
        """Assume the best, which a loop needs, then withdraw all that rests on a shared tensor."""
        owned = {value for value in self._sources if isinstance(value.type, TensorType)}
        heirs: dict[Value, list[Value]] = defaultdict(list)
        shared = []
        for value in owned:
            for use in self._sources[value]:
                source = use.user.input(use.offset)
                heirs[source].append(value)
                if source not in owned or not self._is_last_use(source, use):
                    shared.append(value)
        while shared:
            value = shared.pop()
            if value in owned:
                owned.remove(value)
                shared += heirs[value]
        return owned

    def _is_last_use(self, value: Value, use: Use) -> bool:
        """Whether, on any path through `use`, the others are earlier and keep no reference."""
        if value not in self._capturing:
            self._capturing[value] = list(filter(_captures, value.uses))
        user = use.user
        rivals = (other.user for other in self._capturing[value] if other != use)
        if not all(_are_alternatives(rival, user) for rival in rivals) or _repeats(user, value):
            return False
        return all(
            other is user or other.is_before(user) or _are_alternatives(other, user)
            for other, _ in value.uses
        )


def _captures(use: Use) -> bool:
    """Whether the tensor may live on under another name."""
    user, offset = use
    if user.kind == "prim::ListConstruct":  # harmless if it is spent at once, as by `cat`
        uses = user.output().uses
        return any(later.user is not _next_operation(user) or _captures(later) for later in uses)
    operator = user.maybe_operator
    return (
        operator is None or offset in operator.aliased_inputs or offset in operator.written_inputs
    )


def _next_operation(node: Node) -> Node | None:
    following = node.next
    while following is not None and following.kind == "prim::Constant":
        following = following.next
    return following


def _are_alternatives(a: Node, b: Node) -> bool:
    """Whether the nodes lie in opposite arms of an `If`."""
    if a is b or "prim::Loop" in (a.kind, b.kind):
        return False
    return not a.is_before(b) and not b.is_before(a)


def _repeats(user: Node, value: Value) -> bool:
    """Whether a loop may run `user` again on the same value."""
    block = user.owning_block
    while block is not None and block is not value.node.owning_block:
        owner = block.owning_node
        if owner is None or owner.kind != "prim::If":
            return True
        block = owner.owning_block
    return False
