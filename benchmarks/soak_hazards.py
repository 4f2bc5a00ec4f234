"""What the soak test does to a server beside loading it, and the errors that each may cause."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

from jitserve.api.client import AsyncClient, ClientError, OverloadedError, TransportError

from .load import Server

STALL_SECONDS = 5
_STALLED_BYTES = 16 << 20  # more than the kernel's buffers take
_SOURCE = """
def zeros(size: int):
    return torch.zeros(size, dtype=torch.uint8)

def multiply_beside(megabytes: int):
    scratch = torch.empty(megabytes << 18)
    return int((torch.ones(200, 200) @ torch.ones(200, 200)).sum()), scratch.size(0)
"""


class Hazards:
    def __init__(self, server: Server, client: AsyncClient, outcomes: Counter[str]) -> None:
        self._server, self._client, self._outcomes = server, client, outcomes
        self._ends = {"restart": 0.0, "greed": 0.0}  # of the latest of each
        self._megabytes = itertools.cycle(range(900, 100, -37))

    async def register(self) -> None:
        await self._client.register("hazards", source=_SOURCE)

    def excuse_for(self, error: Exception, started: float) -> str | None:
        """Nothing excuses a wrong answer or a lost future."""
        code = error.code if isinstance(error, ClientError) else None
        is_cut_off = isinstance(error, TransportError | ConnectionError | OverloadedError)
        is_session = code == "not_found" and "session" in str(error)
        is_run = code == "interrupted" and error.status is not None
        if started < self._ends["restart"] and (is_cut_off or is_session or is_run):
            return "cut off by a restart"
        if started < self._ends["greed"] and code == "limit_exceeded":
            return "out of memory"
        return None

    async def restart(self, how: int) -> None:
        with self._during("restart"):
            await asyncio.to_thread(self._server.restart, how)
            await asyncio.to_thread(self._server.seconds_to_first_answer, "/readyz")
        self._outcomes["restarts"] += 1

    async def be_greedy(self) -> None:
        megabytes = next(self._megabytes)
        with self._during("greed"), suppress(OverloadedError):
            answer = await self._client.method("hazards", "multiply_beside")(megabytes)
            assert answer == (200**3, megabytes << 18), answer

    async def stop_sending(self) -> None:
        async with self._peer(_STALLED_BYTES, b" " * (_STALLED_BYTES // 2)) as reader:
            with suppress(ConnectionResetError):
                await reader.read()

    async def stop_reading(self) -> None:
        body = b'{"stack": [%d]}' % _STALLED_BYTES
        async with self._peer(len(body), body) as reader:
            await reader.read(1)
            await asyncio.sleep(3 * STALL_SECONDS)
            received = 0
            with suppress(ConnectionResetError):
                while block := await reader.read(1 << 20):
                    received += len(block)
            assert received < _STALLED_BYTES, "the server kept a reply that nobody read"

    @asynccontextmanager
    async def _peer(self, length: int, body: bytes) -> AsyncIterator[asyncio.StreamReader]:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(self._server.url).port)
        writer.write(
            b"POST /v1/modules/hazards/methods/zeros/run HTTP/1.1\r\nHost: localhost\r\n"
            b"Accept: application/msgpack\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"
            % (length, body)
        )
        try:
            yield reader
            self._outcomes["stalled peers"] += 1
        finally:
            writer.transport.abort()

    @contextmanager
    def _during(self, hazard: str) -> Iterator[None]:
        self._ends[hazard] = math.inf
        try:
            yield
        finally:
            self._ends[hazard] = time.monotonic()
