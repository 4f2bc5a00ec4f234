"""Wraps the flat exported graph as a method: weights and arguments in, state and results out."""

from collections.abc import Iterator
from dataclasses import replace

from ...errors import ArchiveError
from ...ir import Function, Value
from ...ir.objects import ScriptObject
from ...ir.schema import Argument
from ...ir.specs import ContainerSpec, FixedSpec, Spec
from ...ir.types import TENSOR, ClassType, Type

# Importing these fills the table of rules.
from . import control_flow, document, scalars, traced_forms  # noqa: F401
from .document import damaged
from .interface import CALLER_INPUTS, CALLER_OUTPUTS, schema_of, with_roles
from .operands import Operand
from .translation import Scope
from .writer import GraphWriter


def define_forward(program: document.ExportedProgram, root: ScriptObject) -> Function:
    schema, out = schema_of(program), GraphWriter()
    graph, roles = program.graph_module.graph, program.graph_module.signature
    attributes = _Attributes(out, out.graph.add_input("self", root.type))
    leaves = (
        leaf
        for each in schema.arguments
        if each.spec
        for leaf in _flatten(out, out.graph.add_input(each.name, each.type), each.spec)
    )
    given = iter(list(leaves))
    inputs = [
        next(given) if kind in CALLER_INPUTS else attributes.read(kind, role)
        for _, kind, role in with_roles(graph.inputs, roles.input_specs)
    ]
    scope = Scope(out, graph)
    outputs = zip(
        scope.translate(inputs), with_roles(graph.outputs, roles.output_specs), strict=True
    )
    results = []
    for output, (_, kind, role) in outputs:
        if kind in CALLER_OUTPUTS:
            results.append(output)
        elif kind == "user_input_mutation":
            out.call("aten::copy_", scope.look_up(role.user_input_name), output)
        elif kind in ("buffer_mutation", "parameter_mutation"):
            out.call("aten::copy_", attributes.read(kind, role), output)
        else:
            raise ArchiveError(f"the exported program has a {kind} output, which is not supported")
    result = schema.returns[0].spec or FixedSpec(None)
    out.graph.register_output(_nest(out, iter(results), result))
    schema = replace(schema, arguments=(Argument("self", root.type), *schema.arguments))
    return Function(f"{root.type.name}.forward", schema, out.graph)


class _Attributes:
    """Reads each submodule and each tensor once."""

    def __init__(self, out: GraphWriter, root: Value) -> None:
        self._out = out
        self._root = root
        self._values: dict[tuple[Value, str], Value] = {}

    def read(self, kind: str, role: document.Role) -> Value:
        if not role.attribute:
            raise ArchiveError(f"the exported program has a {kind} input, which is not supported")
        value = self._root
        for name in role.attribute.split("."):
            if (value, name) not in self._values:
                if not isinstance(value.type, ClassType) or name not in value.type.attributes:
                    raise damaged(f"it lacks the tensor {role.attribute!r}")
                node = self._out.insert("prim::GetAttr", [value], [value.type.attributes[name]])
                self._values[value, name] = node.s_("name", name).output()
            value = self._values[value, name]
        return self._out.value(value, TENSOR)


def _flatten(out: GraphWriter, value: Value, spec: Spec) -> Iterator[Operand]:
    if not isinstance(spec, ContainerSpec):
        yield spec.value if isinstance(spec, FixedSpec) else value
        return
    if spec.kind == "tuple":
        items = list(out.insert("prim::TupleUnpack", [value], value.type.contained).outputs)
    else:
        element = value.type.contained[-1:]
        keys = map(out.value, spec.by_subscript)
        items = [out.insert("aten::__getitem__", [value, key], element).output() for key in keys]
    for item, item_spec in zip(items, spec.items, strict=True):
        yield from _flatten(out, _cast(out, item, item_spec.type), item_spec)


def _nest(out: GraphWriter, leaves: Iterator[Operand], spec: Spec) -> Value:
    if not isinstance(spec, ContainerSpec):
        return out.value(next(leaves), spec.type)
    items = [_nest(out, leaves, item) for item in spec.items]
    if spec.kind == "dict":
        pairs = zip(map(out.value, spec.by_subscript), items, strict=True)
        items = [value for pair in pairs for value in pair]
    return out.insert(f"prim::{spec.kind.title()}Construct", items, [spec.type]).output()


def _cast(out: GraphWriter, value: Value, type_: Type) -> Value:
    if value.type == type_:
        return value
    return out.insert("prim::unchecked_cast", [value], [type_]).output()
