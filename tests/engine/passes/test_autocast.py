"""Torch's default executor applies scripted autocast blocks, so here it is the oracle."""

import io

import pytest
import torch
from torch import nn

from jitserve.engine import load
from tests.oracle import RUNS_TO_FINAL_PLAN, archive_of, assert_same


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        outside = self.linear(x)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.linear(x)
            kept = low.softmax(1), low.relu(), low.sum(dtype=torch.float64)
            widened = low.exp(), low.sum(), low + low
            with torch.autocast("cpu", torch.bfloat16, enabled=False):
                exact = x @ x.t()
            with torch.autocast("cuda", torch.float16):
                for _ in range(x.size(0)):
                    x = self.linear(x)
        return outside, low, kept, widened, exact, x


class ForAGpu(Mixed):
    def forward(self, x):
        with torch.autocast("cuda"):
            return self.linear(x).log_softmax(1)


class Plain(Mixed):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.linear(x), self.linear(x).exp()


@pytest.mark.parametrize(
    ("model", "is_frozen"), [(Mixed, False), (ForAGpu, False), (ForAGpu, True), (Plain, True)]
)
def test_blocks_give_torchs_dtypes_and_values(model, is_frozen):
    torch.manual_seed(0)
    scripted = torch.jit.script(model().eval())
    archive = archive_of(torch.jit.freeze(scripted) if is_frozen else scripted)
    ours, x = load(archive), torch.randn(2, 8)
    expected = torch.jit.load(io.BytesIO(archive))(x)
    for _ in range(RUNS_TO_FINAL_PLAN):
        assert_same(ours(x.numpy()), expected)
    assert not ours.forward.current_plan().find_all("prim::Enter")
