"""The runner that executes models in the calling process."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...engine import (
    Future,
    Launcher,
    Method,
    ThreadPoolLauncher,
    set_cache_dir,
    set_limits,
    set_num_threads,
)
from ...engine.backends import backend_for
from ...engine.errors import NotFoundError
from ...engine.threads import available_cpus
from ..settings import Settings
from .heap import return_memory
from .hosted import HostedModule
from .launchers import create_launcher
from .protocol import Arguments, Call, ModuleDescription, ModuleSpec, View
from .results import plain_result


class LocalRunner:
    def __init__(self, settings: Settings) -> None:
        self.capacity = settings.concurrency or max(8, 2 * available_cpus())
        self._settings = settings
        # On a GPU even a tiny call may wait behind others, which the event loop must never do.
        self._runs_tiny_calls_inline = settings.launcher == "auto" and settings.device == "cpu"
        self._modules: dict[str, HostedModule] = {}
        self._running: dict[Call, Future] = {}
        self._spare_threads: dict[Call, ThreadPoolLauncher] = {}

    async def start(self) -> None:
        backend_for(self._settings.device)  # A missing GPU fails now, not with the first module.
        if self._settings.threads:
            set_num_threads(self._settings.threads)
        set_limits(**self._settings.engine_limits)
        self._former_cache = set_cache_dir(self._settings.cache_folder)
        self._loop = asyncio.get_running_loop()
        self._launcher = create_launcher(self._settings.launcher, self.capacity)
        self._compiler = ThreadPoolLauncher(1)

    async def close(self) -> None:
        for run in list(self._running.values()):
            run.cancel()
        while self._modules:
            self._modules.popitem()[1].heap.let_go()
        # Neither a compile nor an operator can be interrupted, so the wait for them is bounded.
        stopping = threading.Thread(target=self._stop_threads, daemon=True)
        stopping.start()
        await asyncio.to_thread(stopping.join, max(self._settings.drain_seconds, 1))
        set_cache_dir(self._former_cache)

    async def load(self, spec: ModuleSpec) -> ModuleDescription:
        module = await asyncio.to_thread(HostedModule, spec, self._settings.device, self._compiler)
        self._modules[spec.key] = module
        # A busy method leaves a quarter of the threads to the others.
        return replace(module.description, slots=self.capacity - self.capacity // 4)

    async def unload(self, key: str) -> None:
        gone = [self._modules.pop(key).heap] if key in self._modules else []
        staying = [module.heap for module in self._modules.values()]
        await asyncio.to_thread(return_memory, gone, staying)

    def run(self, call: Call) -> asyncio.Future[Any]:
        stopped = self._loop.create_future()
        try:
            self._start(call, stopped)
        except Exception as error:
            self._spare_threads.pop(call, None)
            stopped.set_exception(error)
        return stopped

    def cancel(self, call: Call) -> None:
        if run := self._running.get(call):
            run.cancel()

    async def open_session(self, key: str, session: str) -> None:
        await asyncio.to_thread(self._module(key).open_session, session)

    async def close_session(self, key: str, session: str) -> None:
        if module := self._modules.get(key):
            module.close_session(session)

    async def inspect(self, key: str, method: str, view: View) -> Any:
        return await asyncio.to_thread(self._module(key).inspect, method, view)

    async def profile(self, key: str, method: str, arguments: Arguments) -> dict[str, Any]:
        return await asyncio.to_thread(self._module(key).profile, method, arguments)

    async def flush(self, key: str, method: str) -> None:
        await asyncio.to_thread(self._module(key).flush, method)

    def _stop_threads(self) -> None:
        for launcher in (self._launcher, self._compiler, *self._spare_threads.values()):
            if isinstance(launcher, ThreadPoolLauncher):
                launcher.shutdown()

    def _launcher_for(self, call: Call) -> Launcher:
        """A call that the scheduler starts beyond the capacity must not wait for a thread."""
        is_full = len(self._running) - len(self._spare_threads) >= self.capacity
        if is_full and self._settings.launcher in ("auto", "thread"):
            return self._spare_threads.setdefault(call, ThreadPoolLauncher(1))
        return self._launcher

    def _module(self, key: str) -> HostedModule:
        if key not in self._modules:
            raise NotFoundError("the module is not loaded")
        return self._modules[key]

    def _start(self, call: Call, stopped: asyncio.Future[Any]) -> None:
        module = self._module(call.key)
        method = module.method(call.method, call.session)
        copy = module.description.methods[call.method].is_stateful
        if self._runs_tiny_calls_inline and call.method in module.bounded_methods:
            tiny = module.tiny_calls
            if (key := tiny.key_of(call)) in tiny.known:
                stopped.set_result(plain_result(tiny.run(key, method, call), copy))
                return
            launcher = tiny.measuring(self._launcher_for(call), key)
        else:
            launcher = self._launcher_for(call)
        self._launch(call, method, launcher, lambda run: _settle(stopped, run, copy))

    def _launch(
        self, call: Call, method: Method, launcher: Launcher, settle: Callable[[Future], None]
    ) -> None:
        def finish() -> None:
            self._spare_threads.pop(call, None)  # Its thread ends with the last reference to it.
            settle(self._running.pop(call))

        def wake_the_loop() -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self._loop.call_soon_threadsafe(finish)

        self._running[call] = run = method.run_async(call.args, call.kwargs, launcher)
        run.when_stopped(wake_the_loop)


def _settle(stopped: asyncio.Future[Any], run: Future, copy: bool) -> None:
    if stopped.cancelled():
        return
    try:
        stopped.set_result(plain_result(run.result(), copy))
    except Exception as error:
        stopped.set_exception(error)
