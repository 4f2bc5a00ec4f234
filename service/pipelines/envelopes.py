"""KServe's envelope: `{"instances": [...]}` in, and `{"predictions": [...]}` out."""

import asyncio
import base64
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import InvalidRequestError
from .processor import Processor, Request, response_of
from .tasks import failing_together

_AT_ONCE = 32


class PerInstance(Processor):
    """Gives a processor each instance as a body of its own. Other requests pass as they are."""

    def __init__(self, inner: Processor) -> None:
        self._inner = inner

    async def process(self, request: Request) -> Any:
        bodies = await request.in_thread(_bodies_in, request)
        if bodies is None:
            return await response_of(self._inner, request)
        numbered, predictions = enumerate(bodies), [None] * len(bodies)

        async def work() -> None:
            for position, body in numbered:
                response = await response_of(self._inner, replace(request, body=body, state={}))
                response.raise_for_status()
                predictions[position] = response.body

        with failing_together():
            async with asyncio.TaskGroup() as workers:
                for _ in range(1 if request.target.touches_state else min(len(bodies), _AT_ONCE)):
                    workers.create_task(work())
        return {"predictions": predictions}


def instances_in(document: Any) -> list[Any] | None:
    match document:
        case {"instances": list(instances)}:
            return instances
    return None


def _bodies_in(request: Request) -> list[bytes] | None:
    with suppress(InvalidRequestError):  # It may be an image.
        if (instances := instances_in(request.json())) is not None:
            return [_as_body(instance) for instance in instances]
    return None


def _as_body(instance: Any) -> bytes:
    match instance:
        case {"data": content} | {"body": content} if len(instance) == 1:
            return _as_body(content)
        case {"b64": str(text)}:
            with suppress(ValueError):  # Then the processor says what it expected.
                return base64.b64decode(text)
        case str():
            return instance.encode()
    return json.dumps(instance).encode()
