"""The schema of `forward`: nested arguments and results, with their dtypes, sizes and ranges."""

from typing import Any

from ...errors import ArchiveError
from ...ir.schema import NO_DEFAULT, Argument, FunctionSchema
from ...ir.specs import (
    ContainerSpec,
    DynamicSize,
    Fixed,
    FixedSpec,
    LeafSpec,
    NumberSpec,
    Spec,
    TensorSpec,
    leaves_of,
)
from ...ir.types import INT, TENSOR, ListType
from . import document
from .document import damaged
from .operands import names_in, read_operand
from .pytrees import nest
from .sizes import Sizes, parse_guards
from .translation import declared_type

CALLER_INPUTS = ("user_input", "constant_input")
CALLER_OUTPUTS = ("user_output", "loss_output")


def with_roles(
    values: list[document.Argument], roles: list[dict[str, document.Role]]
) -> list[tuple[document.Argument, str, document.Role]]:
    """Each input or output of the graph, with the kind of thing that it stands for."""
    if len(values) != len(roles):
        raise damaged("its signature does not fit its graph")
    return [(value, *next(iter(role.items()))) for value, role in zip(values, roles, strict=True)]


def schema_of(program: document.ExportedProgram) -> FunctionSchema:
    """Without `self`. Every argument, and the one result, has a spec."""
    module, sizes = program.graph_module, Sizes(program.range_constraints)
    graph, fields = module.graph, module.treespec_namedtuple_fields
    call = next((each.signature for each in module.module_call_graph if not each.fqn), None)
    if call is None:
        raise damaged("it does not say how it is called")
    inputs = [
        _leaf(value, graph, sizes, is_input=True)
        for value, kind, _ in with_roles(graph.inputs, module.signature.input_specs)
        if kind in CALLER_INPUTS
    ]
    outputs = [
        _leaf(value, graph, sizes, is_input=False)
        for value, kind, _ in with_roles(graph.outputs, module.signature.output_specs)
        if kind in CALLER_OUTPUTS
    ]
    specs, num_positional = _by_name(nest(call.in_spec, inputs, fields), call.forward_arg_names)
    arguments = tuple(
        Argument(name, spec.type, _default(spec), index >= num_positional, spec=spec)
        for index, (name, spec) in enumerate(specs.items())
    )
    result = nest(call.out_spec, outputs, fields)
    conditions = [*sizes.relations(specs), *parse_guards(program.guards_code, specs)]
    returns = (Argument("", result.type, spec=result),)
    return FunctionSchema("forward", arguments, returns, conditions=(*dict.fromkeys(conditions),))


def _leaf(
    value: document.Argument, graph: document.Graph, sizes: Sizes, is_input: bool
) -> LeafSpec:
    names, type_ = names_in(value), declared_type(value)
    if not names and isinstance(literal := read_operand(value, str), Fixed):
        return FixedSpec(literal)
    if not names or isinstance(type_, ListType):
        raise ArchiveError(f"an argument or a result {value.chosen[0]} is not supported")
    if type_ != TENSOR:
        recorded = graph.sym_int_values.get(names[0]) if type_ is INT else None
        size = sizes.size_of(recorded, is_input) if recorded else None
        if isinstance(size, int) and is_input:
            return FixedSpec(size)
        return NumberSpec(type_, size if isinstance(size, DynamicSize) else None)
    if (meta := graph.tensor_values.get(names[0])) is None:
        raise damaged(f"the tensor {names[0]!r} has no dtype or sizes")
    if meta.layout != document.STRIDED:
        raise ArchiveError(f"{names[0]!r} is a sparse tensor, which is not supported")
    shape = tuple(sizes.size_of(size, is_input) for size in meta.sizes)
    return TensorSpec(document.dtype_of(meta.dtype), shape)


def _by_name(call: Spec, names: list[str] | None) -> tuple[dict[str, Spec], int]:
    """The arguments, and how many of them the export was given by position."""
    match call:
        case ContainerSpec(items=(ContainerSpec() as args, ContainerSpec("dict") as kwargs)):
            count = len(args.items)
            positional = names[:count] if names else [f"arg_{index}" for index in range(count)]
            all_names = [*positional, *map(str, kwargs.keys or ())]
            specs = dict(zip(all_names, args.items + kwargs.items, strict=False))
            if len(specs) == count + len(kwargs.items) and all(map(str.isidentifier, specs)):
                return specs, count
    raise damaged("its arguments lack distinct names")


def _default(spec: Spec) -> Any:
    """An argument that the export fixed entirely may be left out."""
    if isinstance(spec, FixedSpec):
        return spec.value
    is_fixed = all(isinstance(leaf, FixedSpec) for _, leaf in leaves_of(spec))
    if not (is_fixed and isinstance(spec, ContainerSpec)):
        return NO_DEFAULT
    items = {subscript: _default(item) for subscript, item in spec.by_subscript.items()}
    if spec.kind == "dict":
        return items
    return list(items.values()) if spec.kind == "list" else tuple(items.values())
