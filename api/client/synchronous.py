"""The synchronous client: the asynchronous one, on an event loop in a thread of its own."""

import atexit
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from .asynchronous import AsyncClient, AsyncFuture, AsyncMethod, AsyncSession

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")


class _Twin(Generic[Inner]):
    def __init__(self, portal: BlockingPortal, inner: Inner) -> None:
        self._portal = portal
        self._inner = inner

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        running = self._portal.start_task_soon(work)
        try:
            return running.result()
        finally:
            running.cancel()  # Ctrl-C cancels the request.


def _blocking(
    method: Callable[Concatenate[Inner, P], Awaitable[T]],
) -> Callable[Concatenate[_Twin[Inner], P], T]:
    """The twin of an asynchronous method, with its signature and its docstring."""

    @wraps(method)
    def wait(twin: _Twin[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return twin._wait(partial(method, twin._inner, *args, **kwargs))

    return wait


class Future(_Twin[AsyncFuture]):
    result = _blocking(AsyncFuture.result)
    state = _blocking(AsyncFuture.state)
    cancel = _blocking(AsyncFuture.cancel)

    @property
    def id(self) -> str:
        return self._inner.id


class Method(_Twin[AsyncMethod]):
    __call__ = _blocking(AsyncMethod.__call__)
    run = _blocking(AsyncMethod.run)
    process = _blocking(AsyncMethod.process)
    map = _blocking(AsyncMethod.map)
    schema = _blocking(AsyncMethod.schema)
    graph = _blocking(AsyncMethod.graph)
    plan = _blocking(AsyncMethod.plan)
    debug_state = _blocking(AsyncMethod.debug_state)
    flush = _blocking(AsyncMethod.flush)

    def run_async(self, *args: Any, **options: Any) -> Future:
        """Takes what `AsyncMethod.run_async` does."""
        return Future(self._portal, self._wait(partial(self._inner.run_async, *args, **options)))

    def process_async(self, *args: Any, **options: Any) -> Future:
        """Takes what `AsyncMethod.process_async` does."""
        submit = partial(self._inner.process_async, *args, **options)
        return Future(self._portal, self._wait(submit))

    def stream(self, body: Any, **query: Any) -> Generator[Any, None, None]:
        """The items that the processor yields, as they come. Closing this cancels it."""
        items, end = self._inner.stream(body, **query), object()
        try:
            while (item := self._wait(lambda: anext(items, end))) is not end:
                yield item
        except GeneratorExit:
            self._wait(items.aclose)
            raise


class Session(_Twin[AsyncSession]):
    @property
    def id(self) -> str:
        return self._inner.id

    def method(self, name: str = "forward") -> Method:
        return Method(self._portal, self._inner.method(name))


class Client(_Twin[AsyncClient]):
    """Takes what `AsyncClient` does. Any number of threads may share one."""

    register = _blocking(AsyncClient.register)
    modules = _blocking(AsyncClient.modules)
    module = _blocking(AsyncClient.module)
    set_default_version = _blocking(AsyncClient.set_default_version)
    set_traffic = _blocking(AsyncClient.set_traffic)
    set_shadow = _blocking(AsyncClient.set_shadow)
    delete = _blocking(AsyncClient.delete)

    def __init__(self, *args: Any, **options: Any) -> None:
        inner = AsyncClient(*args, **options)
        self._opened = ExitStack()
        super().__init__(self._opened.enter_context(start_blocking_portal()), inner)
        self._opened.callback(self._wait, inner.close)
        atexit.register(self.close)  # Any later, its thread is gone and closing would hang.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._opened.close()

    def method(self, module: str, name: str = "forward", version: int | None = None) -> Method:
        return Method(self._portal, self._inner.method(module, name, version))

    def future(self, future_id: str) -> Future:
        return Future(self._portal, self._inner.future(future_id))

    @contextmanager
    def session(
        self, module: str, version: int | None = None, idle_seconds: float | None = None
    ) -> Iterator[Session]:
        opening = self._inner.session(module, version, idle_seconds)
        with self._portal.wrap_async_context_manager(opening) as session:
            yield Session(self._portal, session)
