"""The nodes that only build, take apart and test values. Their rules also get the node."""

from collections.abc import Callable
from typing import Any

from ....ir import Node
from ....ir import types as script
from ....ir.refusal import require
from ..machine.values import Value
from . import layout
from .code import Code, Object
from .dicts import new_dict
from .heap import new_object, new_record, new_sequence
from .rules import as_word, converted, known, unwrapped


def _made_type(node: Node) -> script.Type:
    layout.require_layout(kind := script.unshaped(node.output().type))
    return kind


def _new_list(code: Code, node: Node, *items: Any) -> Object:
    result = new_sequence(code, _made_type(node), len(items))
    for place, item in enumerate(items):
        result.put(place, converted(code, item, result.element))
    return result


def _new_tuple(code: Code, node: Node, *items: Any) -> Object:
    kind = _made_type(node)
    pairs = zip(items, kind.contained, strict=True)
    return new_record(code, kind, [converted(code, *pair) for pair in pairs])


def _new_instance(code: Code, node: Node) -> Object:
    fields = layout.fields_of(kind := _made_type(node))
    result = new_object(code, kind, len(fields), layout.references_among(fields))
    for place in range(len(fields)):
        result.put(place, code.integer(0))
    return result


def _unpack_list(code: Code, node: Node, items: Object) -> tuple[Any, ...]:
    require(isinstance(items.kind, script.ListType), "it unpacks what is no list")
    code.require(items.length.equals(len(node.outputs)))
    return tuple(map(items.get, range(len(node.outputs))))


def _tuple_item(code: Code, node: Node, items: Object, index: Any) -> Any:
    require(isinstance(items.kind, script.TupleType), "it indexes what is no tuple")
    place = range(len(items.kind.contained))[known(index)]
    return items.get(place, items.kind.contained[place])


def _unpack_tuple(code: Code, node: Node, items: Object) -> tuple[Any, ...]:
    return tuple(_tuple_item(code, node, items, place) for place in range(len(node.outputs)))


def _field(node: Node, owner: Object) -> tuple[int, script.Type]:
    assert isinstance(owner.kind, script.ClassType)
    fields, name = owner.kind.attributes, node.s("name")
    return list(fields).index(name), fields[name]


def _get_attribute(code: Code, node: Node, owner: Object) -> Any:
    value = owner.get(*_field(node, owner))
    if isinstance(value, Object) and not script.NONE.is_subtype_of(value.kind):
        code.require(~value.is_none)  # it was never set
    return value


def _set_attribute(code: Code, node: Node, owner: Object, value: Any) -> None:
    place, kind = _field(node, owner)
    owner.mark_changed()
    owner.put(place, converted(code, value, kind))


def _is_same(code: Code, node: Node, left: Any, right: Any) -> Value:
    require(left is None or right is None, "it compares identities")
    other = right if left is None else left
    is_same = other.is_none if isinstance(other, Object) else code.flag(other is None)
    return is_same if node.kind == "aten::__is__" else ~is_same


def _cast(code: Code, node: Node, value: Any) -> Any:
    value, wanted = as_word(code, value), node.output().type
    is_optional = isinstance(value, Object) and isinstance(value.kind, script.OptionalType)
    return (
        unwrapped(code, value) if is_optional and not script.NONE.is_subtype_of(wanted) else value
    )


PLUMBING: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": _new_list,
    "prim::TupleConstruct": _new_tuple,
    "prim::DictConstruct": lambda code, node, *items: new_dict(code, _made_type(node), list(items)),
    "prim::CreateObject": _new_instance,
    "prim::ListUnpack": _unpack_list,
    "prim::TupleUnpack": _unpack_tuple,
    "prim::TupleIndex": _tuple_item,
    "prim::GetAttr": _get_attribute,
    "prim::SetAttr": _set_attribute,
    "aten::__is__": _is_same,
    "aten::__isnot__": _is_same,
    "prim::unchecked_cast": _cast,
    "prim::unchecked_unwrap_optional": _cast,
    "aten::_unwrap_optional": _cast,
}
