"""What a model accepts and returns: as its configuration says, or as its signature allows."""

from collections.abc import Sequence
from typing import Any, Protocol

from ....engine.errors import ArgumentError, ExecutionError
from ....engine.ir.schema import FunctionSchema
from ...runners.protocol import MethodDescription
from ...values import Array
from .binding import (
    InputBinding,
    flatten_result,
    guess_config,
    name_result,
    position_in,
    positions_of,
)
from .config import InputConfig, ModelConfig, OutputConfig, SequenceBatching
from .tensors import Tensors, about, dtype_of


class Contract(Protocol):
    config: ModelConfig

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        """The call for a request's inputs, and for its sequence's state and control inputs."""

    def outputs(self, result: Any, names: Sequence[str]) -> Tensors:
        """The outputs of these names, or all of them if there are no names."""

    def has_batch_axis(self, output: Array) -> bool: ...


class BareContract:
    """A module with no configuration takes whatever its `forward` does."""

    def __init__(self, name: str, method: MethodDescription) -> None:
        self.config = guess_config(name, method.schema, method.inputs)
        self._schema = method.schema

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        unknown = [name for name in inputs if self._schema.index_of(name) is None]
        if 0 < len(unknown) < len(inputs) and self.config.input:  # Likely a slip, not an order.
            raise ArgumentError(f"input {unknown[0]!r} is no argument of {self._schema}")
        return InputBinding(self._schema, list(inputs)).kwargs(inputs)

    def outputs(self, result: Any, names: Sequence[str]) -> Tensors:
        named = name_result(result, self._schema.returns[0].type)
        if not names:
            return named
        flat, chosen = flatten_result(result), {}
        for name in names:
            tensor = named[name] if name in named else _at(flat, position_in(name))
            if tensor is None:
                raise _unknown("output", name, list(named))
            chosen[name] = tensor
        return chosen

    def has_batch_axis(self, output: Array) -> bool:
        return output.ndim > 1


class ConfiguredContract:
    def __init__(self, config: ModelConfig, schema: FunctionSchema) -> None:
        """Refuses a configuration that does not fit the signature."""
        self.config = config
        self._inputs = {each.name: each for each in config.input}
        self._outputs = {each.name: each for each in config.output}
        sequences = config.sequence_batching or SequenceBatching()
        implicit = [each.name for each in sequences.control_input]
        implicit += [each.input_name for each in sequences.state]
        self.binding = InputBinding(schema, list(self._inputs), implicit)
        self.binding.check_complete()
        self._positions = positions_of(list(self._outputs))

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        for name, expected in self._inputs.items():
            if name not in inputs and not expected.optional:
                raise ArgumentError(f"input {name!r} is missing; the request has {list(inputs)}")
        checked = {}
        for name, tensor in inputs.items():
            if name not in self._inputs:
                raise _unknown("input", name, list(self._inputs))
            with about("input", name):
                checked[name] = self._checked(tensor, self._inputs[name])
        if self.config.max_batch_size:
            self._check_rows({len(tensor) for tensor in inputs.values()})
        return self.binding.kwargs(checked | implicit)

    def outputs(self, result: Any, names: Sequence[str]) -> Tensors:
        flat, chosen = flatten_result(result), {}
        for name in names or self._outputs:
            if name not in self._outputs:
                raise _unknown("output", name, list(self._outputs))
            tensor = pick_output(result, flat, name, self._positions[name])
            with about("output", name):
                chosen[name] = self._as_declared(tensor, self._outputs[name])
        return chosen

    def has_batch_axis(self, output: Array) -> bool:
        return self.config.max_batch_size > 0

    def _checked(self, tensor: Array, expected: InputConfig) -> Array:
        _check_dtype(tensor, expected.datatype)
        shape = self.config.full_shape(expected.dims)
        _check_shape(tensor, shape)
        if expected.reshape is None:
            return tensor
        return _reshaped(tensor, shape, self.config.full_shape(expected.reshape.shape))

    def _as_declared(self, tensor: Array, declared: OutputConfig) -> Array:
        _check_dtype(tensor, declared.datatype)
        if declared.reshape is None:
            return tensor
        shape = self.config.full_shape(declared.reshape.shape)
        _check_shape(tensor, shape)
        return _reshaped(tensor, shape, self.config.full_shape(declared.dims))

    def _check_rows(self, rows: set[int]) -> None:
        limit = 1 if self.config.sequence_batching else self.config.max_batch_size
        if len(rows) > 1:
            raise ArgumentError(f"the inputs have different batch sizes: {sorted(rows)}")
        if not all(1 <= count <= limit for count in rows):
            raise ArgumentError(f"the batch size must be from 1 to {limit}, not {max(rows)}")


def pick_output(result: Any, flat: list[Array | None], name: str, position: int | None) -> Array:
    """By position, as Triton does, unless the result is a dict with that key."""
    if isinstance(result, dict) and name in result:
        flat, position = flatten_result(result[name]), 0
    tensor = _at(flat, position)
    if tensor is None:
        raise ExecutionError(f"output {name!r} is not among the {len(flat)} that forward returned")
    return tensor


def _at(flat: list[Array | None], position: int | None) -> Array | None:
    return flat[position] if position is not None and position < len(flat) else None


def _unknown(role: str, name: str, known: list[str]) -> ArgumentError:
    return ArgumentError(f"the model has no {role} {name!r}; it has {', '.join(known)}", name)


def _check_dtype(tensor: Array, datatype: str) -> None:
    if tensor.dtype != dtype_of(datatype):
        found = "text" if tensor.dtype == object else tensor.dtype
        raise ValueError(f"the configuration says {datatype}, but it is {found}")


def _check_shape(tensor: Array, shape: list[int]) -> None:
    pairs = zip(shape, tensor.shape, strict=False)
    if tensor.ndim != len(shape) or any(wanted not in (-1, size) for wanted, size in pairs):
        raise ValueError(f"the configuration says shape {shape}, but it is {list(tensor.shape)}")


def _reshaped(tensor: Array, source: list[int], target: list[int]) -> Array:
    """The variable sizes carry over in order."""
    variable = (size for size, wanted in zip(tensor.shape, source, strict=True) if wanted == -1)
    return tensor.reshape([next(variable, -1) if size == -1 else size for size in target])
