"""Applies the config file: at the start, and again on each SIGHUP."""

import asyncio
import logging
from typing import Any

from ...service import Service
from ...service.logs import log
from ...service.repository.config_file import ConfigFile
from ...service.repository.declared import Attach, DeclaredModules
from .flags import settings_from
from .inputs import read_arguments


class Reloader:
    def __init__(
        self, service: Service, config: ConfigFile, flags: dict[str, Any], attach: Attach
    ) -> None:
        self._first = config
        self._flags = flags
        self._modules = DeclaredModules(service, read_arguments, attach)

    async def start(self) -> None:
        await self._modules.apply(self._first)

    async def reload(self) -> None:
        """A mistake leaves all as it was."""
        config = await asyncio.to_thread(ConfigFile.read, self._first.path)
        old, new = (dict(settings_from(self._flags, each)) for each in (self._first, config))
        await self._modules.apply(config)
        if changed := [name for name in new if new[name] != old[name]]:
            log("settings take effect at the next start", logging.WARNING, settings=changed)
        log("config applied", path=str(config.path))
