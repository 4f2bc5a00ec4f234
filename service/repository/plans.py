"""What one source asks of a module. It can be tried out before anything changes."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from .. import Registration, Service
from ..registry import Staged
from ..versions import Version


@dataclass
class Plan:
    registrations: list[Registration]  # of one module; the last becomes its default
    is_whole: bool = False  # whether the module's other versions go
    is_final: bool = True  # False if another source of the module is to follow it
    _staged: list[Staged] = field(default_factory=list)

    async def stage(self, service: Service, opened: AsyncExitStack) -> Version:
        """Store and load every version until `opened` closes, and return the last."""
        for registration in self.registrations:
            self._staged.append(await opened.enter_async_context(service.staged(registration)))
        return [await staged.load() for staged in self._staged][-1]

    async def commit(self, service: Service) -> Version:
        """Serve what was staged, and return the last version."""
        versions = [(await staged.commit())[0] for staged in self._staged]
        name, number = versions[-1].record.module, versions[-1].record.number
        if self.registrations[-1].keeps_default:
            return versions[-1]
        if (self.is_final or self.is_whole) and service.version(name) is not versions[-1]:
            await service.set_default_version(name, number)  # It was stored already.
        if self.is_whole:
            entry = service.entry(name)
            kept = entry.record.serving | {each.record.number for each in versions}
            for stale in set(entry.versions) - kept:
                await service.delete_version(name, stale)
        return versions[-1]

    async def carry_out(self, service: Service) -> Version:
        async with AsyncExitStack() as opened:
            await self.stage(service, opened)
            return await self.commit(service)
