"""Rules that see through lists whose items are known."""

from ...ir import Node, Value, constant_of
from ...ir.types import INT, TENSOR, ListType
from ..rewriting import Replacement, Rewriter, RuleSet

_LONGEST_COPIED = 64  # items; copying longer literals again and again is quadratic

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
    return size.input() if size and not rewriter.alias.may_be_reshaped(size.input()) else None


@RULES.rewrites("aten::__getitem__")
def item_of_literal(node: Node, rewriter: Rewriter) -> Replacement:
    index = constant_of(node.input(1))
    literal = _producer(node.input(0), "prim::ListConstruct", rewriter)
    if literal is None or index is None or not -literal.num_inputs <= index < literal.num_inputs:
        return None
    return literal.input(index % literal.num_inputs)


@RULES.rewrites("aten::len")
def length_of_literal(node: Node, rewriter: Rewriter) -> Replacement:
    literal = _producer(node.input(), "prim::ListConstruct", rewriter)
    return rewriter.constant(literal.num_inputs) if literal else None


@RULES.rewrites("aten::len")
def length_of_empty_dict(node: Node, rewriter: Rewriter) -> Replacement:
    """Scripted transformer layers count their hooks this way."""
    literal = node.input().node
    is_empty = literal.kind == "prim::DictConstruct" and not literal.inputs
    return (
        rewriter.constant(0) if is_empty and not rewriter.alias.is_written(node.input()) else None
    )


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


@RULES.rewrites("prim::WithItem")
def literal_with_another_item(node: Node, rewriter: Rewriter) -> Replacement:
    items, index = list(_literal_items(node.input(0), rewriter) or ()), constant_of(node.input(1))
    if index is None or not -len(items) <= index < len(items) <= _LONGEST_COPIED:
        return None
    items[index] = node.input(2)
    return rewriter.insert("prim::ListConstruct", items, node.output().type)


@RULES.rewrites("aten::add_", "aten::extend")
def extension_by_a_literal(node: Node, rewriter: Rewriter) -> Replacement:
    """`outputs += [h]` is an append, which other passes know."""
    items = _literal_items(node.input(1), rewriter) if len(node.inputs) == 2 else None
    if items is None or len(items) > _LONGEST_COPIED:
        return None
    target = node.input(0)
    for item in items:
        rewriter.insert("aten::append", [target, item], target.type)
    return [target] * len(node.outputs)


@RULES.rewrites("aten::list", "aten::copy")
def copy_that_nobody_can_tell(node: Node, rewriter: Rewriter) -> Replacement:
    source, alias = node.input(0), rewriter.alias
    if not isinstance(source.type, ListType) or alias.is_written(source):
        return None
    return None if alias.needs_own_memory(node.output()) else source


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
