"""Modules as torch saves them: scripted, traced, frozen and quantized."""

import inspect

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jitserve.engine import JitError, load
from tests.oracle import archive_of, assert_archive_follows_torch

from .archives import entries_of, zipped

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.jit.interface
class Stage(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


def doubling_hook(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output * 2


class Containers(nn.Module):
    head: Stage
    SCALES: torch.jit.Final[tuple[int, float]]

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Linear(4, 4), nn.Tanh()])
        self.named = nn.ModuleDict({"a/b": nn.Sigmoid(), "c": nn.Softplus()})
        self.named["c"].register_forward_hook(doubling_hook)
        self.head = nn.Linear(4, 2)
        self.SCALES = (2, 0.5)
        self.calls = 0

    def forward(self, x: Tensor, pick: int):
        self.calls += 1
        for layer in self.named.values():
            x = layer(x)
        stage: Stage = self.stages[pick]
        later = torch.jit.fork(self.head.forward, stage.forward(x))
        return torch.jit.wait(later) * self.SCALES[1], self.calls


class Packed(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x: Tensor, lengths: Tensor):
        output, state = self.recurrent(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(output), state, self.recurrent(x)[0]


class GreedyDecoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(9, 6), nn.GRUCell(6, 6), nn.Linear(6, 9)

    def forward(self, first: int, end: int):
        tokens, hidden = [first], torch.zeros(1, 6)
        while len(tokens) < 8:
            hidden = self.cell(self.embed(torch.tensor(tokens[-1:])), hidden)
            tokens.append(int(self.out(hidden).argmax()))
            if tokens[-1] == end:
                break
        return tokens


class Vocabulary(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = {"é": [torch.ones(1)], "e": [torch.zeros(2)]}

    def forward(self, word: str):
        with torch.autograd.profiler.record_function("look up"):
            return self.words[word]


class Failing(nn.Module):
    def forward(self, x):
        return x.view(7, -1)


def small_convnet():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)
    return nn.Sequential(*layers).eval()


def test_containers_interfaces_hooks_and_state():
    x = torch.randn(3, 4)
    assert_archive_follows_torch(torch.jit.script(Containers()), (x, 0), (x, 1))


def test_transformer():
    model = torch.jit.script(nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval())
    source, target = torch.randn(2, 5, 8), torch.randn(2, 3, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    masked = (source, target, None, mask, None, padding, None, padding)
    module = assert_archive_follows_torch(model, (source, target), masked)
    assert module.warnings == []


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_with_packed_sequences(kind):
    model = torch.jit.script(Packed(kind(3, 4, num_layers=2, bidirectional=True)).eval())
    assert_archive_follows_torch(model, (torch.randn(5, 3, 3), torch.tensor([2, 5, 3])))


def test_greedy_decoding():
    assert_archive_follows_torch(torch.jit.script(GreedyDecoder()), (1, -1), (2, 4))


@pytest.mark.parametrize(
    "finish", [lambda module: module, torch.jit.freeze], ids=["as is", "frozen"]
)
@pytest.mark.parametrize("is_traced", [False, True])
def test_scripted_traced_and_frozen(is_traced, finish):
    model, x = small_convnet(), torch.randn(2, 2, 4, 4)
    compiled = torch.jit.trace(model, x) if is_traced else torch.jit.script(model)
    assert_archive_follows_torch(finish(compiled), (x,))


def test_frozen_containers_and_profiler_marks():
    model = torch.jit.freeze(torch.jit.script(Vocabulary().eval()))
    module = assert_archive_follows_torch(model, ("é",), ("e",), ("unknown",))
    module("é").clear()
    assert len(module("é")) == 1


def test_dynamic_quantization():
    model = torch.ao.quantization.quantize_dynamic(small_convnet(), {nn.Linear})
    assert_archive_follows_torch(torch.jit.script(model), (torch.randn(2, 2, 4, 4),))


def test_static_quantization():
    quantization, x = torch.ao.quantization, torch.randn(2, 2, 4, 4)
    model = quantization.QuantWrapper(nn.Conv2d(2, 3, 3)).eval()
    model.qconfig = quantization.get_default_qconfig()
    observed = quantization.prepare(model)
    observed(x)
    assert_archive_follows_torch(torch.jit.script(quantization.convert(observed)), (x,))


def error_of(saved):
    with pytest.raises(JitError) as raised:
        load(saved)(np.zeros(3, np.float32))
    return str(raised.value)


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_error_points_at_the_authors_line_but_not_at_their_folder(is_traced):
    model = torch.jit.trace(Failing(), torch.zeros(7)) if is_traced else torch.jit.script(Failing())
    message = error_of(archive_of(model))
    line = inspect.getsourcelines(Failing.forward)[1] + 1
    assert f'"test_modules.py", line {line}' in message
    assert is_traced or "return x.view(7, -1)" in message
    assert "frontend" not in message


@pytest.mark.parametrize("debug_info", [b"", b"\x80\x02K\x01.", b"\x80\x02(K\x01t."])
def test_an_error_points_at_the_archives_code_if_debug_information_is_damaged(debug_info):
    entries = entries_of(archive_of(torch.jit.script(Failing())))
    entries |= {name: debug_info for name in entries if name.endswith(".debug_pkl")}
    assert "torch.view(x, [7, -1])" in error_of(zipped(entries))
