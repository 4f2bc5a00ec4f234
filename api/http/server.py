"""Runs the app on uvicorn, as a process of its own."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import uvicorn

from ...engine import allocator, memory, set_limits
from ...engine.errors import JitError
from ...engine.threads import available_cpus
from ...service import Service
from ...service.errors import InvalidRequestError
from ...service.logs import log, log_to_stderr
from . import open_files, tls
from .app import App
from .connections import Connections

Reload = Callable[[], Awaitable[None]]

_SECONDS_TO_EXIT_AFTER_DRAIN = 0.75
# A model that holds the GIL must hand it to the event loop sooner than Python's 5 ms.
_GIL_SWITCH_SECONDS = 0.001
# Requests in flight alone pass Python's threshold for a collection, which then finds nothing.
_YOUNG_OBJECTS = 5000
# Stacks and BLAS buffers count as memory, though they are hardly touched.
_RESERVED_BYTES_PER_CPU = 512 << 20


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain alongside uvicorn, which waits for the requests that wait for the service."""
        self._service.drain()
        seconds = self._service.settings.drain_seconds + _SECONDS_TO_EXIT_AFTER_DRAIN
        deadline = threading.Timer(seconds, _exit_now)
        deadline.daemon = True
        deadline.start()
        await super().shutdown(sockets)


def _exit_now() -> None:
    """A compile, an operator or a peer cannot be hurried, and what is on disk is safe anyway."""
    log("stopped with work unfinished", logging.WARNING)
    os._exit(0)


def run_server(app: App, on_ready: Callable[[str], None], reload: Reload | None = None) -> None:
    """Serve until SIGTERM or Ctrl-C, and then drain. `on_ready` gets the server's URL.

    SIGHUP calls `reload`, and has the certificate read again.
    """
    settings, reloads = app.service.settings, [reload] if reload else []
    if context := tls.create_context(settings) if settings.tls_cert else None:
        reloads.append(partial(tls.renew_certificate, context, settings))
    log_to_stderr(settings.log_level)
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    allocator.share_between_threads()
    if sys.platform == "linux" and settings.device == "cpu":
        share = max(memory.available_bytes() * 3 // 4, available_cpus() * _RESERVED_BYTES_PER_CPU)
        set_limits(memory_bytes=share)
    set_limits(**settings.engine_limits)
    open_files.raise_limit(settings)
    connections = Connections(app, open_files.connections_for_each_port(settings), context)
    config = uvicorn.Config(
        connections.answer,
        interface="asgi3",
        lifespan="off",  # `_serve` runs it, so that a failure to start is an ordinary exception.
        http=cast(Any, connections.protocol),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=int(settings.keep_alive_seconds) + 1,
    )
    gc.freeze()  # Later collections, which pause every request, skip all that is imported by now.
    gc.set_threshold(_YOUNG_OBJECTS)
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(app, _Server(config, app.service), connections, on_ready, reloads))


async def _serve(
    app: App,
    server: uvicorn.Server,
    connections: Connections,
    on_ready: Callable[[str], None],
    reloads: list[Reload],
) -> None:
    host, port = app.service.settings.host, app.service.settings.port
    hangup = asyncio.Event()
    if reloads and sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hangup.set)
    # A start may compile for long, and a container's first process has no default for SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: _exit_now())
    async with app.lifespan():
        with _listen(host, port, server.config.backlog) as listener:
            # After its shutdown uvicorn raises the signal again, for the handler that it found.
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, server.handle_exit)
            url = _url_of(host, listener.getsockname()[1], "https" if connections.tls else "http")
            log("listening", url=url)
            on_ready(url)
            watching = asyncio.create_task(connections.keep_watch())
            reloading = asyncio.create_task(_reload_on(hangup, reloads))
            await server.serve([listener])
            reloading.cancel()
            watching.cancel()
    log("stopped")


async def _reload_on(hangup: asyncio.Event, reloads: list[Reload]) -> None:
    while await hangup.wait():
        hangup.clear()
        for reload in reloads:
            try:
                await reload()
            except JitError as error:
                log("reload refused", logging.ERROR, reason=str(error))
            except Exception as error:
                log("reload failed", logging.ERROR, error)


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=backlog)
    except OSError as error:
        raise InvalidRequestError(f"cannot listen on {host}:{port}: {error.strerror}") from error


def _url_of(host: str, port: int, scheme: str) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return (
        f"{scheme}://[{reachable}]:{port}" if ":" in reachable else f"{scheme}://{reachable}:{port}"
    )
