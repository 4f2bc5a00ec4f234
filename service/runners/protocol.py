"""The one interface between the service and the place where models execute.

Everything that crosses it can be pickled, and every method is called on the service's event loop.
"""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import msgspec

from ...engine.ir.schema import FunctionSchema
from ...engine.runtime.expected import ExpectedTensor
from ..options import ModuleOptions
from ..sources import SourceKind

Arguments = tuple[list[Any], dict[str, Any]]  # positional and named plain values
View = Literal["graph", "plan", "plan-diagram", "debug-state"]


@dataclass(frozen=True)
class ModuleSpec:
    key: str  # names this version of the module in every later request
    path: Path  # exists until the module is unloaded
    kind: SourceKind
    options: ModuleOptions
    warm_up: dict[str, Arguments] = field(default_factory=dict)  # by method; these calls may fail
    is_eval: bool = False  # whether to call `eval()` on it
    digest: str | None = None  # the file's SHA-256, for a worker that reads it later


@dataclass(frozen=True)
class MethodDescription:
    schema: FunctionSchema  # without `self`
    is_stateful: bool
    inputs: dict[str, ExpectedTensor]  # by path, as far as they are known


@dataclass(frozen=True)
class ModuleDescription:
    methods: dict[str, MethodDescription]
    is_stateful: bool
    warnings: tuple[str, ...]
    unsupported_operators: tuple[str, ...]
    slots: int = 1  # how many calls of one method to execute at once
    batch_slots: int = 1  # the same for a batched method: the fewer, the fuller its batches


class Call(msgspec.Struct, eq=False):
    key: str
    method: str
    args: list[Any]
    kwargs: dict[str, Any]
    session: str | None = None


class Runner(Protocol):
    @property
    def capacity(self) -> int:
        """How many calls to execute at once, over all modules. The rest wait in the scheduler."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def load(self, spec: ModuleSpec) -> ModuleDescription:
        """Load and warm a module. Warming leaves its state as it was saved."""

    async def unload(self, key: str) -> None:
        """Free a module, none of whose calls is executing, together with its sessions."""

    def run(self, call: Call) -> asyncio.Future[Any]:
        """Start a call. The future ends, with a plain value or an error, once it has stopped.

        It may be done already. Calls that share state are never started at the same time.
        """

    def cancel(self, call: Call) -> None:
        """Ask a call to stop soon, unless it has."""

    async def open_session(self, key: str, session: str) -> None:
        """Give `session` a copy of the module's state as it was saved."""

    async def close_session(self, key: str, session: str) -> None: ...

    async def inspect(self, key: str, method: str, view: View) -> Any:
        """IR text for the graph and the plan; for the other views, a dict fit for JSON."""

    async def profile(self, key: str, method: str, arguments: Arguments) -> dict[str, Any]:
        """Time a few calls on the saved state, and say what ran outside compiled groups."""

    async def flush(self, key: str, method: str) -> None:
        """Drop a method's plans, so that it is profiled again."""
