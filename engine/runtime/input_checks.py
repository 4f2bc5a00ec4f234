"""Refuses the calls that an exported program was not made for."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import ArgumentError
from ..ir.schema import FunctionSchema
from ..ir.size_expressions import holds, variables_in
from ..ir.specs import (
    ContainerSpec,
    DynamicSize,
    FixedSpec,
    LeafSpec,
    NumberSpec,
    Spec,
    TensorSpec,
    item_path,
    leaves_of,
    size_path,
)

_MAX_REMEMBERED = 1024


class InputChecks:
    """Takes values that already have their static types. Remembers the shapes that passed."""

    def __init__(self, schema: FunctionSchema) -> None:
        self._specs = [(each.name, each.spec) for each in schema.arguments if each.spec]
        self._leaves = [leaf for name, spec in self._specs for leaf in leaves_of(spec, name)]
        self._is_tensor = [isinstance(spec, TensorSpec) for _, spec in self._leaves]
        self._is_nested = any(isinstance(spec, ContainerSpec) for _, spec in self._specs)
        self._conditions = schema.conditions
        self._passed: set[tuple[Any, ...]] = set()

    def __call__(self, values: Sequence[Any]) -> None:
        if self._is_nested:
            pairs = zip(self._specs, values, strict=True)
            values = [leaf for (name, spec), value in pairs for leaf in _flat(value, spec, name)]
        pairs_ = zip(values, self._is_tensor, strict=True)
        key = tuple([(v.dtype, v.shape) if is_tensor else v for v, is_tensor in pairs_])
        if key not in self._passed:
            self._check(values)
            if len(self._passed) >= _MAX_REMEMBERED:
                self._passed.clear()
            self._passed.add(key)

    def _check(self, values: Sequence[Any]) -> None:
        sizes: dict[str, Any] = {}
        owners: dict[str, str] = {}
        for (path, spec), value in zip(self._leaves, values, strict=True):
            for variable, size in _checked_sizes(value, spec, path):
                sizes[variable], owners[variable] = size, path
        for condition in self._conditions:
            if not holds(condition, sizes):
                names = list(dict.fromkeys(variables_in(condition)))
                found = " and ".join(f"{name} is {sizes[name]}" for name in names)
                problem = f"breaks a condition of the export, {condition}: {found}"
                raise _refusal(owners[names[0]], problem)


def _refusal(path: str, problem: str) -> ArgumentError:
    return ArgumentError(f"argument {path} {problem}", path)


def _flat(value: Any, spec: Spec, path: str) -> Iterator[Any]:
    """The static type of a container whose items differ allows any of them at any place."""
    if not isinstance(spec, ContainerSpec):
        if isinstance(value, list | tuple | dict) or (
            hasattr(value, "dtype") != isinstance(spec, TensorSpec)
        ):
            raise _refusal(path, f"must be {spec}, not {type(value).__name__}")
        yield value
        return
    items = spec.by_subscript
    if not isinstance(value, dict if spec.kind == "dict" else list | tuple):
        raise _refusal(path, f"must be a {spec.kind}, not {type(value).__name__}")
    if isinstance(value, dict) and value.keys() != items.keys():
        raise _refusal(path, f"must have the keys {list(items)}, not {list(value)}")
    if len(value) != len(items):
        raise _refusal(path, f"must have {len(items)} items, not {len(value)}")
    container: Any = value
    for subscript, item in items.items():
        yield from _flat(container[subscript], item, item_path(path, subscript))


def _checked_sizes(value: Any, spec: LeafSpec, path: str) -> Iterator[tuple[str, Any]]:
    """Checks a leaf by itself, and gives what conditions may ask about it."""
    match spec:
        case TensorSpec(dtype, sizes):
            if value.dtype != dtype:
                raise _refusal(path, f"must have dtype {dtype.name}, not {value.dtype.name}")
            if len(value.shape) != len(sizes):
                raise _refusal(path, f"must be {spec}, but its shape is {list(value.shape)}")
            for axis, (found, size) in enumerate(zip(value.shape, sizes, strict=True)):
                if not (size.admits(found) if isinstance(size, DynamicSize) else size == found):
                    wanted = f"{_wanted(size)} on axis {axis}"
                    raise _refusal(path, f"must have size {wanted}, not {found}; it is {spec}")
                yield size_path(path, axis), found
        case NumberSpec(_, size):
            if not isinstance(value, int if size else int | float):
                raise _refusal(path, f"must be {spec.type}, not {type(value).__name__}")
            if size and not size.admits(int(value)):
                raise _refusal(path, f"must be {_wanted(size)}, not {value}")
            yield path, value
        case FixedSpec(fixed):
            if value != fixed and (value == value or fixed == fixed):  # NaN stands for NaN
                raise _refusal(path, f"was fixed at {fixed!r} by the export, so not {value!r}")


def _wanted(size: int | DynamicSize) -> str:
    if isinstance(size, int):
        return str(size)
    if size.low is None or size.high is None:
        return f"at most {size.high}" if size.low is None else f"at least {size.low}"
    return f"from {size.low} to {size.high}"
