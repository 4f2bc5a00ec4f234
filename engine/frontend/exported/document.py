"""The JSON of a `.pt2` file, as far as running it needs. Decoding checks every field's type.

A union is an object with one key, so here it is a struct whose other fields are None.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from ...errors import ArchiveError
from ...ir import dtypes
from ...ir.dtypes import DType

T = TypeVar("T")
Int = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Float = float | Literal["Infinity", "-Infinity", "NaN"]

SCHEMA_MAJOR = 8
STRIDED = 7
_DTYPES = {entry.code + 1: entry.dtype for entry in dtypes.SCALAR_TYPES if entry.code < 12}
_DTYPES |= {13: dtypes.BFLOAT16, 28: dtypes.UINT16, 34: dtypes.UINT32}
_OTHER_DTYPES = {9: "complex32", 35: "uint64"}
_OTHER_DTYPES |= dict.fromkeys(range(29, 34), "float8")


def damaged(problem: str) -> ArchiveError:
    return ArchiveError(f"the exported program is damaged: {problem}")


def decode(data: bytes | str, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ArchiveError(f"{what} is damaged, or from an unknown schema: {error}") from error


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = _OTHER_DTYPES.get(code, f"with code {code}")
        raise ArchiveError(f"the exported program uses the dtype {name}, which is not supported")
    return _DTYPES[code]


class Union(Struct, forbid_unknown_fields=True):
    @property
    def chosen(self) -> tuple[str, Any]:
        """The one key, and its value."""
        for key in self.__struct_fields__:
            if (held := getattr(self, key)) is not None:
                return key, held
        raise damaged("a value is empty")


class Named(Struct):
    name: str


class Hint(Struct):
    as_int: Int | None = None


class SymExpr(Struct):
    expr_str: str
    hint: Hint | None = None  # its value for the example inputs


class SymInt(Union):
    as_int: Int | None = None
    as_expr: SymExpr | None = None

    @property
    def example(self) -> int | None:
        return self.as_expr.hint.as_int if self.as_expr and self.as_expr.hint else self.as_int


class TensorMeta(Struct):
    dtype: int
    sizes: list[SymInt]
    strides: list[SymInt]
    storage_offset: SymInt
    layout: int


class SymArgument(Union):
    as_name: str | None = None
    as_int: Int | None = None
    as_float: Float | None = None
    as_bool: bool | None = None


class OptionalTensor(Union):
    as_tensor: Named | None = None
    as_none: bool | None = None


class Complex(Struct):
    real: Float
    imag: Float


class Subgraph(Struct):
    graph: Graph


class Argument(Union):
    as_tensor: Named | None = None
    as_int: Int | None = None
    as_ints: list[Int] | None = None
    as_float: Float | None = None
    as_floats: list[Float] | None = None
    as_bool: bool | None = None
    as_bools: list[bool] | None = None
    as_none: bool | None = None
    as_string: str | None = None
    as_strings: list[str] | None = None
    as_complex: Complex | None = None
    as_tensors: list[Named] | None = None
    as_optional_tensor: OptionalTensor | None = None
    as_optional_tensors: list[OptionalTensor] | None = None
    as_sym_int: SymArgument | None = None
    as_sym_ints: list[SymArgument] | None = None
    as_sym_float: SymArgument | None = None
    as_sym_floats: list[SymArgument] | None = None
    as_sym_bool: SymArgument | None = None
    as_sym_bools: list[SymArgument] | None = None
    as_scalar_type: int | None = None
    as_memory_format: int | None = None
    as_layout: int | None = None
    as_device: Any = None
    as_graph: Subgraph | None = None
    as_nested_tensors: list[list[Named]] | None = None
    as_int_lists: list[list[Int]] | None = None
    as_float_lists: list[list[Float]] | None = None
    # No supported operator takes these.
    as_custom_obj: Any = None
    as_operator: Any = None
    as_string_to_argument: Any = None


class NamedArgument(Struct):
    name: str
    arg: Argument


class Metadata(Struct):
    stack_trace: str = ""


class Node(Struct):
    target: str
    inputs: list[NamedArgument]
    outputs: list[Argument]
    metadata: Metadata


class Graph(Struct):
    inputs: list[Argument]
    outputs: list[Argument]
    nodes: list[Node]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, SymInt]


class Role(Struct):
    """The fields that name what an input or an output of the graph stands for."""

    parameter_name: str = ""
    buffer_name: str = ""
    tensor_constant_name: str = ""
    custom_obj_name: str = ""
    user_input_name: str = ""

    @property
    def attribute(self) -> str:
        return self.parameter_name or self.buffer_name or self.tensor_constant_name


OneRole = Annotated[dict[str, Role], msgspec.Meta(min_length=1, max_length=1)]


class GraphSignature(Struct):
    input_specs: list[OneRole]
    output_specs: list[OneRole]


class CallSignature(Struct):
    in_spec: str
    out_spec: str
    forward_arg_names: list[str] | None = None


class ModuleCall(Struct):
    fqn: str
    signature: CallSignature | None = None


class NamedTupleFields(Struct):
    field_names: list[str]


class GraphModule(Struct):
    graph: Graph
    signature: GraphSignature
    module_call_graph: list[ModuleCall]
    treespec_namedtuple_fields: dict[str, NamedTupleFields] = {}


class Range(Struct):
    min_val: Int | None
    max_val: Int | None


class SchemaVersion(Struct):
    major: int
    minor: int


class Header(Struct):
    schema_version: SchemaVersion
    torch_version: str = "2.4 or older"


class ExportedProgram(Struct):
    graph_module: GraphModule
    range_constraints: dict[str, Range]
    guards_code: list[str] = []


class Payload(Struct):
    path_name: str
    use_pickle: bool
    tensor_meta: TensorMeta | None
    is_param: bool = False


class Payloads(Struct):
    config: dict[str, Payload]
