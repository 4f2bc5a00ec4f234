"""Operators that users add: a schema and a NumPy function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ArgumentError, ExecutionError
from ..ir.dtypes import BY_DTYPE
from ..ir.objects import is_instance
from ..ir.operators import Effects, Kernel, Operator, define, overloads_of
from ..ir.schema import Argument, FunctionSchema, parse_schema
from ..ir.types import TENSOR

_registered: list[tuple[str, bool]] = []


def register_operator(schema: str, function: Callable[..., Any], *, pure: bool = False) -> None:
    """Make `function` the kernel of an operator, for modules that are loaded from now on.

    It gets every argument by position, and returns a tuple if the schema has several results.
    Tensors arrive read-only and results are copied, unless the schema marks them as viewed
    (`Tensor(a)`) or written (`Tensor(a!)`). `pure` promises that the arguments alone
    decide the result, which lets the optimiser merge or drop calls.
    """
    parsed = parse_schema(schema)
    namespace, separator, _ = parsed.name.partition("::")
    if not separator or namespace == "prim":
        raise ArgumentError(f"name the operator like mylib::{parsed.name.rpartition(':')[2]}")
    if not callable(function):
        raise ArgumentError(f"the kernel of {parsed.name} must be callable, not {function!r}")
    if any(known.schema.same_signature(parsed) for known in overloads_of(parsed.name)):
        raise ArgumentError(f"an operator is already registered with the schema {parsed}")
    effects = Effects(opaque=not pure, data_dependent_shape=True, layout_sensitive=True)
    define(parsed.name, lambda: Operator(parsed, _checked(parsed, function), effects))
    _registered.append((schema, pure))


def registered_operators() -> tuple[tuple[str, bool], ...]:
    """All that a simplified graph can depend on, since no pass runs a user's kernel."""
    return tuple(_registered)


def _checked(schema: FunctionSchema, function: Callable[..., Any]) -> Kernel:
    """A kernel that keeps the schema's promises, on which the optimiser relies."""
    marked = {position for position, argument in enumerate(schema.arguments) if argument.alias}
    count = len(schema.returns)

    def kernel(*args: Any) -> Any:
        given = [arg if at in marked else _rebuilt(arg, _read_only) for at, arg in enumerate(args)]
        returned = function(*given)
        results = (returned,) if count == 1 else () if returned is None else returned
        if not isinstance(results, tuple) or len(results) != count:
            raise ExecutionError(f"{schema.name} must return {count} results, not {returned!r}")
        accepted = [_accept(schema, *pair) for pair in zip(schema.returns, results, strict=True)]
        return accepted[0] if count == 1 else tuple(accepted) or None

    return kernel


def _rebuilt(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value` in new containers, with `convert` applied to what they hold."""
    match value:
        case list():
            return [_rebuilt(item, convert) for item in value]
        case tuple():
            return tuple(_rebuilt(item, convert) for item in value)
        case dict():
            return {key: _rebuilt(item, convert) for key, item in value.items()}
    return convert(value)


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _accept(schema: FunctionSchema, declared: Argument, result: Any) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype not in BY_DTYPE:
            raise ExecutionError(f"{schema.name} returned an array of dtype {value.dtype}")
        return value if declared.alias else np.array(value, order="C")

    if declared.type is TENSOR and isinstance(result, np.generic):
        result = np.asarray(result)  # NumPy's reductions give scalars where torch's give tensors
    result = _rebuilt(result, convert)
    if not is_instance(result, declared.type):
        raise ExecutionError(
            f"{schema.name} returned a {type(result).__name__}, but declares {declared.type}"
        )
    return result
