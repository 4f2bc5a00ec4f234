"""Triton's gRPC messages, to and from what the rest of the protocol uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import json_format
from tritonclient.grpc import service_pb2

from ...service.errors import InvalidRequestError
from ...service.repository.triton import tensors
from ...service.repository.triton.tensors import Tensors, about
from ...service.values import Array
from ..wire.tensors import DType
from .messages import dtype_called

Message = Any  # Triton publishes its classes without types.

_MOST_AXES = 32
_CONTENTS = {  # by NumPy's names; 16-bit floats exist only as raw bytes
    "bool": "bool_contents",
    **dict.fromkeys(("int8", "int16", "int32"), "int_contents"),
    **dict.fromkeys(("uint8", "uint16", "uint32"), "uint_contents"),
    "int64": "int64_contents",
    "float32": "fp32_contents",
    "float64": "fp64_contents",
}


def values_of(parameters: Mapping[str, Message]) -> dict[str, Any]:
    choices = (
        (name, each, each.WhichOneof("parameter_choice")) for name, each in parameters.items()
    )
    return {name: getattr(each, choice) for name, each, choice in choices if choice}


def decode_inputs(request: Message) -> Tensors:
    blobs, decoded = request.raw_input_contents, Tensors()
    if blobs and len(blobs) != len(request.inputs):
        raise InvalidRequestError(f"{len(request.inputs)} inputs have {len(blobs)} raw contents")
    for position, each in enumerate(request.inputs):
        with about("input", each.name):
            dtype, shape = dtype_called(each.datatype), list(each.shape)
            if each.name in decoded:
                raise ValueError("it is given twice")
            if len(shape) > _MOST_AXES or min(shape, default=0) < 0:
                raise ValueError(f"its shape must be up to {_MOST_AXES} sizes, none below 0")
            if "shared_memory_region" in each.parameters:
                raise ValueError("shared memory is not served")
            if blobs and each.HasField("contents"):
                raise ValueError("it has contents beside raw_input_contents")
            decoded[each.name] = (
                tensors.from_raw(blobs[position], dtype, shape)
                if blobs
                else _from_contents(each.contents, dtype, shape)
            )
    return decoded


def _from_contents(contents: Message, dtype: DType, shape: list[int]) -> Array:
    if dtype == tensors.STRINGS:
        return tensors.shaped_strings(list(contents.bytes_contents), shape)
    if dtype.name not in _CONTENTS:
        raise ValueError(f"{dtype} must be sent in raw_input_contents")
    return np.array(list(getattr(contents, _CONTENTS[dtype.name])), dtype).reshape(shape)


def wanted_outputs(request: Message) -> dict[str, int]:
    """The classes that are wanted of each, or 0."""
    wanted = {}
    for each in request.outputs:
        parameters = values_of(each.parameters)
        with about("output", each.name):
            wanted[each.name] = count = parameters.get("classification", 0)
            if type(count) is not int or count < 0:
                raise ValueError("classification must be a count")
            if "shared_memory_region" in parameters:
                raise ValueError("shared memory is not served")
    return wanted


def encode_reply(request: Message, version: int, outputs: Tensors) -> Message:
    """Always as raw bytes, which are all that tritonclient reads."""
    reply = service_pb2.ModelInferResponse(
        model_name=request.model_name, model_version=str(version), id=request.id
    )
    for name, tensor in outputs.items():
        with about("output", name):
            datatype = tensors.datatype_of(tensor.dtype)
        reply.outputs.add(name=name, datatype=datatype, shape=tensor.shape)
        reply.raw_output_contents.append(tensors.as_raw(tensor))
    return reply


def from_document(kind: Message, document: dict[str, Any]) -> Message:
    return json_format.ParseDict(_without_unset(document), kind(), ignore_unknown_fields=True)


def _without_unset(value: Any) -> Any:
    """JSON shows every member of a `oneof`, where protobuf takes only the one that is set."""
    if isinstance(value, dict):
        is_set = {k: len(value) == 1 or (v is not False and v != "") for k, v in value.items()}
        return {k: _without_unset(v) for k, v in value.items() if is_set[k]}
    return [*map(_without_unset, value)] if isinstance(value, list) else value
