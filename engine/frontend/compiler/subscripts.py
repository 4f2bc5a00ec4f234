"""Reading and writing `value[...]`."""

import ast
from dataclasses import dataclass

from ...ir import Value, constant_of, is_constant
from ...ir.types import (
    INT,
    NONE,
    NUMBER,
    TENSOR,
    ClassType,
    DictType,
    InterfaceType,
    ListType,
    OptionalType,
    TupleType,
    Type,
)
from .attributes import read_field
from .builder import Builder
from .conversions import coerce, common_type
from .emitter import Emitter, expression
from .invocation import call_method, has_method
from .operators import is_number
from .overloads import Arguments, apply

_OPTIONAL_TENSOR = OptionalType(TENSOR)


@dataclass(frozen=True)
class Item:
    """One item of a list, a dict, a string or an object with `__getitem__`."""

    container: Value
    key: Value

    def read(self, builder: Builder) -> Value:
        return get_item(builder, self.container, self.key)

    def write(self, builder: Builder, value: Value) -> None:
        if has_method(self.container, "__setitem__"):
            call_method(builder, self.container, "__setitem__", Arguments([self.key, value]))
        elif isinstance(self.container.type, ListType | DictType):
            apply(builder, "aten::_set_item", self.container, self.key, value)
        else:
            builder.fail(f"cannot assign to an item of {self.container.type.annotation}")


@dataclass(frozen=True)
class Selection:
    """A part of a tensor: the view that its ints and slices give, then its index tensors."""

    view: Value
    indices: Value | None

    def read(self, builder: Builder) -> Value:
        if self.indices is None:
            return self.view
        return apply(builder, "aten::index", self.view, self.indices)

    def write(self, builder: Builder, value: Value) -> None:
        if self.indices is None:
            if value is not self.view:
                apply(
                    builder, "aten::fill_" if is_number(value) else "aten::copy_", self.view, value
                )
            return
        if is_number(value):
            dtype = apply(builder, "prim::dtype", self.view)
            value = apply(builder, "aten::full", builder.list([], INT), value, dtype=dtype)
        apply(builder, "aten::index_put_", self.view, self.indices, value)


def place_of(emitter: Emitter, node: ast.Subscript) -> Item | Selection:
    """The target of an assignment."""
    container = emitter.value(node.value)
    if container.type == TENSOR:
        return _select(emitter, container, node.slice)
    if isinstance(node.slice, ast.Slice):
        emitter.fail("only a tensor can be assigned to through a slice")
    return Item(container, emitter.value(node.slice))


@expression(ast.Subscript)
def subscript(emitter: Emitter, node: ast.Subscript, hint: Type | None) -> Value:
    builder, container = emitter.builder, emitter.value(node.value)
    if container.type == TENSOR:
        return _select(emitter, container, node.slice).read(builder)
    if isinstance(node.slice, ast.Slice):
        bounds = _bounds(emitter, node.slice)
        if isinstance(container.type, TupleType):
            return _tuple_slice(builder, container, bounds)
        return apply(builder, "aten::slice", container, *bounds)
    key = emitter.value(node.slice)
    is_module = isinstance(container.type, ClassType) and container.type.is_module
    if is_module and not has_method(container, "__getitem__"):
        return _submodule(builder, container, key, hint)
    return get_item(builder, container, key)


def get_item(builder: Builder, container: Value, key: Value) -> Value:
    if has_method(container, "__getitem__"):
        return call_method(builder, container, "__getitem__", Arguments([key]))
    if not isinstance(container.type, TupleType):
        return apply(builder, "aten::__getitem__", container, key)
    elements, index = container.type.elements, coerce(builder, key, INT, "a tuple's index")
    if is_constant(index):
        position = constant_of(index)
        if not -len(elements) <= position < len(elements):
            builder.fail(f"index {position} is out of range for a tuple of {len(elements)}")
        index, elements = builder.constant(position % len(elements)), (elements[position],)
    if not elements or (type_ := common_type(elements)) not in elements:
        builder.fail("a tuple of mixed types needs a constant index")
    return builder.emit("prim::TupleIndex", [container, index], type_)


def _tuple_slice(builder: Builder, container: Value, bounds: list[Value]) -> Value:
    if not all(is_constant(bound) and bound.type in (INT, NONE) for bound in bounds):
        builder.fail("a tuple's slice needs constant integer bounds")
    start, stop, step = map(constant_of, bounds)
    if step == 0:
        builder.fail("a slice's step cannot be zero")
    return builder.tuple(builder.unpack(container)[start:stop:step])


def _submodule(builder: Builder, container: Value, key: Value, hint: Type | None) -> Value:
    if isinstance(hint, InterfaceType):
        return builder.emit("prim::ModuleContainerIndex", [container, key], hint)
    found = read_field(builder, container, str(constant_of(key))) if is_constant(key) else None
    return found or builder.fail("a module container needs a constant key, or an interface type")


def _bounds(emitter: Emitter, node: ast.Slice) -> list[Value]:
    parts = ((node.lower, None), (node.upper, None), (node.step, 1))
    return [
        emitter.value(part) if part else emitter.builder.constant(absent) for part, absent in parts
    ]


def _select(emitter: Emitter, tensor: Value, subscripts: ast.expr) -> Selection:
    builder = emitter.builder
    nodes = subscripts.elts if isinstance(subscripts, ast.Tuple) else [subscripts]
    ellipses = [i for i, n in enumerate(nodes) if isinstance(n, ast.Constant) and n.value is ...]
    if len(ellipses) > 1:
        emitter.fail("an index can have only one ellipsis")
    split = ellipses[0] if ellipses else len(nodes)
    before = [_tensor_subscript(emitter, node) for node in nodes[:split]]
    after = [_tensor_subscript(emitter, node) for node in nodes[split + 1 :]]
    view, leading = _apply_views(builder, tensor, before, from_end=False)
    view, trailing = _apply_views(builder, view, after[::-1], from_end=True)
    if any(trailing):
        return Selection(view, _indices_around_ellipsis(builder, view, leading, trailing[::-1]))
    while leading and leading[-1] is None:
        leading.pop()
    return Selection(view, _index_list(builder, leading) if leading else None)


def _tensor_subscript(emitter: Emitter, node: ast.expr) -> Value | list[Value]:
    """An int, None or a tensor; or the bounds of a slice."""
    if isinstance(node, ast.Slice):
        return _bounds(emitter, node)
    value = emitter.value(node)
    if isinstance(value.type, ListType | TupleType):
        return apply(emitter.builder, "aten::tensor", value)
    if value.type is NUMBER:
        return coerce(emitter.builder, value, INT, "an index")
    if value.type not in (INT, NONE, TENSOR, _OPTIONAL_TENSOR):
        emitter.fail(f"a tensor cannot be indexed with {value.type.annotation}")
    return value


def _apply_views(
    builder: Builder, view: Value, subscripts: list[Value | list[Value]], from_end: bool
) -> tuple[Value, list[Value | None]]:
    """Apply all but the index tensors. Also gives the index, if any, for each dimension kept."""
    kept: list[Value | None] = []
    for item in subscripts:
        dim = builder.constant(-1 - len(kept) if from_end else len(kept))
        if isinstance(item, list):
            view = apply(builder, "aten::slice", view, dim, *item)
            kept.append(None)
        elif item.type is INT:
            view = apply(builder, "aten::select", view, dim, item)
        elif item.type is NONE:
            view = apply(builder, "aten::unsqueeze", view, dim)
            kept.append(None)
        else:
            kept.append(item)
    return view, kept


def _index_list(builder: Builder, indices: list[Value | None]) -> Value:
    return builder.list([index or builder.constant(None) for index in indices], _OPTIONAL_TENSOR)


def _indices_around_ellipsis(
    builder: Builder, view: Value, leading: list[Value | None], trailing: list[Value | None]
) -> Value:
    named = builder.constant(len(leading) + len(trailing))
    skipped = apply(builder, "aten::sub", apply(builder, "aten::dim", view), named)
    gap = apply(builder, "aten::mul", _index_list(builder, [None]), skipped)
    head = apply(builder, "aten::add", _index_list(builder, leading), gap)
    return apply(builder, "aten::add", head, _index_list(builder, trailing))
