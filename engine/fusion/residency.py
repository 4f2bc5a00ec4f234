"""Leaves a device group's result on the device if another such group may read it.

A resident tensor passes through guards, branches and the carried values of loops. Every other
user gets it through a `prim::ToHost`. A plan without device groups is not changed.
"""

from collections.abc import Iterable

from ..backends.resident import DeviceGroup
from ..ir import Graph, Node, Value
from ..ir.types import TensorType
from .group_node import FusionGroup

TO_HOST = "prim::ToHost"
TAKES_RESIDENT = "takes_resident"  # an attribute of the guards and groups that may meet one

_GUARDS = ("prim::TypeCheck", "prim::DynamicGuard")
_READ_ONLY_SIZES = ("aten::size", "aten::dim")


def keep_results_on_device(graph: Graph) -> None:
    groups = [node for node in graph.walk() if isinstance(node, FusionGroup)]
    kept = [value for group in groups for value in _keep_outputs(group)]
    for value in _holders(kept):
        for user, offset in list(value.uses):
            if _is_device_group(user) or user.kind in _GUARDS:
                user.i_(TAKES_RESIDENT, 1)
            elif not (_passed_on(user, offset) or user.kind in _READ_ONLY_SIZES):
                with graph.inserting_at(user):
                    transfer = graph.insert_typed(TO_HOST, [value], [value.type])
                user.replace_input(offset, transfer.output())


def _keep_outputs(group: FusionGroup) -> list[Value]:
    """Tells the group which of its outputs to leave on the device, and returns them."""
    if not isinstance(group.compiled, DeviceGroup):
        return []
    positions = group.assembly.untouched if group.assembly else range(len(group.outputs))
    tensors = [v for v in group.outputs if isinstance(v.type, TensorType) and v.offset in positions]
    kept = list(filter(_reaches_device_group, tensors))
    group.compiled = group.compiled.keeping({positions[value.offset] for value in kept})
    return kept


def _reaches_device_group(value: Value) -> bool:
    return any(_is_device_group(use.user) for holder in _holders([value]) for use in holder.uses)


def _is_device_group(node: Node) -> bool:
    return isinstance(node, FusionGroup) and isinstance(node.compiled, DeviceGroup)


def _holders(values: Iterable[Value]) -> list[Value]:
    """The values, and all that may be the same object at run time."""
    found = dict.fromkeys(values)
    pending = list(found)
    while pending:
        for user, offset in pending.pop().uses:
            fresh = [value for value in _passed_on(user, offset) if value not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
    return list(found)


def _passed_on(user: Node, offset: int) -> list[Value]:
    """The values that take over this input of `user` as it is."""
    if user.kind == "prim::TypeCheck":
        return [user.output(offset)]
    if user.kind == "prim::Loop":
        return _carried(user, offset - 2)  # after the count and the condition
    block = user.owning_block
    owner = block.owning_node if block and user is block.return_node else None
    if owner is None:
        return []
    return _carried(owner, offset - 1) if owner.kind == "prim::Loop" else [owner.output(offset)]


def _carried(loop: Node, position: int) -> list[Value]:
    return [loop.blocks[0].inputs[position + 1], loop.output(position)]
