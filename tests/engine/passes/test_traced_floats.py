"""Integers times a traced float: float32 where a layer needs it, as in torch's default executor."""

import pytest
import torch
from torch import nn

from jitserve.engine import load
from tests.oracle import RUNS_TO_FINAL_PLAN, archive_of, assert_archive_follows_torch, assert_same

PIXELS = torch.arange(0, 256, 4, dtype=torch.uint8).reshape(2, 4, 8)


class Before(nn.Module):
    def __init__(self, prepare, layer):
        super().__init__()
        self.prepare, self.layer = prepare, layer

    def forward(self, x):
        return self.layer(self.prepare(x))


def masked_attention(x):
    values = x.float().sin()
    return (values @ values.mT + (x[..., :4] > 99) * -1e9).softmax(-1) @ values


def late(x):
    """Times in seconds, which float32 cannot tell apart."""
    return x.long() + 1_700_000_000


PREPARATIONS = {
    "scaled": lambda x: (x / 255.0 - 0.5) / 0.25,
    "joined": lambda x: torch.cat([x[:, :1] * 0.5, x[:, 1:].float()], 1),
    "positions": lambda x: x.float() + (torch.arange(x.size(2)) * 0.1).sin(),
    "rounded": lambda x: x.div(3, rounding_mode="floor") + 0.5,
    "masked": masked_attention,
}
LAYERS = {
    "linear": lambda: nn.Linear(8, 3),
    "convolution": lambda: nn.Conv1d(4, 2, 3),
    "norm": lambda: nn.LayerNorm(8),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("name", PREPARATIONS)
def test_a_layer_gets_what_it_got_while_traced(name, layer):
    torch.manual_seed(0)
    model = Before(PREPARATIONS[name], LAYERS[layer]())
    ours = load(archive_of(torch.jit.trace(model, PIXELS)))
    for x in (PIXELS, PIXELS.float()):
        for _ in range(RUNS_TO_FINAL_PLAN):
            assert_same(ours(x.numpy()), model(x))


@pytest.mark.parametrize(
    "model",
    [
        Before(lambda x: x * 0.1, nn.Identity()),
        Before(lambda x: torch.zeros(x.shape).add_(late(x) - 1.7e9), nn.Linear(8, 3)),
        Before(lambda x: (late(x) - 1.7e9).argsort(descending=True).float(), nn.Linear(8, 3)),
        Before(lambda x: (x * 0.35).long(), nn.Embedding(99, 2)),
        Before(lambda x: x * torch.tensor(0.1, dtype=torch.float64), nn.Linear(8, 3).double()),
    ],
)
def test_float64_stays_where_no_layer_refuses_it(model):
    assert_archive_follows_torch(torch.jit.trace(model, PIXELS), (PIXELS,))


def test_a_size_stays_float64_although_it_scales_the_input_of_a_layer():
    class Scaled(Before):
        def forward(self, x):
            scale = x.size(2) * 0.1
            return self.layer(x.float() * scale), scale

    assert_archive_follows_torch(torch.jit.trace(Scaled(None, nn.Linear(8, 3)), PIXELS), (PIXELS,))


def test_a_buffer_of_float64_is_no_traced_float():
    class Since(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("start", torch.tensor(1.7e9, dtype=torch.float64))
            self.layer = nn.Linear(8, 3)

        def forward(self, x):
            return self.layer(torch.ones(8) * (x.max() - self.start))

    assert_archive_follows_torch(torch.jit.script(Since()), (late(PIXELS),))


def test_a_traced_module_within_a_scripted_branch():
    scaled = Before(lambda x: x / 255.0, nn.Linear(8, 3))

    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.traced = torch.jit.trace(scaled, PIXELS)

        def forward(self, x):
            return self.traced(x) if x.size(0) > 1 else x.float()

    ours = load(archive_of(torch.jit.script(Branching())))
    assert_same(ours(PIXELS.numpy()), scaled(PIXELS))
