"""Networks of the kinds that people ship, with random weights."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def stack_of(convolution: type[nn.Module], *widths: int) -> nn.Sequential:
    pairs = ((convolution(a, b, 3, padding=1), nn.ReLU()) for a, b in pairwise(widths))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Hourglass(nn.Module):
    """A U-Net, in two dimensions or in three, as one level around the next."""

    def __init__(self, rank: int, inputs: int, width: int, levels: int):
        super().__init__()
        convolution = getattr(nn, f"Conv{rank}d")
        self.encode = stack_of(convolution, inputs, width, width)
        self.deeper = None
        if levels > 1:
            self.deeper = nn.Sequential(
                getattr(nn, f"MaxPool{rank}d")(2),
                Hourglass(rank, width, 2 * width, levels - 1),
                getattr(nn, f"ConvTranspose{rank}d")(2 * width, width, 2, stride=2),
            )
            self.decode = stack_of(convolution, 2 * width, width, width)

    def forward(self, image: Tensor) -> Tensor:
        near = self.encode(image)
        return self.decode(torch.cat((near, self.deeper(near)), 1)) if self.deeper else near


class DilatedResidual(nn.Conv1d):
    def __init__(self, width: int, gap: int):
        super().__init__(width, width, 5, padding=2 * gap, dilation=gap)

    def forward(self, signal: Tensor) -> Tensor:
        return signal + super().forward(functional.leaky_relu(signal))


def synthesiser() -> nn.Module:
    """From 80 spectral bands to 64 samples a frame."""
    layers: list[nn.Module] = [nn.Conv1d(80, 192, 5, padding=2)]
    for wide, narrow in pairwise((192, 96, 48, 24)):
        layers += [nn.LeakyReLU(), nn.ConvTranspose1d(wide, narrow, 8, 4, 2)]
        layers += [DilatedResidual(narrow, gap) for gap in (1, 3, 9)]
    return nn.Sequential(*layers, nn.Conv1d(24, 1, 5, padding=2), nn.Tanh())


class SequenceLabeller(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.labels = nn.Embedding(8000, 96), nn.Linear(384, 17)
        self.context = nn.LSTM(96, 192, num_layers=2, bidirectional=True)

    def forward(self, sentence: Tensor) -> Tensor:
        return self.labels(self.context(self.words(sentence))[0]).softmax(2)


class EdgeNetwork(nn.Module):
    """Each round sends a gated copy of each node's state along its edges."""

    def __init__(self, width: int = 96, rounds: int = 3):
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(8, width) for _ in range(rounds))
        self.mix = nn.Linear(width, width)

    def forward(self, states: Tensor, sources: Tensor, targets: Tensor, kinds: Tensor) -> Tensor:
        for gate in self.gates:
            sent = states.index_select(0, sources) * gate(kinds).sigmoid()
            states = self.mix(states.index_add(0, targets, sent)).tanh()
        return states


class ClickModel(nn.Module):
    def __init__(self, fields: int = 12, width: int = 48):
        super().__init__()
        self.fields = nn.ModuleList(nn.EmbeddingBag(30_000, width) for _ in range(fields))
        self.score = nn.Sequential(nn.Linear(fields * width, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, history: Tensor) -> Tensor:
        pooled = [field(history[:, place]) for place, field in enumerate(self.fields)]
        return self.score(torch.cat(pooled, 1)).sigmoid()


class CommonSubsequence(nn.Module):
    """Dynamic programming on ints and lists, with no tensor work."""

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        across: list[int] = right.tolist()
        down: list[int] = left.tolist()
        above = [0] * (len(across) + 1)
        for wanted in down:
            lengths = [0]
            for place, found in enumerate(across):
                longest = max(above[place + 1], lengths[-1])
                lengths.append(above[place] + 1 if found == wanted else longest)
            above = lengths
        return torch.tensor(above[-1])


class FirstOutput(nn.Module):
    """A `transformers` model of this family and configuration."""

    def __init__(self, family: str, **configuration: object):
        import transformers

        super().__init__()
        settings = getattr(transformers, f"{family}Config")(**configuration)
        self.network = getattr(transformers, f"{family}Model")(settings)

    def forward(self, given: Tensor) -> Tensor:
        return self.network(given)[0]


def with_statistics(network: nn.Module, examples: Tensor) -> nn.Module:
    """Batch norm that has seen some data keeps the activations of random weights in range."""
    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.reset_parameters()
            norm.momentum = 1.0
    network.train()(examples)
    return network


def statically_quantized(examples: Tensor) -> nn.Module:
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    stages = [nn.Conv2d(3, 48, 5, 2, 2), nn.ReLU()]
    for narrow, wide in pairwise((48, 96, 192, 384)):
        stages += [nn.MaxPool2d(2), stack_of(nn.Conv2d, narrow, wide, wide)]
    network = nn.Sequential(*stages).eval()
    prepared = quantize_fx.prepare_fx(network, get_default_qconfig_mapping(), (examples,))
    prepared(examples)
    return quantize_fx.convert_fx(prepared)
