"""Rules that see through lists whose items are known."""

from functools import cmp_to_key

from ...ir import Node, Value, constant_of
from ...ir.types import INT, TENSOR, ListType
from ..rewriting import Replacement, Rewriter, RuleSet

_LONGEST_COPIED = 1024  # items; copying longer literals again and again is quadratic

RULES = RuleSet()


def _producer(value: Value, kind: str, rewriter: Rewriter) -> Node | None:
    """The node of that kind which made the list, if the list is still as it was made."""
    is_match = value.node.kind == kind and isinstance(value.type, ListType)
    return value.node if is_match and not rewriter.alias.is_written(value) else None


def _literal_items(value: Value, rewriter: Rewriter) -> tuple[Value, ...] | None:
    literal = _producer(value, "prim::ListConstruct", rewriter)
    return literal.inputs if literal else None


def _measured_tensor(sizes: Value, rewriter: Rewriter) -> Value | None:
    """The `x` of `x.size()`, unless a write might change its shape in the meantime."""
    size = _producer(sizes, "aten::size", rewriter)
    return size.input() if size and not rewriter.alias.is_written(size.input()) else None


@RULES.rewrites("aten::__getitem__")
def item_of_literal(node: Node, rewriter: Rewriter) -> Replacement:
    index = constant_of(node.input(1))
    items = None if index is None else _literal_items(node.input(0), rewriter)
    return items[index] if items and -len(items) <= index < len(items) else None


@RULES.rewrites("aten::len")
def length_of_literal(node: Node, rewriter: Rewriter) -> Replacement:
    items = _literal_items(node.input(), rewriter)
    return None if items is None else rewriter.constant(len(items))


@RULES.rewrites("prim::ListUnpack")
def unpack_of_literal(node: Node, rewriter: Rewriter) -> Replacement:
    items = _literal_items(node.input(), rewriter)
    return items if items is not None and len(items) == len(node.outputs) else None


@RULES.rewrites("prim::ListUnpack")
def unpack_of_constant(node: Node, rewriter: Rewriter) -> Replacement:
    held = constant_of(node.input())
    if not _producer(node.input(), "prim::Constant", rewriter) or len(held) != len(node.outputs):
        return None
    pairs = zip(held, node.outputs, strict=True)
    return [rewriter.constant(item, output.type) for item, output in pairs]


@RULES.rewrites("aten::add")
def concatenation_of_literals(node: Node, rewriter: Rewriter) -> Replacement:
    parts = [_literal_items(value, rewriter) for value in node.inputs]
    items = [item for part in parts for item in part or ()]
    if None in parts or len(items) > _LONGEST_COPIED:
        return None
    return rewriter.insert("prim::ListConstruct", items, node.output().type)


@RULES.rewrites("prim::ListConstruct")
def appends_to_a_fresh_list(node: Node, rewriter: Rewriter) -> Replacement:
    """Build the list where the last of its leading appends was, with their items in it."""
    fresh = node.output()
    if not any(use.user.kind == "aten::append" for use in fresh.uses):
        return None
    appends = _leading_appends(fresh)
    if not appends:
        return None
    node.move_after(appends[-1])
    for append in appends:
        node.add_input(append.input(1))
        append.output().replace_all_uses_with(fresh)
        append.destroy()
    rewriter.changed = True
    return None


def _leading_appends(fresh: Value) -> list[Node]:
    """The appends in the list's own block that come before every other use."""
    appends: list[Node] = []
    others: list[Node] = []
    for user, offset in fresh.uses:
        is_append = user.kind == "aten::append" and offset == 0 and not user.has_uses
        is_local = user.owning_block is fresh.node.owning_block
        (appends if is_append and is_local else others).append(user)
    appends.sort(key=cmp_to_key(_compare_order))
    for other in others:
        while appends and not appends[-1].is_before(other):
            appends.pop()
    return appends


def _compare_order(a: Node, b: Node) -> int:
    return -1 if a.is_before(b) else 1


@RULES.rewrites("aten::__getitem__")
def item_of_sizes(node: Node, rewriter: Rewriter) -> Replacement:
    tensor = _measured_tensor(node.input(0), rewriter)
    return rewriter.insert("aten::size", [tensor, node.input(1)], INT) if tensor else None


@RULES.rewrites("aten::len")
def length_of_sizes(node: Node, rewriter: Rewriter) -> Replacement:
    tensor = _measured_tensor(node.input(), rewriter)
    return rewriter.insert("aten::dim", [tensor], INT) if tensor else None


@RULES.rewrites("aten::__getitem__")
def item_of_unbind(node: Node, rewriter: Rewriter) -> Replacement:
    unbind = _producer(node.input(0), "aten::unbind", rewriter)
    return (
        rewriter.insert("aten::select", [*unbind.inputs, node.input(1)], TENSOR) if unbind else None
    )


@RULES.rewrites("aten::len")
def length_of_unbind(node: Node, rewriter: Rewriter) -> Replacement:
    unbind = _producer(node.input(), "aten::unbind", rewriter)
    return rewriter.insert("aten::size", unbind.inputs, INT) if unbind else None
