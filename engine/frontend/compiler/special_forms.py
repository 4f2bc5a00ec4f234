"""Builtins whose arguments are not all values: they take types, names or functions."""

import ast

from ...ir import Block, Graph, Value, constant_of, is_constant
from ...ir.types import STR, TENSOR, DictType, FutureType, ListType, TupleType, Type
from .attributes import get_attribute
from .builder import MissingOperatorError
from .calls import arguments_of, call, special_form
from .comprehensions import collect
from .conditions import instance_test
from .conversions import coerce
from .emitter import Emitter
from .expressions import build_dict, expected
from .invocation import has_method
from .iterables import ITERATORS, items_of, iterable_of
from .overloads import Arguments, apply, call_operator
from .symbols import Builtin, Member, Symbol
from .syntax import dotted_name


def _operands(emitter: Emitter, node: ast.Call, count: int) -> list[ast.expr]:
    if len(node.args) != count or node.keywords:
        emitter.fail(f"{ast.unparse(node.func)} takes {count} positional argument(s)")
    return node.args


@special_form("torch.jit.annotate")
def annotate(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    annotation, operand = _operands(emitter, node, 2)
    type_ = emitter.annotations.type_of(annotation)
    value = coerce(emitter.builder, emitter.value(operand, type_), type_, "the value")
    return emitter.builder.cast(value, type_)


@special_form("unchecked_cast")
def unchecked_cast(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    annotation, operand = _operands(emitter, node, 2)
    return emitter.builder.cast(emitter.value(operand), emitter.annotations.type_of(annotation))


@special_form("uninitialized")
def uninitialized(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    return emitter.builder.uninitialized(emitter.annotations.type_of(*_operands(emitter, node, 1)))


@special_form("isinstance", "torch.jit.isinstance")
def is_instance(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    return instance_test(emitter, *_operands(emitter, node, 2)).value


def _attribute_name(emitter: Emitter, node: ast.expr) -> str:
    name = emitter.value(node)
    if name.type is not STR or not is_constant(name):
        emitter.fail("an attribute's name must be a constant string")
    return str(constant_of(name))


@special_form("getattr")
def get_by_name(emitter: Emitter, node: ast.Call, hint: Type | None) -> Symbol:
    owner, name, *default = _operands(emitter, node, 3 if len(node.args) > 2 else 2)
    found = get_attribute(emitter, emitter.symbol(owner), _attribute_name(emitter, name))
    return emitter.symbol(default[0], hint) if default and not _exists(found) else found


@special_form("hasattr")
def has_by_name(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    owner, name = _operands(emitter, node, 2)
    found = get_attribute(emitter, emitter.value(owner), _attribute_name(emitter, name))
    return emitter.builder.constant(_exists(found))


def _exists(attribute: Symbol) -> bool:
    if not isinstance(attribute, Member):
        return True
    return isinstance(attribute.owner, Value) and has_method(attribute.owner, attribute.name)


@special_form("list")
def to_list(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    if not node.args:
        return emitter.value(ast.copy_location(ast.List([], ast.Load()), node), hint)
    (source,) = _operands(emitter, node, 1)
    if isinstance(source, ast.Call) and dotted_name(source.func) in ITERATORS:
        return collect(emitter, iterable_of(emitter, source), hint)
    value = emitter.value(source, hint)
    if value.type is STR or isinstance(value.type, ListType):
        return apply(emitter.builder, "aten::list", value)
    return collect(emitter, items_of(emitter.builder, value), hint)


@special_form("tuple")
def to_tuple(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    value = emitter.value(_operands(emitter, node, 1)[0])
    if not isinstance(value.type, TupleType):
        emitter.fail("tuple() cannot tell the length of a list; write the items out")
    return value


@special_form("dict", "torch.dict")
def to_dict(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    arguments = arguments_of(emitter, node.args, node.keywords)
    if arguments.positional:
        return call_operator(emitter.builder, "aten::dict", arguments)
    pairs = [(emitter.builder.constant(name), value) for name, value in arguments.named.items()]
    return build_dict(emitter, pairs, expected(hint, DictType))


@special_form("super")
def base_class(emitter: Emitter, node: ast.Call, hint: Type | None) -> Symbol:
    if not (emitter.initializing and emitter.initializing.is_module):
        emitter.fail("TorchScript has no inheritance")
    return Builtin("torch.nn.Module")


@special_form("torch.nn.Module.__init__")
def initialize_module(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    return emitter.builder.constant(None)


@special_form("torch.jit.fork", "torch.jit._fork")
def fork(emitter: Emitter, node: ast.Call, hint: Type | None) -> Value:
    if not node.args:
        emitter.fail("fork needs a function to call")
    callee = emitter.symbol(node.args[0])
    arguments = arguments_of(emitter, node.args[1:], node.keywords)
    forking = emitter.builder.insert("prim::fork")
    frame = emitter.child_frame(forking.add_block())
    with emitter.inside(frame):
        result = _call_to_fork(emitter, callee, arguments)
    frame.block.register_output(result)
    subgraph, captured = _outline(frame.block)
    future = forking.g_("Subgraph", subgraph).add_output()
    future.type = FutureType(result.type)
    for value in captured:
        forking.add_input(value)
    forking.erase_block(0)
    return future


def _call_to_fork(emitter: Emitter, callee: Symbol, arguments: Arguments) -> Value:
    try:
        return call(emitter, callee, arguments)
    except MissingOperatorError:  # the future fails, so its type never matters
        return emitter.builder.uninitialized(TENSOR)


def _outline(block: Block) -> tuple[Graph, list[Value]]:
    """A graph that does what the block does, and the outer values to pass to it."""
    nodes = [*block.walk()]
    ends = [block, *(inner for node in nodes for inner in node.blocks)]
    inside = {*nodes, *(end.param_node for end in ends)}
    used = (value for node in (*nodes, *(end.return_node for end in ends)) for value in node.inputs)
    graph, captured = Graph(), []
    values: dict[Value, Value] = {}
    for value in dict.fromkeys(value for value in used if value.node not in inside):
        if is_constant(value):
            graph.append_node(graph.create_clone(value.node, values))
        else:
            values[value] = graph.add_input().copy_metadata(value)
            captured.append(value)
    graph.block.clone_from(block, values)
    return graph, captured
