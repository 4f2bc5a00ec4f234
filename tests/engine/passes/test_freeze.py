"""Freezing, on archives of small modules, with torch as the oracle."""

import pytest
import torch
from torch import Tensor, nn

from jitserve.engine import load
from tests.oracle import archive_of, assert_archive_follows_torch, assert_follows

CALLS = [(torch.tensor([[1.0, 2.0], [3.0, 5.0]]),), (torch.tensor([[-1.0, 0.5], [2.0, 2.0]]),)]


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        storage = torch.arange(4.0)
        self.head, self.middle, self.tail = storage[:2], storage[1:3], storage[2:]
        self.weight = torch.tensor([2.0, 3.0])
        self.history = [1]
        self.steps = 0


class OnlyReads(Base):
    def forward(self, x):
        joined = torch.cat([self.weight.unsqueeze(0), x])
        x.relu_()
        return joined * self.head, self.history * 2, self.steps


class Assigns(Base):
    def forward(self, x):
        self.steps += 1
        return x * self.weight * self.steps


class WritesThroughAView(Base):
    def forward(self, x):
        self.head[1].add_(x.sum())
        return x * self.middle + self.tail


class WritesThroughAList(Base):
    def forward(self, x):
        for item in [x, self.weight][x.dim() - 1 :]:
            item.mul_(2)
        self.history.append(len(self.history))
        return x * self.weight * len(self.history)


class WritesInAFork(Base):
    def grow(self):
        return self.weight.mul_(2)

    def forward(self, x):
        torch.jit.wait(torch.jit.fork(self.grow))
        return x * self.weight + self.tail


class WritesUnderNoGrad(Base):
    def forward(self, x):
        with torch.no_grad():
            self.weight.mul_(2)
            return x * self.weight + self.tail


class StoresAndThenWrites(Base):
    def __init__(self):
        super().__init__()
        self.current = torch.zeros(2)

    @torch.jit.export
    def reset(self):
        self.current = self.weight

    @torch.jit.export
    def describe(self, x):
        return x + self.tail

    def forward(self, x):
        self.current.add_(1)
        return x * self.weight


class ReturnsAWeight(Base):
    def forward(self, x):
        return x * self.weight, self.weight.unsqueeze(0)


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Scale(Base):
    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Count(Base):
    def forward(self, x: Tensor) -> Tensor:
        self.steps += 1
        return x * self.steps


class ThroughAnInterface(nn.Module):
    layer: Layer

    def __init__(self):
        super().__init__()
        self.layer = Scale()

    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(self.layer.forward, self.layer.forward(x)))


class PicksALayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Scale(), Count()])

    def forward(self, x):
        layer: Layer = self.layers[int(bool(x.sum() > 5))]
        return layer.forward(x)


class LoopsOverLayers(PicksALayer):
    def forward(self, x):
        for i in range(2):
            layer: Layer = self.layers[i]
            x = layer.forward(x)
        return x


def norm(training):
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(True)).train(training)


def settled(module):
    return assert_archive_follows_torch(torch.jit.script(module), *CALLS)


@pytest.mark.parametrize(
    ("build", "state"),
    [
        (OnlyReads, ""),
        (Assigns, "steps"),
        (WritesThroughAView, "head middle tail"),
        (WritesThroughAList, "weight history"),
        (WritesInAFork, "weight"),
        (WritesUnderNoGrad, "weight"),
        (StoresAndThenWrites, "current weight"),
        (ReturnsAWeight, ""),
        (ThroughAnInterface, ""),
        (PicksALayer, "layers.1.steps"),
        (LoopsOverLayers, "layers.1.steps"),
        (lambda: norm(training=False), ""),
        (lambda: norm(training=True), "1.running_mean 1.running_var 1.num_batches_tracked"),
    ],
)
def test_only_what_can_change_is_state(build, state):
    assert set(settled(build()).state_names) == set(state.split())


def kinds_in_plan(module):
    executor = load(archive_of(torch.jit.script(module))).forward.get_executor()
    graph = executor.get_plan_for([], remaining_bailout_depth=0).graph
    forks = [fork.g("Subgraph") for fork in graph.find_all("prim::fork")]
    return {node.kind for inner in (graph, *forks) for node in inner.walk()}


@pytest.mark.parametrize(
    ("build", "gone"),
    [
        (lambda: norm(training=False), {"prim::GetAttr", "aten::relu_", "aten::add_"}),
        (ThroughAnInterface, {"prim::CallMethod"}),
        (LoopsOverLayers, {"prim::Loop", "prim::ModuleContainerIndex", "prim::CallMethod"}),
        (WritesUnderNoGrad, {"prim::Enter", "prim::CreateObject"}),
    ],
)
def test_what_freezing_removes(build, gone):
    assert not gone & kinds_in_plan(build())


def test_no_grad_stays_where_the_model_asks_for_the_mode():
    class Asks(nn.Module):
        def forward(self, x):
            torch.set_grad_enabled(True)
            with torch.no_grad():
                return x, torch.is_grad_enabled()

    assert load(archive_of(torch.jit.script(Asks()))).forward(CALLS[0][0].numpy())[1] is False


def test_a_write_in_one_method_reaches_a_weight_that_another_stored():
    theirs = torch.jit.script(StoresAndThenWrites())
    ours = load(archive_of(theirs))
    assert (ours.reset.is_stateful, ours.describe.is_stateful) == (True, False)
    assert_follows(ours.forward, theirs.forward, *CALLS)
    assert_follows(ours.reset, theirs.reset, ())
    assert_follows(ours.forward, theirs.forward, *CALLS)


def test_a_caller_may_write_a_weight_that_it_was_given():
    ours, (x,) = settled(ReturnsAWeight()), CALLS[0]
    ours(x.numpy())[1].fill(0)
    assert not ours(x.numpy())[0].any()


def test_sessions_share_plans_but_not_state():
    first = settled(LoopsOverLayers())
    second, x = first.new_session(), CALLS[0][0].numpy()
    expected = first(x)
    first(x)
    assert (second(x) == expected).all()
