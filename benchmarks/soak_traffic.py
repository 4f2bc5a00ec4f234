"""The models of the soak test, and the kinds of visit that callers pay them."""

import asyncio
import io
import random
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jitserve.api.client import (
    AsyncClient,
    AsyncFuture,
    AsyncMethod,
    CancelledError,
    DeadlineError,
    OverloadedError,
    TransportError,
)

WIDTH = 32
EDITIONS = 4  # of each model's weights; re-registration goes round them


class Model(nn.Module):
    """Every answer says which weights gave it, so that it can be checked across versions."""

    def __init__(self, edition: int) -> None:
        super().__init__()
        torch.manual_seed(edition)
        self.linear = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.register_buffer("edition", torch.tensor(edition))

    def signed(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return y, self.edition.repeat(y.size(0))


class Fused(Model):
    def forward(self, x: Tensor):
        y = self.linear(x)
        return self.signed(torch.softmax(y * torch.sigmoid(y) + x, -1))


class Convolutional(Model):
    def forward(self, x: Tensor):
        image = x.t().reshape(1, x.size(1), -1, 1).repeat(1, 1, 1, 64)
        y = torch.conv2d(image, self.linear.weight[:, :, None, None]).relu()
        return self.signed(y.mean(-1)[0].t())


class Looping(Model):
    """As slow as its caller asks."""

    def forward(self, x: Tensor, turns: int):
        total = 0
        for turn in range(turns):
            total += turn
            if turns < 0:
                print(total)  # never, but it keeps the loop in Python, where it is slow
        for _ in range(total % 7 + 1):
            x = torch.tanh(self.linear(x))
        return self.signed(x)

    def reference(self, x: Tensor, turns: int):
        for _ in range(turns * (turns - 1) // 2 % 7 + 1):
            x = torch.tanh(self.linear(x))
        return self.signed(x)


class Stateful(Model):
    def __init__(self, edition: int) -> None:
        super().__init__(edition)
        self.register_buffer("total", torch.zeros(WIDTH))

    def forward(self, x: Tensor):
        self.total.add_(self.linear(x).mean(0))
        return self.signed(x + self.total)


MODELS = {
    "fused": Fused,
    "batched": Fused,
    "convolutional": Convolutional,
    "looping": Looping,
    "stateful": Stateful,
}
_STATELESS = ["fused", "batched", "batched", "convolutional", "looping", "looping"]
_ENDLESS = 2**62


def archive_of(model: nn.Module) -> bytes:
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(model.eval()), buffer)
    return buffer.getvalue()


class Traffic:
    """A visit raises if it gets a wrong answer, or any error but a refusal for lack of room."""

    def __init__(self, client: AsyncClient) -> None:
        self.outcomes: Counter[str] = Counter()
        self.turns = 2_000_000  # of a call of the slow model
        self._client = client
        self._random = random.Random(0)
        self._arrays = np.random.default_rng(0)
        self._registrations: Counter[str] = Counter()
        self._oracles = {name: list(map(kind, range(EDITIONS))) for name, kind in MODELS.items()}
        self._archives = {name: list(map(archive_of, self._oracles[name])) for name in MODELS}

    async def register(self, name: str) -> None:
        archive = self._archives[name][self._registrations[name] % EDITIONS]
        await self._client.register(name, archive, batch=["forward"] if name == "batched" else None)
        self._registrations[name] += 1
        self.outcomes["registered"] += 1

    async def visit(self) -> None:
        weights = {
            self._run: 12,
            self._await_future: 4,
            self._use_session: 1,
            self._cancel_future: 1,
            self._hang_up: 1,
            self._time_out: 1,
        }
        (visit,) = self._random.choices(list(weights), list(weights.values()))
        try:
            await visit()
            self.outcomes["served"] += 1
        except OverloadedError:
            self.outcomes["refused"] += 1

    async def _run(self) -> None:
        name, args = self._call()
        self._check(name, args, await self._method(name)(*args))

    async def _await_future(self) -> None:
        name, args = self._call()
        self._check(name, args, await _through_restarts((await self._submit(name, *args)).result))

    async def _use_session(self) -> None:
        oracle = None
        async with self._client.session("stateful") as session:
            for x in (self._input() for _ in range(3)):
                answer = await session.method()(x)
                oracle = oracle or Stateful(int(answer[1][0]))
                _require_close(answer, oracle(torch.from_numpy(x)))

    async def _cancel_future(self) -> None:
        future = await self._submit("looping", self._input(), _ENDLESS)
        await asyncio.sleep(self._patience())
        while await _through_restarts(future.state) in ("pending", "running"):
            await _through_restarts(future.cancel)
        with suppress(CancelledError):
            answer = await _through_restarts(future.result)
            raise AssertionError(f"a cancelled future gave {answer}")

    async def _submit(self, name: str, *args: Any) -> AsyncFuture:
        method, key = self._method(name), secrets.token_hex(16)
        return await _through_restarts(lambda: method.run_async(args, idempotency_key=key))

    async def _hang_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience()):
                answer = await self._method("looping")(self._input(), _ENDLESS)
                raise AssertionError(f"an endless run gave {answer}")

    async def _time_out(self) -> None:
        looping = self._method("looping")
        with suppress(DeadlineError):
            answer = await looping.run([self._input(), _ENDLESS], timeout=self._patience())
            raise AssertionError(f"an endless run gave {answer}")

    def _method(self, name: str) -> AsyncMethod:
        self.outcomes["slow calls"] += name == "looping"
        return self._client.method(name)

    def _call(self) -> tuple[str, list[Any]]:
        name = self._random.choice(_STATELESS)
        return name, [self._input(), self.turns] if name == "looping" else [self._input()]

    def _patience(self) -> float:
        return self._random.uniform(0.001, 0.1)

    def _input(self) -> np.ndarray:
        return self._arrays.standard_normal((self._random.randint(1, 40), WIDTH), np.float32)

    def _check(self, name: str, args: list[Any], answer: tuple[np.ndarray, np.ndarray]) -> None:
        oracle, (x, *rest) = self._oracles[name][answer[1][0]], args
        _require_close(answer, getattr(oracle, "reference", oracle)(torch.from_numpy(x), *rest))


async def _through_restarts(ask: Callable[[], Awaitable[Any]]) -> Any:
    while True:
        with suppress(TransportError):
            return await ask()
        await asyncio.sleep(1)


def _require_close(answer: tuple[np.ndarray, ...], expected: tuple[Tensor, ...]) -> None:
    for ours, theirs in zip(answer, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-5, strict=True)
