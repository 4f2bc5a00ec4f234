"""`jitserve bench --url`: puts a running server under load."""

import asyncio
from collections import Counter
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import typer

from ...engine.errors import ArgumentError, ExecutionError
from ...engine.ir import types
from ...engine.ir.schema import Argument, FunctionSchema
from ...service.errors import InvalidRequestError
from ...service.runners.protocol import Arguments
from .inputs import make_up, parse_words, usual_sizes
from .latencies import Report, show_latency, statistics_of
from .opening import choose_method
from .terminal import FAILED, print_json, reporting_errors, say, waiting

if TYPE_CHECKING:
    from ..client import AsyncMethod


class Load:
    """Each caller sends its next call as soon as it has an answer."""

    def __init__(self, concurrency: int, seconds: float, runs: int | None, warm_up: int) -> None:
        self.warm_up = warm_up
        self._concurrency, self._seconds, self._runs = concurrency, seconds, runs

    async def apply(self, method: "AsyncMethod", arguments: Arguments) -> Report:
        from ..client import ClientError, TransportError

        latencies: list[float] = []
        errors, sent, started = Counter[str](), 0, perf_counter()

        async def caller() -> None:
            nonlocal sent
            while sent < (self._runs or 1) or (not self._runs and perf_counter() < deadline):
                sent, sent_at = sent + 1, perf_counter()
                try:
                    await method.run(*arguments)
                    latencies.append(perf_counter() - sent_at)
                except TransportError:
                    raise
                except ClientError as error:
                    errors[type(error).__name__] += 1

        deadline = started + self._seconds
        await asyncio.gather(*(caller() for _ in range(self._concurrency)))
        if not latencies:
            raise ExecutionError(f"every call failed: {dict(errors)}")
        rate = {"calls_per_second": len(latencies) / (perf_counter() - started)}
        counts = {"concurrency": self._concurrency, "errors": dict(errors)}
        return counts | statistics_of(latencies) | rate


def bench_server(
    url: str,
    key: str | None,
    module: str,
    method: str | None,
    words: list[str],
    load: Load,
    as_json: bool,
) -> None:
    from .. import client  # It would slow the start of every other command.

    async def measure() -> Report:
        async with client.AsyncClient(url, key, retries=0) as connection:
            methods = (await connection.module(module))["methods"]
            name = choose_method([each["name"] for each in methods], method)
            remote = connection.method(module, name)
            arguments = _arguments(await remote.schema(), words)
            for _ in range(load.warm_up):
                await remote.run(*arguments)
            return {"module": module, "method": name} | await load.apply(remote, arguments)

    with reporting_errors(as_json), waiting("Measuring"):
        try:
            report = asyncio.run(measure())
        except (
            client.ArgumentError,
            client.NotFoundError,
            client.AccessError,
            ValueError,
        ) as error:
            raise InvalidRequestError(str(error)) from error
        except client.ClientError as error:
            raise ExecutionError(str(error)) from error
    if as_json:
        print_json(report)
    else:
        say(f"{module}.{report['method']} at {url}, concurrency: {report['concurrency']}")
        show_latency(report)
        for kind, count in report["errors"].items():
            say(f"{count:,} more failed with {kind}")
    if report["errors"]:
        raise typer.Exit(FAILED)


def _arguments(description: dict[str, Any], words: list[str]) -> Arguments:
    """The server decodes by the types, so here it matters only which arguments are text."""
    if not words:
        return [], _like_the_example(description["inputs"])
    arguments = tuple(
        Argument(each["name"], types.STR if each["type"] in ("str", "Optional[str]") else types.ANY)
        for each in description["arguments"]
    )
    return parse_words(words, FunctionSchema(description["name"], arguments, ()), {})


def _like_the_example(tensors: list[dict[str, Any]]) -> dict[str, Any]:
    """Made-up tensors of its dtypes and shapes."""
    kwargs: dict[Any, Any] = {}
    random = np.random.default_rng(0)
    for tensor in tensors:
        if tensor["shape"] is None:
            raise ArgumentError(f"the model has no example for {tensor['path']}, so give inputs")
        *parents, last = tensor["keys"]
        place = kwargs
        for key in parents:
            place = place.setdefault(key, {})
        sizes = usual_sizes(tensor["example_shape"] or tensor["shape"])
        place[last] = make_up("random", sizes, tensor["dtype"], random)
    return {name: _with_lists(value) for name, value in kwargs.items()}


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    items = {key: _with_lists(item) for key, item in value.items()}
    return list(items.values()) if list(items) == list(range(len(items))) else items
