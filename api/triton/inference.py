"""One inference, whether it came by HTTP, by gRPC or as a step of an ensemble."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ...service.admission import Ticket
from ...service.errors import InvalidRequestError
from ...service.pipelines.ensembles import Emit
from ...service.repository.triton.sequences import Parameters
from ...service.repository.triton.tensors import Tensors


async def _refuse_stream(_: Tensors) -> None:
    raise InvalidRequestError(
        "the model streams its answer: use gRPC's ModelStreamInfer, or its processor's own route"
    )


@dataclass(slots=True)
class Inference:
    ticket: Ticket
    headers: Mapping[bytes, bytes]
    all_parameters: Mapping[str, Any]
    inputs: Tensors = field(default_factory=dict)
    outputs: Mapping[str, int] = field(default_factory=dict)  # the classes wanted of each, or 0
    emit: Emit = _refuse_stream  # takes each item of an answer that is a stream
    depth: int = 0  # of the ensembles around it
    started: float = field(default_factory=time.perf_counter)
    parameters: Parameters = field(init=False)

    def __post_init__(self) -> None:
        if not self.all_parameters:
            self.parameters = Parameters()
            return
        given = {name: value for name, value in self.all_parameters.items() if value is not None}
        try:
            self.parameters = msgspec.convert(given, Parameters, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(f"the request's parameters are malformed: {error}") from error
