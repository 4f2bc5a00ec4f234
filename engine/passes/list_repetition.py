"""Turns `[item for _ in range(n)]` into `[item] * n`, which is pure.

Scripted `interpolate` builds its sizes that way, and the loop's writes would end a fused region.
"""

from ..ir import Graph, Node, is_constant
from .editing import insert_before, is_counted_loop


def repeat_list_items(graph: Graph) -> bool:
    loops = [node for node in graph.walk() if is_counted_loop(node) and not node.outputs]
    changes = [_rewrite(loop) for loop in loops]
    return any(changes)


def _rewrite(loop: Node) -> bool:
    (body,) = loop.blocks
    work = [node for node in body.nodes if node.kind != "prim::Constant"]
    if len(work) != 1 or work[0].kind != "aten::append":
        return False
    items, item = work[0].inputs
    literal = items.node
    is_fresh = literal.kind == "prim::ListConstruct" and not literal.inputs
    if not is_fresh or literal.owning_block is not loop.owning_block or item is items:
        return False
    others = (use.user for use in items.uses if use.user is not work[0])
    if item is body.inputs[0] or not all(user.is_dominated_by(loop) for user in others):
        return False

    if is_constant(item) and item.node.owning_block is body:
        item.node.move_before(loop)
    single = insert_before(loop, "prim::ListConstruct", [item], [items.type]).output()
    repeated = insert_before(loop, "aten::mul", [single, loop.input(0)], [items.type]).output()
    loop.destroy()
    items.replace_all_uses_with(repeated)
    literal.destroy()
    return True
