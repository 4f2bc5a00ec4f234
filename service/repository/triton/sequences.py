"""The inputs that a sequence supplies by itself: its control signals and its state."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from ....engine.limits import check_limit
from ...errors import InvalidRequestError
from ...values import Array
from .binding import flatten_result, position_in
from .config import Control, ModelConfig, SequenceBatching, State, Typed
from .contracts import pick_output
from .tensors import STRINGS, Tensors, about, dtype_of, from_raw, zeros

ReadFile = Callable[[str], bytes]  # takes a path inside the model's folder


class Parameters(Struct):
    """What a request says beside its tensors."""

    binary_data_output: bool = False
    sequence_id: int | str = 0
    sequence_start: bool = False
    sequence_end: bool = False
    priority: Annotated[int, Meta(ge=0)] = 0
    timeout: Annotated[int, Meta(ge=0)] = 0  # microseconds in the queue


def state_files(config: ModelConfig) -> list[str]:
    states = (config.sequence_batching or SequenceBatching()).state
    names = (initial.data_file for state in states for initial in state.initial_state)
    return [f"initial_state/{name}" for name in names if name]


def filled(spec: Typed, data: bytes | None) -> Array:
    """A tensor from a file's bytes, or else zeros. A variable size is 1."""
    dtype, shape = dtype_of(spec.datatype), [abs(size) for size in spec.dims]
    check_limit("allocation_bytes", math.prod(shape) * dtype.itemsize)
    return zeros(dtype, shape) if data is None else from_raw(data, dtype, shape)


class ImplicitInputs:
    def __init__(self, config: ModelConfig, read_file: ReadFile) -> None:
        self._config = config
        self._settings = config.sequence_batching or SequenceBatching()
        self._initial = {
            state.input_name: self._initial_value(state, read_file)
            for state in self._settings.state
        }

    def for_request(self, parameters: Parameters, state: Tensors | None) -> Tensors:
        """The state is copied, so that a model that writes to it and then fails changes nothing."""
        inputs = {name: tensor.copy() for name, tensor in (state or self._initial).items()}
        shape = self._config.full_shape([1], rows=1)
        for each in self._settings.control_input:
            with about("control input", each.name):
                inputs[each.name] = _signal(each.control[0], parameters).reshape(shape)
        return inputs

    def next_state(self, result: Any) -> Tensors:
        flat, state = flatten_result(result), {}
        for each in self._settings.state:
            name = each.output_name
            state[each.input_name] = pick_output(result, flat, name, position_in(name))
        return state

    def _initial_value(self, state: State, read_file: ReadFile) -> Array:
        initial = next(iter(state.initial_state), None)
        name = initial.data_file if initial else ""
        with about("state", state.input_name):
            tensor = filled(initial or state, read_file(f"initial_state/{name}") if name else None)
        return tensor[np.newaxis] if self._config.max_batch_size else tensor


def _signal(control: Control, parameters: Parameters) -> Array:
    if control.kind == "CONTROL_SEQUENCE_CORRID":
        return _correlation_id(control, parameters.sequence_id)
    is_on = {
        "CONTROL_SEQUENCE_START": parameters.sequence_start,
        "CONTROL_SEQUENCE_END": parameters.sequence_end,
        "CONTROL_SEQUENCE_READY": True,
    }[control.kind]
    for false_true, dtype in (
        (control.fp32_false_true, np.float32),
        (control.int32_false_true, np.int32),
        (control.bool_false_true, np.bool_),
    ):
        if false_true:
            return np.array(false_true[is_on], dtype)
    raise ValueError("it needs fp32_false_true, int32_false_true or bool_false_true")


def _correlation_id(control: Control, sequence_id: int | str) -> Array:
    if control.data_type == "TYPE_STRING":
        return np.array(str(sequence_id), STRINGS)
    if isinstance(sequence_id, str):
        raise InvalidRequestError("this model's sequence_id must be a number")
    if control.data_type == "TYPE_INT32":
        return np.array(sequence_id, np.int32)
    return np.array(sequence_id, np.uint64).view(np.int64)  # TorchScript has no wider type.
