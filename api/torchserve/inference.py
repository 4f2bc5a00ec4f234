"""TorchServe's inference API."""

from weakref import WeakKeyDictionary

from fastapi import Response

from ...service import Service
from ...service.errors import InvalidRequestError
from ...service.pipelines import PerInstance, Processor
from ...service.pipelines.host import Processors
from ...service.repository.torchserve.handlers import LABELS_FILE, parse_labels
from ...service.repository.torchserve.registration import Origin, find_version
from ...service.sequences import SequenceStep
from ...service.versions import Version
from ..http import processing
from ..http.exchange import CurrentExchange, Exchange, Reply
from ..http.families import OwnFamily
from .errors import error_format
from .handlers import BUILT_IN, TensorHandler

_PREFIXES = ("/ping", "/predictions", "/invocations", "/v1/models")
_SEQUENCE_ID, _SEQUENCE_END = "ts_request_sequence_id", "ts_request_sequence_end"
_PREDICTION = "/predictions/{name}"

family = OwnFamily("torchserve", _PREFIXES, error_format)

_handlers: WeakKeyDictionary[Version, Processor] = WeakKeyDictionary()


@family.hot("POST", _PREDICTION)
@family.hot("POST", f"{_PREDICTION}/{{version}}")
@family.hot("PUT", _PREDICTION, include_in_schema=False)
@family.hot("PUT", f"{_PREDICTION}/{{version}}", include_in_schema=False)
@family.hot("POST", "/invocations", include_in_schema=False)
@family.hot("POST", "/models/{name}/invoke", include_in_schema=False)
@family.hot("POST", "/v1/models/{name}:predict", include_in_schema=False)
async def predict(exchange: Exchange, name: str = "", version: str | None = None) -> Reply:
    """Run the model through its processor, or else through its archive's built-in handler."""
    service, sequence = exchange.service, exchange.header(_SEQUENCE_ID)
    name = name or exchange.query.get("model_name") or _only_module(service)
    found = find_version(service, name, version) if version else service.choose(name, sequence)
    attached = Processors.of(service).attached_to(found.record)
    method = "forward" if "forward" in attached else next(iter(attached), "forward")
    processor = attached.get(method) or await _handler_of(service, found)
    if sequence:
        step = SequenceStep(sequence, ends=(exchange.header(_SEQUENCE_END) or "").lower() == "true")
        return await processing.answer_in_sequence(exchange, processor, found, method, step)
    with await service.resolve(name, method, found.record.number) as target:
        return await processing.answer(exchange, processor, target)


@family.inference.get("/v1/models")
async def kserve_models(exchange: CurrentExchange) -> dict[str, list[str]]:
    return {"models": sorted(exchange.service.modules)}


@family.inference.get("/v1/models/{name}")
async def kserve_model_ready(exchange: CurrentExchange, name: str) -> dict[str, str | bool]:
    await exchange.service.version(name).load()
    return {"name": name, "ready": True}


@family.public.get("/ping")
@family.public.post("/ping", include_in_schema=False)
async def ping(exchange: CurrentExchange, response: Response) -> dict[str, str]:
    if exchange.service.is_ready:
        return {"status": "Healthy"}
    response.status_code = 500
    return {"status": "Unhealthy"}


def _only_module(service: Service) -> str:
    if len(service.modules) != 1:
        raise InvalidRequestError("give model_name, since the server has not exactly one model")
    return next(iter(service.modules))


async def _handler_of(service: Service, version: Version) -> Processor:
    if version not in _handlers:
        await version.load()  # This checks its labels' file.
        origin = Origin.of(version)
        if origin.handler in BUILT_IN:
            labels = version.side_file(LABELS_FILE)
            mapping = parse_labels(labels.read_bytes()) if labels else {}
            _handlers[version] = PerInstance(BUILT_IN[origin.handler](mapping))
        else:
            is_allowed = version.record.module in service.settings.bare_tensors
            takes_bare = is_allowed or not origin.has_custom_handler
            _handlers[version] = TensorHandler(origin.advice, takes_bare)
    return _handlers[version]
