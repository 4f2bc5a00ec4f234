"""What a file tells of its inputs."""

from itertools import permutations

import pytest
import torch
from torch import nn

from jitserve.engine import load
from jitserve.engine.runtime.expected import expected_inputs
from tests.oracle import archive_of


def inputs_of(method):
    return {path: str(tensor) for path, tensor in expected_inputs(method).items()}


class Recurrent(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network(5, 4)

    def forward(self, x):
        return self.network(x)[0]


@pytest.mark.parametrize("network", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_scripted_recurrent_layer_tells_its_width(network):
    module = load(archive_of(torch.jit.script(Recurrent(network))))
    assert inputs_of(module.forward) == {"x": "float32[?, ?, 5]"}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(9, 4), nn.Linear(3, 4)

    def forward(self, ids, mask, features):
        return self.table(ids) * mask.unsqueeze(-1) + self.linear(features)


@pytest.mark.parametrize("order", list(permutations(["ids", "mask", "features"])), ids="-".join)
def test_a_trace_by_keywords_gives_each_argument_its_own_example(order):
    given = {"ids": torch.ones(1, 5).long(), "mask": torch.ones(1, 5), "features": torch.ones(3)}
    traced = torch.jit.trace(Mixed(), example_kwarg_inputs={name: given[name] for name in order})
    method = load(archive_of(traced)).forward
    expected = {"ids": "int64[1, 5]", "mask": "float32[1, 5]", "features": "float32[3]"}
    assert inputs_of(method) == expected
    assert method(*method.example[0]).shape == (1, 5, 4)


class Scaling(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, pixels, shift):
        return self.linear(pixels / 255) + shift


def test_an_example_that_is_converted_before_its_layer_stays_in_its_place():
    traced = torch.jit.trace(Scaling(), (torch.ones(3).byte(), torch.ones(3)))
    expected = {"pixels": "uint8[3]", "shift": "float32[3]"}
    assert inputs_of(load(archive_of(traced)).forward) == expected
