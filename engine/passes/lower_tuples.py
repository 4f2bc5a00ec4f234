"""Tuple lowering: passes the items of a tuple around in its place."""

from collections.abc import Iterator, Sequence

from ..ir import Block, Graph, Node, Value, constant_of, is_constant
from ..ir.types import TupleType, Type
from .editing import constant_before, erase_result, insert_before
from .rewriting import Replacement, Rewriter, RuleSet

RULES = RuleSet()


def lower_tuples(graph: Graph) -> bool:
    """Afterwards a tuple is built only where it is needed whole, as when it is returned."""
    return _flatten_control_flow(graph.block) | RULES.apply(graph)


@RULES.rewrites("prim::TupleUnpack")
def unpack_of_known_tuple(node: Node, rewriter: Rewriter) -> Replacement:
    return _known_items(node.input(), node, range(len(node.outputs)))


@RULES.rewrites("prim::TupleIndex")
def index_of_known_tuple(node: Node, rewriter: Rewriter) -> Replacement:
    source, index = node.input(0), constant_of(node.input(1))
    length = len(source.type.contained)
    if index is None or not -length <= index < length:
        return None
    return _known_items(source, node, [index % length])


@RULES.rewrites("prim::TupleSlice")
def slice_of_known_tuple(node: Node, rewriter: Rewriter) -> Replacement:
    positions = range(len(node.input().type.contained))[node.i("beg") : node.i("end")]
    items = _known_items(node.input(), node, positions)
    if items is None:
        return None
    return rewriter.insert("prim::TupleConstruct", items, node.output().type)


def _known_items(source: Value, user: Node, positions: Sequence[int]) -> list[Value] | None:
    types = source.type.contained
    if not isinstance(source.type, TupleType) or any(i >= len(types) for i in positions):
        return None
    if source.node.kind == "prim::TupleConstruct":
        return [source.node.input(i) for i in positions]
    if source.node.kind == "prim::Uninitialized":
        return [insert_before(user, source.node.kind, (), [types[i]]).output() for i in positions]
    if is_constant(source):
        return [constant_before(user, constant_of(source)[i], types[i]) for i in positions]
    return None


def _flatten_control_flow(block: Block) -> bool:
    changed = False
    for node in block.nodes:
        is_control_flow = node.kind in ("prim::If", "prim::Loop")
        tuples = [v for v in node.outputs if is_control_flow and isinstance(v.type, TupleType)]
        if node.kind == "prim::Loop":
            _flatten_loop_entry(node, tuples)
        for inner in node.blocks:
            changed |= _flatten_control_flow(inner)
        for output in tuples:
            _flatten_result(node, output)
        for output in reversed(tuples):
            erase_result(node, output.offset)
        changed |= bool(tuples)
    return changed


def _flatten_loop_entry(loop: Node, tuples: list[Value]) -> None:
    body = loop.blocks[0]
    for output in tuples:
        for leaf in _leaves(loop.input(output.offset + 2), output.type, loop):
            loop.add_input(leaf)
        _rebuild_from_new_outputs(body.param_node.output(output.offset + 1))


def _flatten_result(node: Node, output: Value) -> None:
    slot = output.offset + (node.kind == "prim::Loop")
    for block in node.blocks:
        for leaf in _leaves(block.return_node.input(slot), output.type, block.return_node):
            block.register_output(leaf)
    _rebuild_from_new_outputs(output)


def _leaves(value: Value, type_: Type, user: Node) -> Iterator[Value]:
    """The items of a nested tuple, unpacked before `user`."""
    if not isinstance(type_, TupleType):
        yield value
        return
    items = _known_items(value, user, range(len(type_.elements)))
    if items is None:
        items = list(insert_before(user, "prim::TupleUnpack", [value], type_.elements).outputs)
    for item, element in zip(items, type_.elements, strict=True):
        yield from _leaves(item, element, user)


def _rebuild_from_new_outputs(whole: Value) -> None:
    """Give the node an output for each leaf, and the users of `whole` a tuple of those."""
    node = whole.node
    following = node.next
    assert following is not None

    def build(type_: Type) -> Value:
        if isinstance(type_, TupleType):
            items = [build(element) for element in type_.elements]
            return insert_before(following, "prim::TupleConstruct", items, [type_]).output()
        leaf = node.add_output()
        leaf.type = type_
        return leaf

    whole.replace_all_uses_with(build(whole.type))
