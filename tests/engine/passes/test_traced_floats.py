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


PREPARATIONS = {
    "scaled": lambda x: (x / 255.0 - 0.5) / 0.25,
    "joined": lambda x: torch.cat([x[:, :1] * 0.5, x[:, 1:].float()], 1),
    "positions": lambda x: x.float() + (torch.arange(x.size(2)) * 0.1).sin(),
    "rounded": lambda x: x.div(3, rounding_mode="floor") + 0.5,
    "masked": masked_attention,
}
LAYERS = {"linear": lambda: nn.Linear(8, 3), "convolution": lambda: nn.Conv1d(4, 2, 3)}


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
        Before(lambda x: (x * 0.35).long(), nn.Embedding(99, 2)),
        Before(lambda x: x * torch.tensor(0.1, dtype=torch.float64), nn.Linear(8, 3).double()),
    ],
)
def test_float64_stays_where_no_layer_refuses_it(model):
    assert_archive_follows_torch(torch.jit.trace(model, PIXELS), (PIXELS,))
