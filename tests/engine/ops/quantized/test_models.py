"""Whole quantized modules, saved and loaded as users have them."""

import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.nn.utils.rnn import pack_padded_sequence

from jitserve.engine import load
from jitserve.engine.errors import UnsupportedOperatorError
from tests.engine.ops.neural.compare import randn
from tests.oracle import archive_of, assert_archive_follows_torch, assert_follows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved_forms(module, *example):
    traced = torch.jit.trace(module, example)
    return [traced, torch.jit.script(module), torch.jit.freeze(traced)]


class Blocks(nn.Module):
    """The kinds of layer in a ResNet and a MobileNet."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.residual = nn.Sequential(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.ReLU6(inplace=True))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        # Torch scrambles the weight of a transposed layer with as many outputs as inputs.
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, 2), nn.Hardswish(), nn.AvgPool2d(2))
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(192, 5))

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.residual(x))
        return self.head(torch.cat([x * self.gate(x), self.up(x)], 1))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (Blocks, (2, 3, 16, 16)),
        (lambda: nn.Sequential(nn.Conv1d(3, 4, 3, 2, 1), nn.ReLU(), nn.Linear(5, 2)), (2, 3, 9)),
        (lambda: nn.Sequential(nn.Conv3d(2, 4, 2), nn.Sigmoid()), (1, 2, 3, 4, 5)),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.PReLU(4), nn.BatchNorm2d(4)), (2, 3, 4, 5)),
    ],
    ids=["2d", "1d", "3d", "functions with weights"],
)
def test_static(build, shape):
    x, mapping = randn(*shape), quantization.get_default_qconfig_mapping("fbgemm")
    observed = quantize_fx.prepare_fx(build().eval(), mapping, (x,))
    observed(x)
    quantized = quantize_fx.convert_fx(observed)
    expected = quantized(x).numpy()
    step = np.diff(np.unique(expected)).min()  # a rounding tie may fall either way
    for module in saved_forms(quantized, x):
        ours = load(archive_of(module))
        for _ in range(3):
            np.testing.assert_allclose(ours(x.numpy()), expected, atol=step * 1.001)
        report = ours.forward.get_executor().report()
        assert [group.runs for group in report.fusion_groups] == [2] and not report.unfused


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(12, 5)
        self.cell = nn.LSTMCell(5, 3)

    def forward(self, x):
        lengths = torch.tensor([3, 2])
        packed = self.lstm(pack_padded_sequence(x, lengths, batch_first=True))[0].data
        return self.cell(self.gru(self.lstm(x)[0])[0][-1])[0], packed


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16], ids=str)
@pytest.mark.parametrize(
    "build", [Recurrent, lambda: nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 2, False))]
)
def test_dynamic(build, dtype):
    x = randn(2, 3, 4)
    quantized = quantization.quantize_dynamic(build().eval(), dtype=dtype)
    assert_archive_follows_torch(torch.jit.script(quantized), (x,), (x * 0,), (x.abs() * 1e-4,))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell])
def test_a_dynamic_recurrent_layer_is_one_group(layer):
    model, x = (
        nn.Sequential(layer(4, 6)).eval(),
        randn(5, 4) if "Cell" in str(layer) else randn(7, 2, 4),
    )
    archive = archive_of(torch.jit.trace(quantization.quantize_dynamic(model, {layer}), x))
    assert_follows(ours := load(archive), torch.jit.load(io.BytesIO(archive)), (x,))
    report = ours.forward.get_executor().report()
    assert [group.runs for group in report.fusion_groups] == [2] and not report.unfused


@pytest.mark.parametrize("table", [nn.Embedding, nn.EmbeddingBag])
def test_embeddings(table):
    ids, settings = torch.tensor([[1, 4], [0, 0]]), quantization.float_qparams_weight_only_qconfig
    quantized = quantization.quantize_dynamic(nn.Sequential(table(5, 8)).eval(), {table: settings})
    archive = archive_of(torch.jit.trace(quantized, ids))
    assert_follows(ours := load(archive), torch.jit.load(io.BytesIO(archive)), (ids,))
    assert [group.runs for group in ours.forward.get_executor().report().fusion_groups] == [2]


def test_dynamic_convolution():
    layer, x = torch.ao.nn.quantized.dynamic.Conv1d(2, 3, 3), randn(2, 2, 9)
    weight = torch.quantize_per_tensor(randn(3, 2, 3) / 4, 0.01, 0, torch.qint8)
    layer.set_weight_bias(weight, randn(3))
    assert_archive_follows_torch(torch.jit.script(layer), (x,))


def test_unconverted_training_needs_its_observers_off():
    model, x = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3)), randn(5, 4)
    model.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    model = quantization.prepare_qat(model).eval()
    observing = load(archive_of(torch.jit.trace(model, x, check_trace=False)))
    with pytest.raises(UnsupportedOperatorError, match="disable_observer"):
        observing(x.numpy())
    model.apply(quantization.disable_observer)
    assert_archive_follows_torch(torch.jit.trace(model, x), (x,))
