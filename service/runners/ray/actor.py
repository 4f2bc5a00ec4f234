"""The Ray actor that holds one replica of one module."""

import asyncio
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray

from ...values import map_leaves
from ..protocol import Call, ModuleSpec
from ..workers.host import Host
from ..workers.memory import until_over_limit
from ..workers.worker import Reply, Request


class Replica:
    """Ray restarts it empty, and it refuses requests until the server has claimed it again."""

    def __init__(self) -> None:
        self._host: Host | None = None

    async def claim(self, archive: "list[ray.ObjectRef[Any]]") -> str:
        """Say where this is. Inside a list, the reference to the archive stays a reference."""
        if self._host:  # The server has given up on this process, so Ray is to start another.
            os._exit(1)
        self._host = Host()
        (self._archive,) = archive
        return f"process {os.getpid()} on node {ray.get_runtime_context().get_node_id()[:8]}"

    async def watch(self, memory_limit: int | None) -> str:
        """Return only with a reason to be replaced. The call's failure tells of our death."""
        self._claimed_host()
        while memory_limit is None:
            await asyncio.Event().wait()
        return await until_over_limit(os.getpid(), memory_limit)

    async def answer(self, request: Request) -> Reply:
        host = self._claimed_host()
        if request.operation == "load":
            request = request._replace(arguments=(await self._with_file(*request.arguments),))
        elif request.operation == "run":
            _make_writable(request.arguments[1])
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        host.answer(request, reply.set_result)
        return await reply

    def _claimed_host(self) -> Host:
        if self._host is None:
            raise RuntimeError("the replica has been restarted")
        return self._host

    async def _with_file(self, spec: ModuleSpec) -> ModuleSpec:
        """The file has no name, so it goes with the process, however that ends."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(await self._archive)
        self._file.seek(0)
        return replace(spec, path=Path(f"/dev/fd/{self._file.fileno()}"), digest=None)


def _make_writable(call: Call) -> None:
    """Ray gives read-only views of its object store, and a method may write to its arguments."""

    def own(value: Any) -> Any:
        return value.copy() if isinstance(value, np.ndarray) else value

    call.args, call.kwargs = map_leaves(own, (call.args, call.kwargs))
