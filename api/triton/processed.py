"""A processor as the protocol sees it: named tensors in, and named tensors out."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...engine.errors import ArgumentError, ExecutionError
from ...service.pipelines import Processor
from ...service.pipelines.processor import Message
from ...service.repository.triton.config import (
    InputConfig,
    ModelConfig,
    OutputConfig,
    TransactionPolicy,
)
from ...service.repository.triton.declared import DeclaredTensors, check_dtype, unknown
from ...service.repository.triton.tensors import STRINGS, Tensors, about, as_octets, dtype_of
from ...service.values import Array, valid_text
from ..wire.documents import encode_answer
from .inference import Inference

_ONLY_OUTPUT = "OUTPUT__0"


class ProcessorContract:
    """A Python model's configuration says what the tensors are, or else the processor does."""

    def __init__(self, model: ModelConfig, processor: Processor) -> None:
        self.processor = processor
        self.config = model if model.is_python and model.input else _config_of(model, processor)
        self._declared = DeclaredTensors(model) if self.config is model else None
        self._datatypes = {each.name: each.datatype for each in self.config.output}

    def message(self, request: Inference, implicit: Tensors) -> Message:
        """A lone string among the inputs is also the body."""
        inputs = request.inputs
        if self._declared:
            self._declared.check_inputs(inputs)
            inputs = self._declared.for_model(inputs)
        elif self.processor.v2_inputs:
            _check_names_and_types(inputs, self.processor.v2_inputs)
        inputs = {name: as_octets(tensor) for name, tensor in inputs.items()}
        strings = [tensor for tensor in inputs.values() if tensor.dtype == STRINGS]
        body = strings[0].item() if [tensor.size for tensor in strings] == [1] else b""
        query = {name: _as_word(value) for name, value in request.all_parameters.items()}
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in request.headers.items()}
        return Message(body, {}, query, headers, inputs | implicit)

    def outputs(self, answer: Any, request: Inference) -> Tensors:
        named, asked = self._by_name(answer), list(request.outputs)
        if self._declared:
            asked = list(self._declared.output_names(asked))
        tensors = {}
        for name in asked or named:
            if name not in named:
                if name in self._datatypes:
                    raise ExecutionError(f"the processor's answer lacks the output {name!r}")
                raise unknown("output", name, list(named))
            with about("output", name):
                tensors[name] = tensor = self._as_tensor(named[name], self._datatypes.get(name))
            if self._declared:
                tensors[name] = self._declared.for_caller(name, tensor, request.inputs)
        return tensors

    def _by_name(self, answer: Any) -> Mapping[str, Any]:
        """A dict of outputs, or else the only one."""
        if isinstance(answer, dict) and answer:
            are_arrays = all(isinstance(each, np.ndarray) for each in answer.values())
            if are_arrays or answer.keys() & self._datatypes.keys():
                return {str(name): value for name, value in answer.items()}
        return {next(iter(self._datatypes), _ONLY_OUTPUT): answer}

    def _as_tensor(self, value: Any, datatype: str | None) -> Array:
        if datatype not in (None, "BYTES"):
            tensor = np.asarray(value, dtype_of(str(datatype)))
        elif isinstance(value, np.ndarray) and datatype is None and value.dtype.kind not in "OSU":
            return value
        else:
            is_many = isinstance(value, np.ndarray) or (datatype and isinstance(value, list))
            items = np.array(value, STRINGS) if is_many else None
            strings = [_as_string(item) for item in ([value] if items is None else items.flat)]
            tensor = np.array(strings, STRINGS).reshape(() if items is None else items.shape)
        return tensor if tensor.ndim else tensor.reshape(self.config.full_shape([1], rows=1))


def _config_of(model: ModelConfig, processor: Processor) -> ModelConfig:
    def tensors(datatypes: Mapping[str, str]) -> Sequence[dict[str, Any]]:
        types = {
            name: f"TYPE_{each}".replace("BYTES", "STRING") for name, each in datatypes.items()
        }
        return [{"name": name, "data_type": each, "dims": [-1]} for name, each in types.items()]

    yields = inspect.isasyncgenfunction(processor.process)
    return ModelConfig(
        name=model.name,
        input=[InputConfig(**each) for each in tensors(processor.v2_inputs)],
        output=[OutputConfig(**each) for each in tensors(processor.v2_outputs)],
        model_transaction_policy=TransactionPolicy(decoupled=True) if yields else None,
    )


def _check_names_and_types(inputs: Tensors, datatypes: Mapping[str, str]) -> None:
    for name, tensor in inputs.items():
        if name not in datatypes:
            raise unknown("input", name, list(datatypes))
        with about("input", name):
            check_dtype(tensor, datatypes[name])
    for name in datatypes.keys() - inputs.keys():
        raise ArgumentError(f"input {name!r} is missing; the request has {list(inputs)}")


def _as_word(value: Any) -> str:
    return value if isinstance(value, str) else encode_answer(value).decode()


def _as_string(item: Any) -> bytes | str:
    if isinstance(item, str):
        return valid_text(item)
    return item if isinstance(item, bytes) else encode_answer(item)
