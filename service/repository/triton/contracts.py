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
from .config import ModelConfig, SequenceBatching
from .declared import DeclaredTensors, unknown
from .tensors import Tensors


class Contract(Protocol):
    config: ModelConfig

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        """The call for a request's inputs, and for its sequence's state and control inputs."""

    def outputs(self, result: Any, names: Sequence[str], inputs: Tensors) -> Tensors:
        """The outputs of these names, or all of them if there are no names."""


class BareContract:
    """A module with no configuration takes whatever its `forward` does."""

    def __init__(self, name: str, method: MethodDescription) -> None:
        self.config = guess_config(name, method.schema, method.inputs)
        self._schema = method.schema
        self._latest: tuple[tuple[str, ...], InputBinding] | None = None

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        names = tuple(inputs)
        if self._latest is None or self._latest[0] != names:
            self._latest = names, self._bind(names)
        return self._latest[1].kwargs(inputs)

    def _bind(self, inputs: tuple[str, ...]) -> InputBinding:
        strays = [name for name in inputs if self._schema.index_of(name) is None]
        if 0 < len(strays) < len(inputs) and self.config.input:  # Likely a slip, not an order.
            raise ArgumentError(f"input {strays[0]!r} is no argument of {self._schema}")
        return InputBinding(self._schema, inputs)

    def outputs(self, result: Any, names: Sequence[str], inputs: Tensors) -> Tensors:
        named = name_result(result, self._schema.returns[0].type)
        if not names:
            return named
        flat, chosen = flatten_result(result), {}
        for name in names:
            tensor = named[name] if name in named else _at(flat, position_in(name))
            if tensor is None:
                raise unknown("output", name, list(named))
            chosen[name] = tensor
        return chosen


class ConfiguredContract:
    def __init__(self, config: ModelConfig, schema: FunctionSchema) -> None:
        """Refuses a configuration that does not fit the signature."""
        self.config = config
        self.declared = DeclaredTensors(config)
        sequences = config.sequence_batching or SequenceBatching()
        implicit = [each.name for each in sequences.control_input]
        implicit += [each.input_name for each in sequences.state]
        names = [each.name for each in config.input]
        names += [name for each in config.batch_input for name in each.target_name]
        self.binding = InputBinding(schema, names, implicit)
        self.binding.check_complete()
        self._positions = positions_of([each.name for each in config.output])

    def kwargs(self, inputs: Tensors, implicit: Tensors) -> dict[str, Any]:
        self.declared.check_inputs(inputs)
        return self.binding.kwargs(self.declared.for_model(inputs) | implicit)

    def outputs(self, result: Any, names: Sequence[str], inputs: Tensors) -> Tensors:
        flat, chosen = flatten_result(result), {}
        for name in self.declared.output_names(names):
            tensor = pick_output(result, flat, name, self._positions[name])
            chosen[name] = self.declared.for_caller(name, tensor, inputs)
        return chosen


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
