"""The kinds of model that differentiate themselves."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from jitserve.engine import compile_source
from tests.oracle import archive_of, assert_same, to_numpy

from .programs import assert_gradients_follow, backward_groups, closed_groups, loaded, slope


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Potential(nn.Module):
    """With a neighbour list, so that its forward pass is several groups."""

    def __init__(self):
        super().__init__()
        self.species, self.filter = nn.Embedding(4, 8), nn.Linear(4, 8)
        self.energy = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 1))

    def forward(self, data: dict[str, Tensor]):
        positions = data["positions"].requires_grad_()
        with torch.no_grad():
            first, second = (torch.cdist(positions, positions) < 2).nonzero().unbind(1)
        lengths = (positions[first] - positions[second]).norm(2, 1, True)  # zero for an atom itself
        basis = torch.exp(-((lengths - torch.arange(4)) ** 2))
        nodes = self.species(data["species"])
        nodes = nodes.index_add(0, first, nodes[second] * self.filter(basis))
        data["energy"] = self.energy(nodes).sum()
        data["forces"] = -slope(data["energy"], data["positions"])
        return data


def molecule(atoms, dtype=torch.float32):
    return ({"positions": torch.randn(atoms, 3, dtype=dtype), "species": torch.arange(atoms) % 4},)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_potential_gives_forces_for_molecules_of_any_size(dtype):
    calls = [molecule(atoms, dtype) for atoms in (6, 6, 6, 7, 9, 8, 10, 11, 12, 1)]
    report = assert_gradients_follow(Potential().to(dtype).eval(), *calls)
    assert max(group.runs for group in backward_groups(report)) >= 3


def test_threads_each_have_a_tape_of_their_own():
    model = Potential().eval()
    forward = loaded(archive_of(torch.jit.script(model)))
    calls = [molecule(6 + call % 3) for call in range(24)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda call: forward(*to_numpy(call)), calls))
    with torch.enable_grad():
        for answer, call in zip(answers, calls, strict=True):
            assert_same(answer["forces"], model(*call)["forces"])


class Saliency(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            *(nn.ConvTranspose2d(4, 4, 3, 2), nn.Conv2d(4, 6, 2, dilation=2, groups=2), nn.GELU()),
        )
        self.head = nn.Linear(6, 5)

    def forward(self, images):
        maps = self.features(images.requires_grad_())
        tokens = maps.flatten(2).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
        scores = self.head(mixed.mean(1)).log_softmax(1).max(1)[0]
        return torch.autograd.grad([scores.sum()], [images, maps])


def test_saliency_goes_through_convolutions_and_attention_in_one_group():
    calls = [(torch.randn(2, 2, side, side).double(),) for side in (12, 12, 12, 15, 16, 20)]
    assert closed_groups(assert_gradients_follow(Saliency().double().eval(), *calls))


class Residual(nn.Module):
    """Of Burgers' equation, as a physics-informed network has it."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x, t):
        u = self.net(torch.cat([x.requires_grad_(), t.requires_grad_()], 1))
        by_x = slope(u, x, True)
        return slope(u, t) + u * by_x - 0.01 * slope(by_x, x)


def test_a_physics_informed_network_is_one_group():
    calls = [(torch.randn(n, 1), torch.randn(n, 1)) for n in (9, 9, 9)]
    report = assert_gradients_follow(Residual(), *calls)
    assert [group.runs for group in closed_groups(report)] == [2]


class Attribution(nn.Module):
    """Nothing is marked: in torch, it is the weights that make these require gradients."""

    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(9, 4), nn.LSTM(4, 3, bidirectional=True)
        self.head = nn.Linear(6, 3)

    def forward(self, ids, labels):
        words = self.words(ids)
        loss = F.cross_entropy(self.head(self.lstm(words)[0][-1]), labels)
        return torch.autograd.grad([loss], [words, self.head.weight])


def test_gradients_by_an_activation_and_by_a_parameter():
    calls = [(torch.randint(9, (n, 2)), torch.tensor([0, 2])) for n in (3, 3, 3, 4)]
    assert_gradients_follow(Attribution().eval(), *calls)


def test_a_long_simulation_keeps_only_its_last_step():
    forward = compile_source("""
def forward(x, steps: int):
    for _ in range(steps):
        x = x.detach().requires_grad_()
        force = torch.autograd.grad([x[x > -9].cos().sum()], [x])[0]
        assert force is not None
        x = x - 0.1 * force
    return x
""").forward
    x = np.ones(20_000)
    tracemalloc.start()
    forward(x, 100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * x.nbytes
