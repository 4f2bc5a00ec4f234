"""The tensors that a configuration declares: checked, reshaped, and described to a ragged model."""

from collections.abc import Sequence

import numpy as np

from ....engine.errors import ArgumentError
from ...values import Array
from .config import BatchInput, ModelConfig
from .tensors import Tensors, about, dtype_of


class DeclaredTensors:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._inputs = {each.name: each for each in config.input}
        self._outputs = {each.name: each for each in config.output}
        self._ragged = {each.name for each in config.input if each.allow_ragged_batch}
        self._shaped_like = {
            name: each.source_input[0] for each in config.batch_output for name in each.target_name
        }
        sources = [each.source_input[0] for each in config.batch_input]
        for name in [*sources, *self._shaped_like.values()]:
            if name not in self._inputs or self._inputs[name].optional:
                raise ArgumentError(f"the source_input {name!r} is not a required input")

    def check_inputs(self, inputs: Tensors) -> None:
        for name, expected in self._inputs.items():
            if name not in inputs and not expected.optional:
                raise ArgumentError(f"input {name!r} is missing; the request has {list(inputs)}")
        for name, tensor in inputs.items():
            if name not in self._inputs:
                raise unknown("input", name, list(self._inputs))
            with about("input", name):
                check_dtype(tensor, self._inputs[name].datatype)
                _check_shape(tensor, self._config.full_shape(self._inputs[name].dims))
        if self._config.max_batch_size:
            self._check_rows({len(tensor) for tensor in inputs.values()})

    def for_model(self, inputs: Tensors) -> Tensors:
        """The inputs in the shapes that the model takes, and the batch inputs."""
        given = dict(inputs)
        for name, tensor in inputs.items():
            if (expected := self._inputs.get(name)) and expected.reshape:
                with about("input", name):
                    given[name] = self._relabelled(tensor, expected.dims, expected.reshape.shape)
        for each in self._config.batch_input:
            described = self._describe(each, given[each.source_input[0]])
            given |= {name: described.copy() for name in each.target_name}
        for name in self._ragged & inputs.keys():
            given[name] = given[name].ravel()
        return given

    def output_names(self, asked: Sequence[str]) -> Sequence[str]:
        """Those that are asked for, or else all."""
        for name in asked:
            if name not in self._outputs:
                raise unknown("output", name, list(self._outputs))
        return asked or list(self._outputs)

    def for_caller(self, name: str, tensor: Array, inputs: Tensors) -> Array:
        declared = self._outputs[name]
        with about("output", name):
            check_dtype(tensor, declared.datatype)
            if name in self._shaped_like:
                return tensor.reshape(inputs[self._shaped_like[name]].shape)
            if declared.reshape:
                return self._relabelled(tensor, declared.reshape.shape, declared.dims)
        return tensor

    def from_step(self, role: str, name: str, tensor: Array, maker: ModelConfig) -> Array:
        """In an ensemble, one row passes between a model that has a batch axis and one without."""
        declared = self._inputs.get(name) if role == "input" else self._outputs[name]
        has_rows = bool(self._config.max_batch_size)
        if declared is None or has_rows == bool(maker.max_batch_size):
            return tensor
        dims = declared.reshape.shape if declared.reshape and role == "output" else declared.dims
        if has_rows:
            return tensor[np.newaxis] if _fits(tensor.shape, dims) else tensor
        return tensor[0, ...] if _fits(tensor.shape, [1, *dims]) else tensor

    def _relabelled(self, tensor: Array, source: list[int], target: list[int]) -> Array:
        """As in Triton, the tensor need not have the source's shape. Variable sizes carry over."""
        source, target = self._config.full_shape(source), self._config.full_shape(target)
        pairs = zip(tensor.shape, source, strict=False)
        variable = (size for size, declared in pairs if declared == -1)
        return tensor.reshape([next(variable, -1) if size == -1 else size for size in target])

    def _describe(self, batch_input: BatchInput, source: Array) -> Array:
        """A ragged request runs alone, so its batch has one member."""
        dtype = np.float32 if batch_input.data_type == "TYPE_FP32" else np.int32
        match batch_input.kind:
            case "BATCH_ELEMENT_COUNT" | "BATCH_ACCUMULATED_ELEMENT_COUNT":
                return np.array([source.size], dtype)
            case "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO":
                return np.array([0, source.size], dtype)
            case "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE":
                return np.zeros(source.size, dtype)
        rows, *shape = source.shape if self._config.max_batch_size else (1, *source.shape)
        shapes = np.tile(np.array(shape, dtype), (rows, 1))
        return shapes if batch_input.kind == "BATCH_ITEM_SHAPE" else shapes.ravel()

    def _check_rows(self, rows: set[int]) -> None:
        limit = 1 if self._config.sequence_batching else self._config.max_batch_size
        if len(rows) > 1:
            raise ArgumentError(f"the inputs have different batch sizes: {sorted(rows)}")
        if not all(1 <= count <= limit for count in rows):
            raise ArgumentError(f"the batch size must be from 1 to {limit}, not {max(rows)}")


def unknown(role: str, name: str, known: list[str]) -> ArgumentError:
    return ArgumentError(f"the model has no {role} {name!r}; it has {', '.join(known)}", name)


def check_dtype(tensor: Array, datatype: str) -> None:
    if tensor.dtype != dtype_of(datatype):
        found = "text" if tensor.dtype == object else tensor.dtype
        raise ValueError(f"the configuration says {datatype}, but it is {found}")


def _fits(shape: tuple[int, ...], dims: list[int]) -> bool:
    pairs = zip(dims, shape, strict=False)
    return len(shape) == len(dims) and all(wanted in (-1, size) for wanted, size in pairs)


def _check_shape(tensor: Array, shape: list[int]) -> None:
    if not _fits(tensor.shape, shape):
        raise ValueError(f"the configuration says shape {shape}, but it is {list(tensor.shape)}")
