"""One version of a module: on disk always, and in the runner while it is needed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from ..engine.errors import NotFoundError
from .errors import InvalidRequestError
from .jobs import Lane, MethodHistory, Target, Usage
from .options import ModuleOptions
from .padding import Padding
from .runners.protocol import Arguments, ModuleDescription, ModuleSpec, Runner
from .statistics import ShadowReport
from .store.codec import unpack
from .store.files import FileStore
from .store.modules import VersionRecord

MAX_SIDE_FILES = 256


class Version:
    def __init__(self, record: VersionRecord, runner: Runner, files: FileStore) -> None:
        self.record = record
        self.description: ModuleDescription | None = None  # None unless it is loaded
        self.usage = Usage()
        self.histories: defaultdict[str, MethodHistory] = defaultdict(MethodHistory)
        self.keep_until = 0.0  # A version that callers pin is not unloaded between their calls.
        self.is_discarded = False
        self.verified_calls: int | None = None  # at its registration here, if that was asked for
        self.shadow_report = ShadowReport()
        self._runner = runner
        self._files = files
        self._found: tuple[str, ...] = ()  # by the last load
        self._targets: dict[str, Target] = {}
        self._changing = asyncio.Lock()

    @property
    def is_needed(self) -> bool:
        return self.usage.users > 0 or time.monotonic() < self.keep_until

    @property
    def samples(self) -> dict[str, Arguments]:
        return {name: history.sample for name, history in self.histories.items() if history.sample}

    @property
    def warnings(self) -> list[str]:
        """All that is known to be wrong with it. Loading finds some of them."""
        return [*self._found, *self.record.warnings, *self.record.metadata.get("warnings", ())]

    @property
    def path(self) -> Path:
        return self._files.path(self.record.digest)

    def side_file(self, name: str) -> Path | None:
        digest = self.record.side_files.get(name)
        return self._files.path(digest) if digest else None

    def session_of_sequence(self, sequence: int | str) -> str:
        return f"sequence/{self.record.key}/{sequence!r}"

    def target(self, method: str) -> Target:
        if method not in self._targets:
            methods = ", ".join(self._targets) or "none"
            raise NotFoundError(f"{self.record.module} has no method {method!r}; it has {methods}")
        return self._targets[method]

    @contextmanager
    def held(self) -> Iterator[Self]:
        """It is not unloaded meanwhile."""
        self.usage.users += 1
        try:
            yield self
        finally:
            self.usage.users -= 1

    async def load(self, warm_up: dict[str, Arguments] | None = None) -> ModuleDescription:
        with self.held():
            async with self._changing:
                self.description = self.description or await self._load(warm_up or {})
                return self.description

    async def check_files(self) -> None:
        """Do this, or load it, before reading its files."""
        await self._files.check(self.record)

    async def unload_if_unused(self) -> None:
        async with self._changing:
            if self.description and not self.usage.users:
                self.description, self._targets = None, {}
                for history in self.histories.values():
                    history.forget()
                await self._runner.unload(self.record.key)

    async def _load(self, warm_up: dict[str, Arguments]) -> ModuleDescription:
        record = self.record
        if self.is_discarded:
            raise NotFoundError(f"version {record.number} of {record.module} was deleted")
        await self.check_files()
        if record.warm_up:
            declared = await asyncio.to_thread(self._files.path(record.warm_up).read_bytes)
            warm_up = warm_up | unpack(declared)
        spec = ModuleSpec(
            record.key,
            self.path,
            record.kind,
            record.options,
            warm_up,
            record.is_eval,
            record.digest,
        )
        description = await self._runner.load(spec)
        if problem := _obstacle_to_batching(record.options, description):
            await self._runner.unload(record.key)
            raise InvalidRequestError(problem)
        self._found, self._targets = description.warnings, self._create_targets(description)
        return description

    def _create_targets(self, description: ModuleDescription) -> dict[str, Target]:
        record, one_at_a_time, targets = self.record, Lane(), {}
        for name, method in description.methods.items():
            if method.is_stateful:
                lane = one_at_a_time
            elif name in record.options.batch:
                padding = Padding(record.options, method.schema) if record.options.pad else None
                lane = Lane(description.batch_slots, record.options.max_batch_size, padding)
            else:
                lane = Lane(description.slots)
            history = self.histories[name]
            targets[name] = Target(
                record.module, record.number, record.key, name, method, history, lane, self.usage
            )
        return targets


def _obstacle_to_batching(options: ModuleOptions, description: ModuleDescription) -> str | None:
    paddings = []
    for name in options.batch:
        if name not in description.methods:
            return f"cannot batch the method {name!r}: it does not exist"
        if description.methods[name].is_stateful:
            return f"cannot batch the method {name!r}: it touches module state"
        paddings.append(Padding(options, description.methods[name].schema))
    if (options.pad and not options.batch) or (options.trim and not options.pad):
        return "the option pad needs batch, and trim needs pad"
    if paddings and (names := set.intersection(*(each.unknown_names for each in paddings))):
        return f"cannot pad {min(names)!r}: no batched method has such an argument"
    if paddings and (parts := set.intersection(*(each.unknown_parts for each in paddings))):
        return f"cannot trim {min(parts)!r}: no batched method's result has such a part"
    return None
