"""A pool of actors for each module, on a Ray cluster that is already running."""

import asyncio
import logging
import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.exceptions import RayError

from ...errors import InvalidRequestError, StorageError
from ...options import ModuleOptions
from ...settings import Settings
from ..protocol import ModuleDescription, ModuleSpec
from ..workers.pool import Pool
from ..workers.router import Router
from ..workers.runner import PooledRunner
from .actor import Replica
from .worker import ActorWorker

_TOKEN_CPUS = 0.01  # With none at all, Ray would also use nodes that offer no CPUs.


class _Deployment(NamedTuple):
    pool: Pool
    actors: list[Any]


class RayRunner(PooledRunner):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._deployments: dict[str, _Deployment] = {}

    @property
    def capacity(self) -> int:
        pools = (deployment.pool for deployment in self._deployments.values())
        return self._settings.concurrency or sum(pool.capacity for pool in pools)

    async def start(self) -> None:
        """Never starts a cluster: a head node contacts outside addresses, whatever it is told."""
        address = self._settings.ray_address
        if address == "local" or "://" in address:
            raise InvalidRequestError(f"the Ray address must be auto or HOST:PORT, not {address}")
        try:
            await asyncio.to_thread(
                ray.init,
                address,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except (OSError, RayError, RuntimeError, ValueError) as error:
            raise InvalidRequestError(
                f"cannot join the Ray cluster at {address}: {error}"
            ) from error

    async def close(self) -> None:
        await asyncio.gather(*map(self.unload, list(self._deployments)))
        await asyncio.to_thread(ray.shutdown)

    async def load(self, spec: ModuleSpec) -> ModuleDescription:
        archive = await asyncio.to_thread(_share, spec.path)
        deployment = self._deployments[spec.key] = self._deploy(archive, spec.options)
        try:
            return await self._load_through(Router(deployment.pool, self._settings), spec)
        except BaseException:
            await self.unload(spec.key)
            raise

    async def unload(self, key: str) -> None:
        await super().unload(key)
        if deployment := self._deployments.pop(key, None):
            for actor in deployment.actors:
                ray.kill(actor)
            await deployment.pool.close()

    def _deploy(self, archive: Any, options: ModuleOptions) -> _Deployment:
        settings = self._settings
        gpus = float(settings.device != "cpu") if options.gpus is None else options.gpus
        replica = ray.remote(Replica).options(
            num_cpus=options.cpus or _TOKEN_CPUS,
            num_gpus=gpus,
            max_restarts=-1,
            scheduling_strategy="SPREAD",
        )
        actors = [replica.remote() for _ in range(options.replicas or settings.workers)]
        launch = partial(ActorWorker.launch, archive, settings.max_worker_bytes)
        launches = [partial(launch, actor) for actor in actors]
        threads = math.ceil(options.cpus or settings.threads or 1)
        on_device = settings.model_copy(update={"device": "cuda" if gpus else "cpu"})
        return _Deployment(Pool(launches, on_device, threads), actors)


def _share(path: Path) -> Any:
    """Put a file in the object store, from which each node fetches it once."""
    content = np.memmap(path, mode="r").view(np.ndarray) if path.stat().st_size else b""
    try:
        return ray.put(content)
    except RayError as error:
        raise StorageError(f"Ray's object store cannot take the module: {error}") from error
