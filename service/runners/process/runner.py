"""One pool of child processes, each of which holds every module."""

import sys
from functools import partial

from ....engine import cgroups
from ....engine.threads import available_cpus
from ...errors import InvalidRequestError
from ..protocol import ModuleDescription, ModuleSpec
from ..workers.pool import Pool
from ..workers.router import Router
from ..workers.runner import PooledRunner
from .child import ChildWorker


class ProcessRunner(PooledRunner):
    @property
    def capacity(self) -> int:
        return self._settings.concurrency or self._pool.capacity

    async def start(self) -> None:
        settings = self._settings
        if sys.platform == "win32":
            raise InvalidRequestError("the process runner needs Linux or macOS")
        if settings.max_worker_bytes and sys.platform != "linux":
            raise InvalidRequestError("max_worker_bytes needs Linux")
        threads = max((settings.threads or available_cpus()) // settings.workers, 1)
        memory = settings.max_worker_bytes or _share_of_cgroup(settings.workers)
        launch = partial(ChildWorker.launch, threads, memory)
        self._pool = Pool([launch] * settings.workers, settings, threads)
        self._router = Router(self._pool, settings)
        try:
            await self._pool.until(lambda: self._pool.is_complete)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        await self._pool.close()

    async def load(self, spec: ModuleSpec) -> ModuleDescription:
        return await self._load_through(self._router, spec)


def _share_of_cgroup(workers: int) -> int | None:
    """The kernel's own kill may take the whole container. A quarter is left for the server."""
    limit = cgroups.memory_limit()
    return limit and limit * 3 // 4 // workers
