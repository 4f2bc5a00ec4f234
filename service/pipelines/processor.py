"""What the author of a processor sees."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from .. import Service
from ..admission import Ticket
from ..errors import InvalidRequestError
from ..jobs import Target
from ..sources import decode_text
from ..values import map_leaves, valid_text

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    body: bytes  # of a form: the part called `data` or `body`, or else the first
    form: Mapping[str, bytes]
    query: Mapping[str, str]
    headers: Mapping[str, str]  # with names in lower case
    state: dict[str, Any]  # the processor's own; it lasts for the session, or else the request
    target: Target
    _service: Service
    _threads: asyncio.Semaphore
    _ticket: Ticket

    @property
    def text(self) -> str:
        try:
            return decode_text(self.body)
        except UnicodeDecodeError as error:
            raise InvalidRequestError(f"the body is neither UTF-8 nor UTF-16: {error}") from error

    def json(self) -> Any:
        try:
            return _parse_json(self.text)
        except (ValueError, RecursionError) as error:
            raise InvalidRequestError(f"the body is not valid JSON: {error}") from error

    async def run(self, *args: Any, **kwargs: Any) -> Any:
        """Call the method through the scheduler, in the request's session if it has one."""
        await asyncio.sleep(0)  # A tiny call ends at once, so a loop of them would never yield.
        return await self._service.run(self.target, list(args), kwargs, ticket=self._ticket)

    async def in_thread(self, function: Callable[..., T], *args: Any) -> T:
        """Do slow work away from the event loop."""
        async with self._threads:
            return await asyncio.to_thread(function, *args)


class Processor:
    """Override `preprocess` and `postprocess`, which run on threads, or `process` as a whole."""

    def preprocess(self, request: Request) -> Any:
        """The method's argument, or a tuple of them. A `ValueError` refuses the request."""
        return request.json()

    def postprocess(self, result: Any, request: Request) -> Any:
        """The reply. Bytes and strings go as they are, and the rest as JSON, arrays included."""
        return result

    async def process(self, request: Request) -> Any:
        try:
            arguments = await request.in_thread(self.preprocess, request)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from error
        result = await request.run(*arguments if isinstance(arguments, tuple) else [arguments])
        return await request.in_thread(self.postprocess, result, request)


def _parse_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Slower, but it reads bare NaN, and its errors give the line.
        document = json.loads(text)
    return map_leaves(lambda leaf: valid_text(leaf) if type(leaf) is str else leaf, document)
