"""What a node's arguments become, and how they fit an operator's schema."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...errors import ArchiveError
from ...ir import Value
from ...ir.dtypes import code_of_dtype
from ...ir.objects import CPU, type_of
from ...ir.schema import Argument, FunctionSchema, accepts
from ...ir.types import BOOL, FLOAT, INT, NUMBER, TENSOR, ListType, Type, VarType, members_of
from . import document
from .document import damaged

# A `Value`, a Python constant, a `document.Graph`, or a list of them.
Operand = Any

_MEMORY_FORMATS = {1: 0, 2: 2, 3: 3, 4: 1}  # contiguous, channels last (2-D, 3-D), preserve
_REAL = (BOOL, INT, FLOAT)


def read_operand(argument: Any, look_up: Callable[[str], Operand]) -> Operand:
    """`argument` is a `document.Argument`, or a part of one."""
    match argument:
        case list():
            return [read_operand(item, look_up) for item in argument]
        case document.Named(name):
            return look_up(name)
        case document.Subgraph(graph):
            return graph
        case document.Complex(real, imag):
            return complex(float(real), float(imag))
        case document.Union():
            return _read_choice(*argument.chosen, look_up)
    return float(argument) if isinstance(argument, str) else argument  # "NaN" and the like


def _read_choice(key: str, held: Any, look_up: Callable[[str], Operand]) -> Operand:
    match key:
        case "as_name":
            return look_up(held)
        case "as_string" | "as_strings":
            return held
        case "as_none" | "as_custom_obj" | "as_operator" | "as_string_to_argument":
            return None
        case "as_device":
            return CPU
        case "as_scalar_type":
            return code_of_dtype(document.dtype_of(held))
        case "as_memory_format" if held in _MEMORY_FORMATS:
            return _MEMORY_FORMATS[held]
        case "as_memory_format":
            raise damaged(f"no memory format has the code {held}")
        case "as_layout" if held == document.STRIDED:
            return 0
        case "as_layout":
            raise ArchiveError("the exported program makes a sparse tensor, which is not supported")
    return read_operand(held, look_up)


def names_in(argument: Any) -> list[str]:
    """The values that an argument, or a list of them, refers to."""
    names: list[str] = []
    read_operand(argument, names.append)
    return names


def type_of_operand(operand: Operand) -> Type:
    if isinstance(operand, list | document.Graph):
        raise damaged("a list or a graph stands where a single value belongs")
    return operand.type if isinstance(operand, Value) else type_of(operand)


def fit(
    schema: FunctionSchema, args: Sequence[Operand], kwargs: Mapping[str, Operand], liberal: bool
) -> list[tuple[Operand, Type]] | None:
    """Each argument of the call, with the type to give it, or None if the schema does not fit.

    `liberal` allows what Python callers may do: any number for another, or for a tensor.
    """
    given = {k: v for k, v in kwargs.items() if v is not None or schema.index_of(k) is not None}
    filled = schema.fill(args, given)
    if filled is None or len(filled) != len(schema.arguments):
        return None
    fitted = []
    for formal, operand in zip(schema.arguments, filled, strict=True):
        operand = _repeated(operand, formal)
        if (type_ := _fitting_type(operand, formal.type, liberal)) is None:
            return None
        fitted.append((operand, type_))
    return fitted


def _repeated(operand: Operand, formal: Argument) -> Operand:
    is_lone = type(operand) is int or (isinstance(operand, Value) and operand.type is INT)
    return [operand] * formal.list_size if formal.list_size and is_lone else operand


def _fitting_type(operand: Operand, formal: Type, liberal: bool) -> Type | None:
    if isinstance(operand, document.Graph):
        return None
    wanted = members_of(formal)[0]
    if isinstance(operand, list):
        if not isinstance(wanted, ListType) or isinstance(wanted.element, VarType):
            return None
        return wanted if all(_fitting_type(i, wanted.element, liberal) for i in operand) else None
    actual = type_of_operand(operand)
    if accepts(formal, actual):
        return actual
    is_lossless = wanted in (FLOAT, TENSOR) or (wanted in _REAL and actual is not FLOAT)
    is_number = actual is BOOL or actual.is_subtype_of(NUMBER)
    converts = is_number and is_lossless and (wanted == TENSOR or actual in _REAL)
    return wanted if liberal and converts else None
