"""What the author of a processor sees."""

import asyncio
import json
import re
import zipfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

from ...engine.errors import NotFoundError
from ...engine.limits import check_limit
from .. import Service
from ..admission import Ticket
from ..errors import InvalidRequestError
from ..jobs import Target
from ..sources import decode_text
from ..values import Array, map_leaves, valid_text
from ..versions import Version
from .addresses import Address
from .copies import detached

T = TypeVar("T")

_HEADER_NAME, _HEADER_VALUE = re.compile(r"[!#-'*+.^-z|~0-9A-Z-]+"), re.compile(r"[ -~]*")

_parsed_files: WeakKeyDictionary[Version, dict[str, tuple[object, Any]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Message:
    """What a caller sent, by any protocol."""

    body: bytes  # of a form: the part called `data` or `body`, or else the first
    form: Mapping[str, bytes]
    query: Mapping[str, str]
    headers: Mapping[str, str]  # with names in lower case
    inputs: Mapping[str, Array]  # the tensors of the Open Inference Protocol


@dataclass(frozen=True)
class Request(Message):
    state: dict[str, Any]  # the processor's own; it lasts for the session, or else the request
    target: Target
    _version: Version
    _service: Service
    _in_thread: Callable[..., Awaitable[Any]]
    _ticket: Ticket

    @property
    def text(self) -> str:
        try:
            return decode_text(self.body)
        except UnicodeDecodeError as error:
            raise InvalidRequestError(f"the body is neither UTF-8 nor UTF-16: {error}") from error

    def json(self) -> Any:
        try:
            document = json.loads(self.body)
            return map_leaves(lambda x: valid_text(x) if type(x) is str else x, document)
        except (ValueError, RecursionError) as error:
            raise InvalidRequestError(f"the body is not valid JSON: {error}") from error

    def file(self, name: str, parse: Callable[[bytes], Any] = bytes) -> Any:
        """One of the model's extra files. It is read and parsed once for each version."""
        parsed = _parsed_files.setdefault(self._version, {})
        parser, value = parsed.get(name, (None, None))
        if parser != parse:
            value = parse(_read_extra_file(self._version, name))
            parsed[name] = parse, value
        return value

    async def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the method through the scheduler, in the request's session if it has one."""
        return await self._run_on(self.target, list(args), kwargs)

    async def call(self, address: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `MODULE[:VERSION][/METHOD]`, outside any session."""
        module, version, method = Address.parse(address)
        if version is None and module == self.target.module:
            found = self._version.target(method)  # Halves of one answer come from one version.
        else:
            found = await self._service.resolve(module, method, version)
        with found as target:
            return await self._run_on(target, list(args), kwargs)

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        """Do slow work away from the event loop."""
        result: T = await self._in_thread(function, *args)
        return result

    async def _run_on(self, target: Target, args: list[Any], kwargs: dict[str, Any]) -> Any:
        await asyncio.sleep(0)  # A tiny call ends at once, so a loop of them would never yield.
        return await detached(await self._service.run(target, args, kwargs, ticket=self._ticket))


@dataclass(frozen=True)
class Response:
    """A reply with a status or headers of its own. A body that yields is a stream."""

    body: Any = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 200 <= self.status <= 599:
            raise ValueError(f"the status must be from 200 to 599, not {self.status}")
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise ValueError(f"the header {name!r}: {value!r} is not printable ASCII")

    @property
    def is_stream(self) -> bool:
        return isinstance(self.body, AsyncIterator)

    def raise_for_status(self) -> None:
        """For a caller whose protocol has no such statuses."""
        if self.status >= 400:
            raise InvalidRequestError(f"the processor answered {self.status}: {self.body!s:.1000}")


class Processor:
    """Override `preprocess` and `postprocess`, which run on threads, or `process` as a whole."""

    # Datatypes by name, such as {"text": "BYTES"}. With inputs, it answers /v2 and gRPC too.
    v2_inputs: ClassVar[Mapping[str, str]] = {}
    v2_outputs: ClassVar[Mapping[str, str]] = {}

    def preprocess(self, request: Request) -> Any:
        """The method's argument, or a tuple of them. A `ValueError` refuses the request."""
        return request.json()

    def postprocess(self, result: Any, request: Request) -> Any:
        """The reply. Bytes and strings go as they are, and the rest as JSON, arrays included."""
        return result

    async def process(self, request: Request) -> Any:
        """The reply. An override may yield instead, and so stream its items."""
        try:
            arguments = await request.in_thread(self.preprocess, request)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from error
        result = await request.run(*arguments if isinstance(arguments, tuple) else [arguments])
        return await request.in_thread(self.postprocess, result, request)


async def response_of(processor: Processor, request: Request) -> Response:
    started: Any = processor.process(request)
    if not isinstance(started, AsyncIterator | Awaitable):
        raise TypeError(f"{type(processor).__name__}.process must be declared with `async def`")
    answer = started if isinstance(started, AsyncIterator) else await started
    return answer if isinstance(answer, Response) else Response(answer)


def _read_extra_file(version: Version, name: str) -> bytes:
    """From a .mar or a Triton folder, or else as `torch.jit.save(_extra_files=…)` keeps it."""
    if path := version.side_file(name):
        return path.read_bytes()
    if version.record.kind == "archive":
        with zipfile.ZipFile(version.path) as archive:
            for entry in archive.infolist():
                if entry.filename.partition("/")[2] == f"extra/{name}":
                    check_limit("allocation_bytes", entry.file_size)
                    return archive.read(entry)
    record = version.record
    raise NotFoundError(f"version {record.number} of {record.module} has no extra file {name!r}")
