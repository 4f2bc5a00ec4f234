"""Small models, and ways to run them on the device."""

import torch
from torch import nn

from jitserve.engine import load
from tests.oracle import archive_of, assert_same, to_numpy

CALLS_TO_REPLAY = 5  # to profile, to run uncaptured, to capture, and to replay


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2), norm(8), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), norm(8, affine=False))
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.relu(x + self.body(x)).mean([2, 3]))


def norm(channels, affine=True):
    layer = nn.BatchNorm2d(channels, affine=affine)
    for tensor in [*layer.parameters(), layer.running_mean, layer.running_var]:
        tensor.data.uniform_(0.5, 1.5)
    return layer


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x, visible):
        q, k, v = self.query(x)[:, None], self.key(x)[:, None], self.value(x)[:, None]
        return x + nn.functional.scaled_dot_product_attention(q, k, v, visible)[:, 0]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.layers = nn.ModuleList([Attention(), Attention()])
        self.norm = nn.LayerNorm(16)

    def forward(self, ids):
        x, visible = self.embed(ids), (ids > 0)[:, None, None]
        for layer in self.layers:
            x = self.norm(layer(x, visible))
        return x


def on_device(model, **options):
    """The `forward` method of a function or a module, loaded for the GPU."""
    script = torch.jit.script(model.eval() if isinstance(model, nn.Module) else model)
    return load(archive_of(script), "cuda", **options).get_method("forward")


def assert_agrees(method, model, *args):
    """From the first plan to a replay."""
    with torch.no_grad():
        expected = model(*args)
    for _ in range(CALLS_TO_REPLAY):
        assert_same(method(*to_numpy(args)), expected)


def assert_answered(method, calls=1):
    groups = report_of(method).fusion_groups
    assert sum(group.runs for group in groups) >= calls
    assert [group.last_decline for group in groups] == [None] * len(groups)


def report_of(method):
    return method.get_executor().report()
