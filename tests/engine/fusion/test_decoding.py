"""Loops whose state grows, or that stop on a value, as one group."""

import textwrap
import threading
import time
from typing import Optional

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

from jitserve.engine import set_limits
from jitserve.engine.errors import ExecutionError, LimitError
from tests.engine.backends.llvm.script.checks import (
    assert_compiled_follows_torch,
    compiled,
    loop_groups,
)
from tests.oracle import assert_archive_follows_torch, assert_same

WIDTH, WORDS = 16, 12


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.place = nn.Embedding(WORDS, WIDTH), nn.Embedding(600, WIDTH)
        self.qkv, self.logits = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WORDS)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.qkv(x).chunk(3, -1)
        return q, k, v

    def attend(self, q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return (q @ keys.transpose(-1, -2)).softmax(-1) @ values


class ListsOfCaches(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        keys = [torch.zeros(0, 16) for _ in range(2)]
        values = [torch.zeros(0, 16) for _ in range(2)]
        tokens = [token]
        while len(tokens) < limit and int(token) != stop:
            x = self.embed(token) + self.place.weight[len(tokens)]
            for i in range(2):
                q, k, v = self.project(x)
                keys[i], values[i] = torch.cat([keys[i], k]), torch.cat([values[i], v])
                x = x + self.attend(q, keys[i], values[i])
            token = self.logits(x).argmax(-1)
            tokens.append(token)
        return torch.cat(tokens), keys


class BreakBeforeAppending(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        keys, values = torch.zeros(1, 0, 16), torch.zeros(1, 0, 16)
        found: list[int] = []
        score = 0.0
        for step in range(limit):
            q, k, v = self.project((self.embed(token) + self.place.weight[step]).unsqueeze(0))
            keys, values = torch.cat([keys, k], 1), torch.cat([values, v], 1)
            attended = functional.scaled_dot_product_attention(q, keys, values)
            best, token = self.logits(attended[0] + q[0]).log_softmax(-1).max(-1)
            if token.item() == stop:
                break
            found.append(int(token))
            score += float(best)
        return found, score, keys


class PromptThenOneAtATime(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        past: Optional[tuple[Tensor, Tensor]] = None  # noqa: UP045
        text = latest = torch.cat([token, token + 1, token])
        for step in range(limit):
            q, k, v = self.project(self.embed(latest) + self.place.weight[step])
            if past is not None:
                k, v = torch.cat([past[0], k]), torch.cat([past[1], v])
            past = (k, v)
            latest = self.logits(self.attend(q, k, v) + q)[-1:].argmax(-1)
            if bool(latest == stop):
                break
            text = torch.cat([text, latest])
        return text, past


class WholeTextEachTime(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        text = token.view(1, 1)
        while text.size(1) < limit:
            x = self.embed(text) + self.place(torch.arange(text.size(1)))
            q, k, v = self.project(x)
            best = self.logits(self.attend(q, k, v) + q)[:, -1].argmax(-1, keepdim=True)
            text = torch.cat([text, best], 1)
            if int(best) == stop:
                break
        return text


class StackedEachTime(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        keys: list[Tensor] = []
        words = [int(token)]
        while words[-1] != stop and len(words) < limit:
            x = self.embed(torch.tensor([words[-1]])) + self.place.weight[len(keys)]
            q, k, _ = self.project(x)
            keys.append(k[0])
            memory = torch.stack(keys)
            words.append(int(self.logits(self.attend(q, memory, memory) + q).argmax()))
        return words, keys


class BatchUntilAllHaveEnded(Decoder):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(WIDTH, WIDTH)

    def forward(self, token: Tensor, stop: int, limit: int):
        token = torch.cat([token, token + 2])
        state, ended = torch.zeros(2, 16), torch.zeros(2, dtype=torch.bool)
        steps: list[Tensor] = []
        for step in range(limit):
            state = self.cell(self.embed(token) + self.place.weight[step], state)
            token = torch.where(ended, stop, self.logits(state).argmax(-1))
            if step % 3 == 0:
                state = state * 0.5
            steps.append(token)
            ended = ended | (token == stop)
            if ended.all():
                break
        return torch.stack(steps, 1)


class BeamsThatTradeCaches(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        texts, scores = token.expand(3, 1), torch.tensor([0.0, -9.0, -9.0])
        for step in range(limit):
            x = self.embed(texts).mean(1) + self.place.weight[step]
            totals = (scores.unsqueeze(1) + self.logits(x).log_softmax(-1)).view(-1)
            scores, picks = totals.topk(3)
            texts = torch.cat([texts[picks // 12], (picks % 12).unsqueeze(1)], 1)
            if int(texts[0, -1]) == stop:
                break
        return texts, scores


class CountedWithAGrowingCache(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        x, outputs = self.embed(token), []
        keys = x
        for _ in range(limit):
            q, k, _ = self.project(x)
            keys = torch.cat([keys, k])
            x = self.attend(q, keys, keys).tanh()
            outputs.append(x)
        return torch.stack(outputs)


class CachesFilledInPlace(Decoder):
    def forward(self, token: Tensor, stop: int, limit: int):
        cache = torch.zeros(2, limit, 16)
        text = torch.full([limit], -1)
        total = torch.zeros(1, 16)
        for step in range(limit):
            x = self.embed(token)
            x += self.place.weight[step]
            q, k, v = self.project(x)
            cache[0, step], cache[1, step] = k[0], v[0]
            total += self.attend(q, cache[0, : step + 1], cache[1, : step + 1])
            logits = self.logits(total / (step + 1) + q)
            logits[:, 0] = -1e9
            token = logits.argmax(-1)
            if int(token) == stop:
                break
            text[step] = token[0]
        return text, total, cache


@pytest.mark.parametrize("model", Decoder.__subclasses__())
def test_a_decoding_loop_is_one_group(model):
    calls = [(torch.tensor([token]), 7, 40) for token in (3, 1, 2, 4, 5)]
    ours = assert_archive_follows_torch(torch.jit.script(model().eval()), *calls).forward
    report = ours.get_executor().report()
    assert [group.runs >= 8 for group in loop_groups(ours)] == [True], report


def test_other_limits_and_stops_share_the_group_which_finds_room_for_long_runs():
    calls = [(7, 30), (-1, 20), (-1, 590), (7, 1), (5, 30), (-1, 700), (-1, 2)]
    calls = [(torch.tensor([3]), *call) for call in calls]
    ours = assert_archive_follows_torch(torch.jit.script(ListsOfCaches().eval()), *calls).forward
    (group,) = loop_groups(ours)
    assert group.runs >= 14


ENDLESS = """
def main(x: Tensor, weights: Tensor, limit: float):
    rows = x
    while float(x.sum()) < limit:
        x = (x @ weights).sigmoid() + x.clamp(max=1.0)
        assert bool(x.max() > 0.0), "it went wrong"
        {growth}
    return x, rows
"""
ROW, WEIGHTS = np.zeros((1, 64), np.float32), np.zeros((64, 64), np.float32)


def endless(growth="pass"):
    """Compiled for any limit. One of 97 or more is never reached."""
    main = compiled(ENDLESS.format(growth=growth), ROW, WEIGHTS, 90.0)
    for limit in (91.0, 92.0, 93.0):
        main(ROW, WEIGHTS, limit)
    assert loop_groups(main)[-1].runs == 2
    return main


def test_it_can_be_cancelled_and_raises_the_models_error():
    main, stopped = endless(), threading.Event()
    future = main.run_async([ROW, WEIGHTS, 100.0])
    future.when_stopped(stopped.set)
    time.sleep(0.05)
    future.cancel()
    assert stopped.wait(5)
    with pytest.raises(ExecutionError, match="it went wrong"):
        main(ROW - 9, WEIGHTS, 90.5)
    assert loop_groups(main)[-1].last_decline == "it raises an error"


def test_what_grows_obeys_the_allocation_limit():
    previous = set_limits(allocation_bytes=1 << 18)
    try:
        with pytest.raises(LimitError, match="allocation_bytes"):
            endless("rows = torch.cat([rows, x])")(ROW, WEIGHTS, 100.0)
    finally:
        set_limits(allocation_bytes=previous.allocation_bytes)


def test_two_lists_that_it_changes_may_turn_out_to_be_one():
    source = """
    def main(x: Tensor, weights: Tensor, is_shared: bool):
        first = [x]
        second = first if is_shared else [x]
        while len(second) < 9:
            first[0] = first[0] @ weights + x
            second.append(first[0] * 2)
        return len(first), float(second[0].max())
    """
    main = compiled(source, ROW, WEIGHTS, False)
    assert main(ROW + 1, WEIGHTS + 1 / 64, False) == (1, 1)
    assert loop_groups(main)[0].runs == 2
    assert main(ROW + 1, WEIGHTS + 1 / 64, True) == (9, 9)


def test_sizes_may_change_with_the_index():
    source = """
    def main(x: Tensor):
        h = x[0]
        for t in range(x.size(0)):
            h = h + (x[: t + 1] * 2).sum([0]) + x[t:].amax(0)
        return h
    """
    rows = torch.randn(70, 3, generator=torch.Generator().manual_seed(0))
    assert_compiled_follows_torch(source, (rows[:20],))


def test_the_writes_before_an_error_happen_once():
    source = """
    def main(x: Tensor, weights: Tensor):
        while float(x.max()) < 30:
            x += (x @ weights).sigmoid()
            assert bool(x.min() != 10.25)
    """
    main, x = compiled(source, ROW.copy(), WEIGHTS), ROW + 0.25
    with pytest.raises(ExecutionError):
        main(x, WEIGHTS)
    assert (x == 10.25).all()
    assert [(group.runs, group.declines) for group in loop_groups(main)] == [(1, 1)]


def test_arithmetic_on_numbers_that_come_from_tensors():
    source = """
    def main(x: Tensor, weights: Tensor):
        found: List[int] = []
        best = 0.0
        while len(found) < 20:
            x = (x @ weights).tanh()
            n = int(x.argmax()) - 30
            found += [n // 7, n % -5, min(n, 3), max(abs(n), 9), int(bool(n % 2))]
            best = max(best, abs(float(x[0, 0])))
        return found, best
    """
    x, weights = torch.randn(65, 64, generator=torch.Generator().manual_seed(0)).split([1, 64])
    assert_compiled_follows_torch(source, (x, weights / 8), (-x, weights.t().contiguous() / 8))


def test_gradients_pass_through_such_a_loop():
    source = """
    def main(x: Tensor, weights: Tensor):
        x = x.detach().requires_grad_()
        y = x
        while float(y.sum()) < 2000:
            y = y + (y @ weights).sigmoid()
        return torch.autograd.grad([y.square().sum()], [x])[0]
    """
    x, weights = torch.rand(65, 64, generator=torch.Generator().manual_seed(0)).split([1, 64])
    expected = torch.jit.CompilationUnit(textwrap.dedent(source)).main(x, weights / 64)
    assert_same(compiled(source, x, weights / 64)(x.numpy(), weights.numpy() / 64), expected)
