"""Makes a loop pure when its only write is to a list that is stacked afterwards."""

from ..ir import Graph, Node, Value, constant_of
from ..ir.types import ANY, TENSOR, ListType
from .editing import constant_before, insert_before, is_counted_loop, replace_node


def collect_loop_outputs(graph: Graph) -> bool:
    """`for …: items.append(h)` and `stack(items)` become `Collect` and `StackCollected`."""
    changed = False
    for literal in graph.find_all("prim::ListConstruct"):
        if not literal.inputs and literal.output().type == ListType(TENSOR):
            changed |= _rewrite(literal)
    return changed


def _rewrite(literal: Node) -> bool:
    users = {user.kind: user for user, offset in literal.output().uses if offset == 0}
    append, join = users.get("aten::append"), users.get("aten::stack") or users.get("aten::cat")
    if append is None or join is None or literal.output().num_uses != 2 or append.has_uses:
        return False
    loop = append.owning_block.owning_node if append.owning_block else None
    if loop is None or not is_counted_loop(loop) or loop.owning_block is not literal.owning_block:
        return False
    item = _stacked_item(append.input(1), join)
    if item is None or not join.is_dominated_by(loop):
        return False

    (body,) = loop.blocks
    loop.add_input(constant_before(loop, None))
    step = insert_before(append, "prim::Collect", [body.add_input("", ANY), item], [ANY])
    body.register_output(step.output())
    collected = loop.add_output()
    collected.type = ANY
    inputs = [collected, join.input(1), loop.input(0)]
    replace_node(join, insert_before(join, "prim::StackCollected", inputs, [TENSOR]).outputs)
    append.destroy()
    literal.destroy()
    return True


def _stacked_item(appended: Value, join: Node) -> Value | None:
    """Concatenating along an axis that each item just gained is stacking too."""
    dim = constant_of(join.input(1))
    if dim is None or len(join.inputs) != 2:
        return None
    if join.kind == "aten::stack":
        return appended
    source = appended.node
    is_new_axis = source.kind == "aten::unsqueeze" and constant_of(source.input(1)) == dim
    return source.input(0) if is_new_axis else None
