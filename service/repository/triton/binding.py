"""How named tensors become the arguments of `forward`, and its result named tensors again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....engine.errors import ArgumentError
from ....engine.ir import types
from ....engine.ir.schema import Argument, FunctionSchema
from ....engine.ir.specs import ContainerSpec, Spec, TensorSpec
from ....engine.runtime.expected import ExpectedTensor
from ...values import Array
from .config import InputConfig, ModelConfig, OutputConfig
from .tensors import DATATYPES, STRINGS, Tensors, as_text

METHOD = "forward"

_DATA_TYPES: dict[types.Type, Any] = {
    types.BOOL: "TYPE_BOOL",
    types.INT: "TYPE_INT64",
    types.FLOAT: "TYPE_FP64",
    types.STR: "TYPE_STRING",
}


def position_in(name: str) -> int | None:
    """The 1 of `INPUT__1`."""
    digits = name.partition("__")[2]
    return int(digits) if digits.isdecimal() and len(digits) < 10 else None


def positions_of(names: Sequence[str]) -> dict[str, int]:
    """The positions that the names carry if they all do, and else their order."""
    carried = {name: at for name in names if (at := position_in(name)) is not None}
    return carried if len(carried) == len(names) else {name: at for at, name in enumerate(names)}


class InputBinding:
    """Binds by the first of Triton's rules that fits all of `names`.

    The `implicit` names, of state and control inputs, bind each by its own position or name.
    """

    def __init__(
        self, schema: FunctionSchema, names: Sequence[str], implicit: Sequence[str] = ()
    ) -> None:
        self._schema = schema
        self._arguments: dict[str, Argument] = {}
        self._takes_dict = _takes_dict(schema)
        if not self._takes_dict:
            positions = self._positions(names)
            for name in implicit:
                carried = position_in(name)
                positions[name] = self._index_of(name) if carried is None else carried
            for name in sorted(positions, key=positions.__getitem__):
                self._bind(name, positions[name])

    def check_complete(self) -> None:
        for argument in () if self._takes_dict else self._schema.arguments:
            if not argument.has_default and argument not in self._arguments.values():
                raise self._error(f"no input is bound to the argument {argument.name!r}")

    def kwargs(self, inputs: Tensors) -> dict[str, Any]:
        if self._takes_dict:
            return {self._schema.arguments[0].name: dict(sorted(inputs.items()))}
        return {
            argument.name: _as_argument(as_text("input", name, inputs[name]), argument.type)
            for name, argument in self._arguments.items()
            if name in inputs
        }

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        if all(self._schema.index_of(name) is not None for name in names):
            return {name: self._index_of(name) for name in names}
        return positions_of(names)

    def _index_of(self, name: str) -> int:
        index = self._schema.index_of(name)
        if index is None:
            raise self._error(f"input {name!r} must name an argument, or end as INPUT__0 does")
        return index

    def _bind(self, name: str, position: int) -> None:
        if position >= len(self._schema.arguments):
            raise self._error(f"input {name!r} is argument {position}, which does not exist")
        argument = self._schema.arguments[position]
        if argument in self._arguments.values():
            raise self._error(f"input {name!r} is a second one for the argument {argument.name!r}")
        self._arguments[name] = argument

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{problem}; the method is {self._schema}")


def _takes_dict(schema: FunctionSchema) -> bool:
    match schema.arguments:
        case [Argument(type=types.DictType(types.STR, types.TensorType()))]:
            return True
    return False


def _as_argument(tensor: Array, type_: types.Type) -> Any:
    """Beyond Triton, a tensor may also stand for a scalar or for a list."""
    match type_:
        case types.OptionalType(element):
            return _as_argument(tensor, element)
        case types.TensorType() | types.ANY if tensor.dtype != STRINGS:
            return tensor
        case types.ListType(element) if element in _DATA_TYPES:
            return [_as_scalar(item, element) for item in tensor.ravel().tolist()]
        case types.ListType(element) if tensor.ndim:
            return [_as_argument(tensor[i, ...], element) for i in range(len(tensor))]
        case types.TupleType(elements) if tensor.shape[:1] == (len(elements),):
            return tuple(_as_argument(tensor[i, ...], each) for i, each in enumerate(elements))
    return _as_scalar(tensor.item(), type_) if tensor.size == 1 else tensor.tolist()


def _as_scalar(value: Any, type_: types.Type) -> Any:
    """One of the wrong type passes through, and the engine refuses it."""
    if type_ is types.INT and type(value) is float and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return float(value) if type_ is types.FLOAT and type(value) is int else value


def flatten_result(result: Any) -> list[Array | None]:
    """Every tensor in a result, in order. A scalar or a list of scalars counts as one."""
    return [tensor for _, tensor in _leaves(result, "")]


def name_result(result: Any, type_: types.Type) -> Tensors:
    """Outputs go by their keys or field names, and else by position."""
    if isinstance(type_, types.TupleType) and type_.field_names:
        result = dict(zip(type_.field_names, result, strict=True))
    leaves = list(_leaves(result, ""))
    return {
        name or f"OUTPUT__{position}": tensor
        for position, (name, tensor) in enumerate(leaves)
        if tensor is not None
    }


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Array | None]]:
    if value is None or isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, tuple) or (isinstance(value, list) and not _is_flat(value)):
        for position, item in enumerate(value):
            yield from _leaves(item, name and f"{name}.{position}")
    else:
        items = value if isinstance(value, list) else [value]
        yield name, np.array(items, STRINGS if not items or type(items[0]) is str else None)


def _is_flat(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    return kinds <= {str} or kinds <= {bool, int, float}


def guess_config(
    name: str, schema: FunctionSchema, expected: Mapping[str, ExpectedTensor]
) -> ModelConfig:
    """What a module tells of itself. Where it gives no dtype or rank, those are placeholders."""
    if _takes_dict(schema):
        keyed = (each for each in expected.values() if len(each.keys) == 2)
        inputs = [InputConfig(name=str(each.keys[1]), **_expected_type(each)) for each in keyed]
    else:
        inputs = [
            InputConfig(
                name=each.name,
                optional=each.has_default,
                **_guess_type(each.type) | _argument_type(each, expected),
            )
            for each in schema.arguments
        ]
    returned = schema.returns[0].type
    elements = returned.elements if isinstance(returned, types.TupleType) else (returned,)
    fields = getattr(returned, "field_names", None)
    names = fields or [f"OUTPUT__{position}" for position in range(len(elements))]
    specs: Sequence[Spec | None] = [spec := schema.returns[0].spec] * len(elements)
    if isinstance(spec, ContainerSpec) and spec.kind != "list":
        specs, elements = spec.items, tuple(item.type for item in spec.items)
        names = list(map(str, spec.keys)) if spec.keys else names
    outputs = [
        OutputConfig(name=name, **_guess_type(type_) | _declared_type(declared))
        for name, type_, declared in zip(names, elements, specs, strict=False)
    ]
    is_known = all(_is_one_output(type_) for type_ in elements)
    return ModelConfig(name=name, input=inputs, output=outputs if is_known else [])


def _argument_type(argument: Argument, expected: Mapping[str, ExpectedTensor]) -> dict[str, Any]:
    """The tensors of a list or a tuple come stacked."""
    items = [each for each in expected.values() if each.keys[:-1] == (argument.name,)]
    is_sequence = isinstance(argument.type, types.ListType | types.TupleType)
    if is_sequence and len({(each.dtype, each.sizes) for each in items}) == 1:
        first = items[0]
        return _expected_type(replace(first, sizes=(None, *(first.sizes or ()))))
    return _expected_type(expected.get(argument.name))


def _expected_type(tensor: ExpectedTensor | None) -> dict[str, Any]:
    if tensor is None or tensor.dtype not in DATATYPES:
        return {}
    dims = tensor.shape or [-1]
    if tensor.source in ("trace", "call") and len(dims) > 1:
        dims[0] = -1  # Nearly every model takes any batch.
    return {"data_type": f"TYPE_{DATATYPES[tensor.dtype]}", "dims": dims}


def _declared_type(spec: Spec | None) -> dict[str, Any]:
    if not isinstance(spec, TensorSpec):
        return {}
    return _expected_type(ExpectedTensor((), "export", spec.dtype, spec.sizes))


def _is_one_output(type_: types.Type) -> bool:
    is_flat_list = isinstance(type_, types.ListType) and type_.element in _DATA_TYPES
    return is_flat_list or not type_.contained


def _guess_type(type_: types.Type) -> dict[str, Any]:
    match type_:
        case types.OptionalType(element):
            return _guess_type(element)
        case types.ListType(element):
            return _guess_type(element) | {"dims": [-1]}
    if type_ in _DATA_TYPES:
        return {"data_type": _DATA_TYPES[type_], "dims": [1]}
    return {"data_type": "TYPE_FP32", "dims": [-1]}
