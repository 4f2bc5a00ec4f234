"""The client, against servers that answer as proxies do."""

import asyncio
import re
from contextlib import asynccontextmanager

import numpy as np
import pytest

from jitserve.api.client import AsyncClient, RequestError, ServerError, TransportError
from tests.programs import BASICS

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
BODY = b'{"stack": [7]}'
SIZED = OK + b"Content-Length: 14\r\n\r\n" + BODY


@asynccontextmanager
async def answered_with(reply, prefix=""):
    """A method on a server that closes each connection after a reply, and the heads it got."""
    heads = []

    async def answer(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", heads[-1])[1]))
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
        async with AsyncClient(url, "key\n", retries=0) as client:
            yield client.method("é"), heads


async def test_a_prefix_and_a_key_are_sent_as_they_are_meant():
    async with answered_with(SIZED, "/under/") as (method, heads):
        assert await method() == 7
    assert heads[0].startswith(b"POST /under/v1/modules/%C3%A9/methods/forward/run HTTP/1.1")
    assert b"Bearer key\r\n" in heads[0]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"", TransportError),
        (SIZED[:-1], TransportError),
        (b"not HTTP", TransportError),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\n<html>", ServerError),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\n", ServerError),
    ],
)
async def test_a_broken_reply_is_an_error(reply, error):
    async with answered_with(reply) as (method, _):
        with pytest.raises(error):
            await method()


async def test_connections_survive_an_early_refusal_and_a_restart(start_server):
    server = start_server("--max-request-bytes", 1000)
    server.register("basics", BASICS)
    async with server.client(retries=0) as client:
        with pytest.raises(RequestError, match="max_request_bytes"):
            await client.method("basics", "identity")(np.ones(2_000_000))
        assert await client.method("basics", "add")(1, 2) == 3
        server.crash_and_restart()
        assert await client.method("basics", "add")(3, 4) == 7


@pytest.mark.parametrize("arguments", [["localhost:8000"], ["http://localhost", "a\r\nb: c"]])
def test_a_bad_url_or_key_is_refused_at_once(arguments):
    with pytest.raises(ValueError, match="must"):
        AsyncClient(*arguments)
