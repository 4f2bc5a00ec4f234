"""The HTTP bodies of an inference: a JSON object, perhaps with raw tensors behind it."""

import asyncio
import json
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from ...service.errors import InvalidRequestError, TooLargeError
from ...service.repository.triton import tensors
from ...service.repository.triton.config import ModelConfig
from ...service.repository.triton.tensors import Tensors, about
from ..http.exchange import Exchange, Reply
from ..wire.documents import JSON, MAX_JSON_ELEMENTS, encode_in_pieces, is_bulky, parse_document
from ..wire.tensors import Array, DType, dtype_name, parse_dtype, read_tensor

T = TypeVar("T")

LENGTH_HEADER = "inference-header-content-length"

Count = Annotated[int, Meta(ge=0)]


class InputParameters(Struct):
    binary_data_size: Count | None = None


class Input(Struct):
    name: str
    datatype: str
    shape: Annotated[list[Count], Meta(max_length=32)]
    data: Any = None
    parameters: InputParameters | None = None


class OutputParameters(Struct):
    binary_data: bool | None = None
    classification: Count = 0
    shared_memory_region: None = None  # Ignoring it would leave the caller's memory unwritten.


class Output(Struct):
    name: str
    parameters: OutputParameters | None = None


class InferRequest(Struct):
    inputs: list[Input]
    outputs: list[Output] = []
    id: str = ""
    parameters: dict[str, Any] = {}


class ReplyTensor(NamedTuple):
    name: str
    tensor: Array
    is_raw: bool


async def read_message(exchange: Exchange) -> tuple[InferRequest | None, memoryview]:
    """The request and the bytes behind it. There is no request if the body is one raw tensor."""
    length = exchange.header(LENGTH_HEADER)
    if length is None:
        return _checked(await exchange.document()), memoryview(b"")
    body = await exchange.body()
    if not length.isdecimal() or len(length) > 18 or (end := int(length)) > len(body):
        raise InvalidRequestError(f"{LENGTH_HEADER} must be from 0 to {len(body)}, not {length!r}")
    if not end:
        return None, memoryview(body)
    exchange.is_bulky = is_bulky(head := body[:end])
    return _checked(await _compute(exchange.is_bulky, parse_document, head)), memoryview(body)[end:]


async def _compute(is_slow: bool, function: Callable[..., T], *args: Any) -> T:
    """Only JSON is ever slow enough to need a thread."""
    return await asyncio.to_thread(function, *args) if is_slow else function(*args)


def _checked(document: dict[str, Any]) -> InferRequest:
    """Some clients write null for what they leave out."""
    given = {name: value for name, value in document.items() if value is not None}
    try:
        return msgspec.convert(given, InferRequest, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidRequestError(f"the inference request is malformed: {error}") from error


async def decode_inputs(exchange: Exchange, request: InferRequest, raw: memoryview) -> Tensors:
    """Takes them out of the request, where numbers need far more memory than in arrays."""
    inputs, request.inputs = request.inputs, []
    return await _compute(exchange.is_bulky, _decode, inputs, raw)


def _decode(inputs: list[Input], raw: memoryview) -> Tensors:
    decoded: Tensors = {}
    for each in inputs:
        size = each.parameters.binary_data_size if each.parameters else None
        with about("input", each.name):
            dtype = dtype_called(each.datatype)
            if each.name in decoded:
                raise ValueError("it is given twice")
            if size is not None:
                decoded[each.name] = tensors.from_raw(raw[:size], dtype, each.shape)
                raw = raw[size:]
            elif each.data is not None:
                decoded[each.name] = _from_json(each.data, dtype, each.shape)
            else:
                raise ValueError("it needs data or binary_data_size; shared memory is not served")
    if raw:
        raise InvalidRequestError(f"the body has {len(raw)} bytes more than its inputs declare")
    return decoded


def dtype_called(datatype: str) -> DType:
    """Takes NumPy's and torch's spellings too."""
    if datatype in tensors.DTYPES:
        return tensors.DTYPES[datatype]
    return tensors.STRINGS if datatype.upper() in ("BYTES", "STRING") else parse_dtype(datatype)


def _from_json(data: Any, dtype: DType, shape: list[int]) -> Array:
    if dtype != tensors.STRINGS:
        return read_tensor({"dtype": dtype_name(dtype), "shape": shape, "data": data})
    strings = np.array(data, tensors.STRINGS)
    if not all(type(item) is str for item in strings.flat):
        raise ValueError("its data holds something other than strings")
    return tensors.shaped_strings([item.encode() for item in strings.flat], shape)


def decode_only_input(config: ModelConfig, raw: memoryview) -> Tensors:
    """A body that is nothing but the bytes of the model's one input."""
    if len(config.input) != 1 or config.input[0].dims.count(-1) > 1:
        raise InvalidRequestError("a raw request needs one input, with at most one variable axis")
    [only] = config.input
    dtype, shape = tensors.dtype_of(only.datatype), config.full_shape(only.dims, rows=1)
    with about("input", only.name):
        if dtype == tensors.STRINGS:
            return {only.name: tensors.shaped_strings([bytes(raw)], [1] * len(shape))}
        variable = len(raw) // (abs(math.prod(shape)) * dtype.itemsize or 1)
        sizes = [variable if size == -1 else size for size in shape]
        return {only.name: tensors.from_raw(raw, dtype, sizes)}


async def encode_reply(head: dict[str, Any], outputs: list[ReplyTensor]) -> Reply:
    as_json = sum(each.tensor.nbytes for each in outputs if not each.is_raw)
    return await _compute(as_json > JSON.bulky_bytes, _encode, head, outputs)


def _encode(head: dict[str, Any], outputs: list[ReplyTensor]) -> Reply:
    entries, blobs = [], []
    for name, tensor, is_raw in outputs:
        with about("output", name):
            datatype = tensors.datatype_of(tensor.dtype)
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": tensor.shape}
        if is_raw:
            blobs.append(tensors.as_raw(tensor))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            entry["data"] = msgspec.Raw(_json_data(name, tensor))
        entries.append(entry)
    text = msgspec.json.encode({**head, "outputs": entries})
    if not blobs:
        return Reply(text, JSON.media_type)
    headers = {LENGTH_HEADER: str(len(text))}
    return Reply(b"".join([text, *blobs]), "application/octet-stream", headers=headers)


def _json_data(name: str, tensor: Array) -> bytes:
    if tensor.size > MAX_JSON_ELEMENTS:
        raise TooLargeError(f"output {name!r} is too large for JSON; ask for binary_data")
    if tensor.dtype != tensors.STRINGS and b'"' not in (text := encode_in_pieces(tensor.ravel())):
        return text  # It spells what is not finite as a string.
    items = tensors.as_text("output", name, tensor).ravel().tolist()
    return json.dumps(items).encode()  # Like Triton, it writes a bare NaN.
