"""Reading and writing `value.name`."""

from ...ir import Value
from ...ir.objects import EnumValue
from ...ir.types import DEVICE, STR, TENSOR, ClassType, EnumType, TupleType, Type
from .builder import Builder
from .conversions import coerce
from .emitter import Emitter
from .invocation import call_method, has_method
from .names import builtin_named
from .overloads import Arguments, apply
from .symbols import Builtin, Known, Member, Symbol

_TENSOR_FLAGS = ("cpu", "cuda", "meta", "mkldnn", "mps", "nested", "quantized", "sparse", "xpu")
_PROPERTIES: dict[Type, dict[str, str]] = {
    TENSOR: {
        **{name: f"prim::{name}" for name in ("dtype", "device", "data", "layout", "grad")},
        **{name: f"prim::{name}" for name in ("requires_grad", "itemsize", "nbytes")},
        **{f"is_{flag}": f"prim::is_{flag}" for flag in _TENSOR_FLAGS},
        **{name: f"aten::{name}" for name in ("real", "imag", "mT", "mH", "is_leaf")},
        "shape": "aten::size",
        "ndim": "aten::dim",
        "T": "aten::numpy_T",
        "H": "aten::matrix_H",
    },
    DEVICE: {"type": "prim::type", "index": "prim::index"},
}


def getter_name(attribute: str) -> str:
    return f"__{attribute}_getter"


def setter_name(attribute: str) -> str:
    return f"__{attribute}_setter"


def get_attribute(emitter: Emitter, owner: Symbol, name: str) -> Symbol:
    match owner:
        case Builtin(path):
            return builtin_named(f"{path}.{name}")
        case EnumType(members=members):
            if name not in members:
                emitter.fail(f"{owner.name} has no member {name!r}")
            return Known(EnumValue(owner, name, members[name]))
        case ClassType(constants=constants) if name in constants:
            return Known(constants[name])
        case Type():
            return Member(owner, name)
    value = emitter.as_value(owner)
    return read_field(emitter.builder, value, name) or Member(value, name)


def read_field(builder: Builder, value: Value, name: str) -> Value | None:
    """An attribute or a property, as opposed to a method."""
    match type_ := value.type:
        case ClassType(attributes=attributes) if name in attributes:
            node = builder.insert("prim::GetAttr", [value], [attributes[name]])
            return node.s_("name", name).output()
        case ClassType(constants=constants) if name in constants:
            return builder.literal(constants[name])
        case TupleType(elements, tuple(names)) if name in names:
            position = names.index(name)
            return builder.emit(
                "prim::TupleIndex", [value, builder.constant(position)], elements[position]
            )
        case EnumType() if name == "name":
            return builder.emit("prim::EnumName", [value], STR)
        case EnumType(value_type=value_type) if name == "value":
            return builder.emit("prim::EnumValue", [value], value_type)
    if has_method(value, getter_name(name)):
        return call_method(builder, value, getter_name(name), Arguments([]))
    kind = _PROPERTIES.get(type_, {}).get(name)
    return None if kind is None else apply(builder, kind, value)


def attribute_type(owner: Value, name: str) -> Type | None:
    return owner.type.attributes.get(name) if isinstance(owner.type, ClassType) else None


def set_attribute(emitter: Emitter, owner: Value, name: str, value: Value) -> None:
    builder, class_ = emitter.builder, owner.type
    if has_method(owner, setter_name(name)):
        call_method(builder, owner, setter_name(name), Arguments([value]))
        return
    if not isinstance(class_, ClassType):
        emitter.fail(f"cannot set an attribute of {class_.annotation}")
    if name not in class_.attributes:
        if class_ is not emitter.initializing:
            emitter.fail(f"{class_.name} has no attribute {name!r}; set it in __init__ first")
        if emitter.frame.block is not builder.graph.block:
            emitter.fail(f"the first assignment to {name!r} must be outside any `if` or loop")
        class_.attributes[name] = value.type
    value = coerce(builder, value, class_.attributes[name], f"the attribute {name!r}")
    builder.insert("prim::SetAttr", [owner, value]).s_("name", name)
