"""A worker process. Its arguments are the server's process id and the descriptor of a socket."""

import asyncio
import ctypes
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import uvloop

from ....engine.errors import ExecutionError
from ..workers.host import Host
from ..workers.worker import Reply
from .channel import Channel

_PR_SET_PDEATHSIG = 1


def _bind_to_server(server_pid: int) -> None:
    """A closed socket ends the worker too, but goes unnoticed while a kernel holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # When memory runs out, Linux is to kill us and not the server.
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != server_pid:
        sys.exit()


async def _serve(connection: socket.socket) -> None:
    def send(reply: Reply) -> None:
        try:
            channel.send(reply)
        except RecursionError:
            error = ExecutionError("the result is nested too deeply")
            channel.send(Reply(reply.number, error=error))

    host = Host()
    channel = Channel(lambda request: host.answer(request, send), on_close=lambda: os._exit(0))
    await asyncio.get_running_loop().create_unix_connection(lambda: channel, sock=connection)
    await asyncio.Event().wait()


if __name__ == "__main__":
    server_pid, descriptor = map(int, sys.argv[1:])
    _bind_to_server(server_pid)
    uvloop.run(_serve(socket.socket(fileno=descriptor)))
