"""The models that the engine is timed on, as TorchScript modules with typical requests."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution
from itertools import pairwise

import torch
from torch import Tensor, nn

from . import networks

Request = tuple[Tensor | int, ...]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass
class Model:
    script: Callable[[], torch.jit.ScriptModule]
    requests: Callable[[], list[Request]]  # called in rotation
    is_stateful: bool = False
    tolerance: float = 1e-4  # of the largest result; a rounding step moves one of fewer bits


class LayerNormRecurrence(nn.Module):
    """An LSTM written out step by step, with layer norm on its gates."""

    def __init__(self, features: int, units: int):
        super().__init__()
        self.units = units
        self.read = nn.Linear(features, 4 * units)
        self.recall = nn.Linear(units, 4 * units)
        self.normalise = nn.LayerNorm(4 * units)

    def forward(self, sequence: Tensor) -> Tensor:
        output = sequence.new_zeros(sequence.size(1), self.units)
        memory = torch.zeros_like(output)
        for step in range(len(sequence)):
            gates = self.normalise(self.read(sequence[step]) + self.recall(output))
            write, keep, candidate, show = gates.chunk(4, dim=1)
            memory = keep.sigmoid() * memory + write.sigmoid() * candidate.tanh()
            output = show.sigmoid() * memory.tanh()
        return output


class IntersectionOverUnion(nn.Module):
    """Of boxes given by corner and extent. Torch fuses `min` and `max`, but not `minimum`."""

    def forward(self, ax, ay, aw, ah, bx, by, bw, bh):
        across = (torch.min(ax + aw, bx + bw) - torch.max(ax, bx)).clamp(min=0.0)
        down = (torch.min(ay + ah, by + bh) - torch.max(ay, by)).clamp(min=0.0)
        intersection = across * down
        return intersection / (aw * ah + bw * bh - intersection).clamp(min=1e-5)


def pretrained(auto_class: str, name: str) -> nn.Module:
    import transformers

    return getattr(transformers, auto_class).from_pretrained(name)


class Wrapper(nn.Module):
    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network


class Logits(Wrapper):
    def forward(self, image: Tensor) -> Tensor:
        return self.network(pixel_values=image)[0]


class MeanEmbedding(Wrapper):
    def forward(self, tokens: Tensor, attended: Tensor) -> Tensor:
        hidden = self.network(input_ids=tokens, attention_mask=attended)[0]
        share = attended[..., None].to(hidden.dtype)
        return nn.functional.normalize((hidden * share).sum(1) / share.sum(1).clamp(min=1e-9))


def perceptron(*widths: int) -> torch.jit.ScriptModule:
    layers = [nn.Linear(widths[0], widths[1])]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [nn.ReLU(), nn.Linear(inputs, outputs)]
    return torch.jit.script(nn.Sequential(*layers).eval())


def images() -> list[Request]:
    return [(torch.randn(1, 3, 224, 224),) for _ in range(2)]


def sentences(count: int, length: int) -> Request:
    attended = (torch.arange(length) < length - 2).long().repeat(count, 1)
    return torch.randint(1000, 20_000, (count, length)), attended


def padded_sentences(count: int, longest: int) -> Request:
    lengths = torch.linspace(longest / count, longest, count)
    return sentences(count, longest)[0], (torch.arange(longest) < lengths[:, None]).long()


def classifier(name: str) -> torch.jit.ScriptModule:
    network = Logits(pretrained("AutoModelForImageClassification", name)).eval()
    return torch.jit.trace(network, images()[0], check_trace=False)


def minilm(int8: bool = False) -> torch.jit.ScriptModule:
    network = MeanEmbedding(pretrained("AutoModel", MINILM)).eval()
    if int8:
        network = torch.ao.quantization.quantize_dynamic(network, {nn.Linear})
    return torch.jit.trace(network, sentences(1, 32), check_trace=False)


def silero() -> torch.jit.ScriptModule:
    """The archive in Silero's own package, which `make bench` installs."""
    return torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))


def traced(
    build: Callable[[], nn.Module], requests: Callable[[], list[Request]], tolerance: float = 1e-4
) -> Model:
    def script() -> torch.jit.ScriptModule:
        return torch.jit.trace(build().eval(), requests()[0], check_trace=False)

    return Model(script, requests, tolerance=tolerance)


def scripted(build: Callable[[], nn.Module], requests: Callable[[], list[Request]]) -> Model:
    return Model(lambda: torch.jit.script(build().eval()), requests)


def noise(*shapes: tuple[int, ...]) -> Callable[[], list[Request]]:
    return lambda: [(torch.randn(shape),) for shape in shapes]


def graphs() -> list[Request]:
    sizes = [(300 + 11 * n, 6000 + 170 * n) for n in range(12)]
    return [(torch.randn(n, 96), *torch.randint(n, (2, e)), torch.randn(e, 8)) for n, e in sizes]


def mobilenet() -> nn.Module:
    return networks.with_statistics(
        networks.FirstOutput("MobileNetV2"), torch.randn(8, 3, 224, 224)
    )


def half_llama() -> nn.Module:
    sizes = {"hidden_size": 640, "intermediate_size": 1728, "vocab_size": 4000}
    depth = {"num_hidden_layers": 3, "num_attention_heads": 10}
    return networks.FirstOutput("Llama", **sizes, **depth, use_cache=False).half()


MODELS = {
    "mlp": Model(lambda: perceptron(64, 256, 256, 10), lambda: [(torch.randn(1, 64),)]),
    "lstm": scripted(lambda: LayerNormRecurrence(64, 128), noise((50, 1, 64))),
    "pointwise": scripted(
        IntersectionOverUnion, lambda: [torch.rand(8, 1000, 1000).unbind() for _ in range(2)]
    ),
    "subsequence": scripted(
        networks.CommonSubsequence, lambda: [torch.randint(20, (2, 150)).unbind()]
    ),
    "graph": scripted(networks.EdgeNetwork, graphs),
    "clicks": scripted(networks.ClickModel, lambda: [(torch.randint(30_000, (96, 12, 8)),)]),
    "labeller": scripted(networks.SequenceLabeller, lambda: [(torch.randint(8000, (40, 1)),)]),
    "silero": Model(silero, lambda: [(torch.randn(1, 512) / 10, 16000) for _ in range(2)], True),
    "minilm": Model(minilm, lambda: [sentences(1, 32)]),
    "minilm-ragged": Model(
        minilm, lambda: [sentences(n % 3 + 1, 8 + n * 5 % 41) for n in range(16)]
    ),
    "minilm-batch": Model(minilm, lambda: [sentences(8, 128)]),
    "minilm-padded": Model(minilm, lambda: [padded_sentences(8, 64)]),
    "minilm-int8": Model(lambda: minilm(int8=True), lambda: [sentences(1, 32)], tolerance=0.3),
    "llama-float16": traced(half_llama, lambda: [(torch.randint(4000, (1, 6)),)], 0.01),
    "synthesiser": traced(networks.synthesiser, noise(*((1, 80, n) for n in range(50, 98, 6)))),
    "unet": traced(lambda: networks.Hourglass(2, 3, 32, 4), noise((1, 3, 168, 216))),
    "unet-3d": traced(lambda: networks.Hourglass(3, 1, 16, 3), noise((1, 1, 28, 44, 36))),
    "mobilenet": traced(mobilenet, images, 1e-3),
    "cnn-int8": traced(lambda: networks.statically_quantized(images()[0][0]), images, 0.05),
    "resnet50": Model(lambda: classifier("microsoft/resnet-50"), images),
    "vit": Model(lambda: classifier("google/vit-base-patch16-224"), images),
}
