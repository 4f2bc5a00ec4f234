"""What generated code calls for the nodes that have no operator."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..errors import ExecutionError, JitError, UnsupportedOperatorError
from ..ir.dtypes import Tensor
from ..ir.objects import ScriptObject, is_instance
from ..ir.types import Type
from ..ops.dispatch import aten
from .future import Future


def unpacked(items: list[Any], count: int) -> list[Any]:
    if len(items) != count:
        raise ExecutionError(f"expected {count} elements in a list but found {len(items)}")
    return items


def peek(container: Any, key: Any) -> Any:
    """Where there is no such item it gives `...`, which fails any guard."""
    if isinstance(container, list):
        return container[key] if key < len(container) else ...
    return (container if isinstance(container, dict) else container.attributes).get(key, ...)


def chunks(tensor: Tensor, count: int, dim: int) -> list[Tensor]:
    return unpacked(aten.chunk(tensor, count, dim), count)


def is_any_of(value: Any, types: Sequence[Type]) -> bool:
    return any(is_instance(value, type_) for type_ in types)


def submodule(container: ScriptObject, key: int | str) -> Any:
    children = {k: v for k, v in container.attributes.items() if isinstance(v, ScriptObject)}
    name = str(key + len(children) if isinstance(key, int) and key < 0 else key)
    if name not in children:
        raise ExecutionError(f"the module container has no item {key!r}")
    return children[name]


def awaited_value(future: Future) -> Any:
    """Raises a copy of the error, since several strands may wait for one future."""
    error = future.error
    if error is None:
        return future.value
    if isinstance(error, ExecutionError):
        raise type(error)(error.reason, error.script_traceback)
    raise type(error)(*error.args) if isinstance(error, JitError) else ExecutionError(repr(error))


def missing_operator(name: str) -> NoReturn:
    raise UnsupportedOperatorError(f"the operator {name} is not supported")


def observed(callback: Callable[[list[Any]], None], stack: list[Any], count: int) -> list[Any]:
    callback(stack)
    if len(stack) != count:
        raise ExecutionError(f"a profile callback left {len(stack)} values for {count} outputs")
    return stack
