"""A worker that is a child process, reached through a pair of sockets."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Self

from ..workers.memory import until_over_limit
from ..workers.worker import Request, Worker
from .channel import Channel

_SOCKET_BUFFER_BYTES = 4 << 20
_EXIT_SECONDS = 1.0


class ChildWorker(Worker):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        super().__init__(f"process {process.pid}")
        self._process = process
        self._hung_up = asyncio.Event()
        self._channel = Channel(self._receive, on_close=self._hung_up.set)
        self._watchers: list[asyncio.Task[None]] = []

    @classmethod
    async def launch(cls, threads: int, memory_limit: int | None) -> Self:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        with theirs:
            worker = cls(_spawn(theirs, threads))
        await asyncio.get_running_loop().create_unix_connection(lambda: worker._channel, sock=ours)
        worker._watchers.append(asyncio.create_task(worker._watch_for_exit()))
        if memory_limit:
            worker._watchers.append(asyncio.create_task(worker._watch_memory(memory_limit)))
        return worker

    async def until_gone(self) -> None:
        await asyncio.to_thread(self._process.wait)

    def _send(self, request: Request) -> None:
        self._channel.send(request)

    def _kill(self) -> None:
        self._process.kill()
        self._channel.close()
        for watcher in self._watchers:
            watcher.cancel()

    async def _watch_for_exit(self) -> None:
        await self._hung_up.wait()
        self.modules.clear()  # It gets no more calls while we learn how it died.
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, _EXIT_SECONDS)
        self.end(_describe_exit(self._process.returncode))

    async def _watch_memory(self, limit: int) -> None:
        self.end(await until_over_limit(self._process.pid, limit))


def _spawn(connection: socket.socket, threads: int) -> subprocess.Popen[bytes]:
    """Call it on the event loop: Linux kills the child when the spawning thread ends."""
    inherited = {name: text for name, text in os.environ.items() if not _is_secret(name)}
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": str(threads)}
    descriptor = connection.fileno()
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __package__, str(os.getpid()), str(descriptor)],
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env=inherited | own,
        process_group=0,  # Ctrl-C is for the server, which needs its workers to drain.
    )


def _is_secret(variable: str) -> bool:
    return variable.upper().startswith("JITSERVE_") and variable.upper().endswith("_KEY")


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection"
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
