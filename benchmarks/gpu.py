"""Times one call on a GPU, from host memory to host memory, beside TorchScript's best setting.

    python -m benchmarks.gpu [--device cuda:N] [--batch N]... [MODEL...]

Both sides run under torch's default TF32 settings. Weights are random: nothing is downloaded.
"""

import argparse
import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers

from jitserve.engine import load

from . import networks
from .engine import TIMED_TURNS, WARM_UP_TURNS, as_arrays, seconds_per_call
from .models import Logits, MeanEmbedding, Request, half_llama, mobilenet, sentences
from .peers import torch_variants


def images(batch: int) -> Request:
    return (torch.randn(batch, 3, 224, 224),)


_MINILM = transformers.BertConfig(
    hidden_size=384, intermediate_size=1536, num_hidden_layers=6, num_attention_heads=12
)
_RESNET50 = transformers.ResNetConfig(num_labels=1000)
MODELS = {
    "resnet50": (lambda: Logits(transformers.ResNetForImageClassification(_RESNET50)), images),
    "minilm": (
        lambda: MeanEmbedding(transformers.BertModel(_MINILM)),
        lambda batch: sentences(batch, 32),
    ),
    "vit": (lambda: networks.FirstOutput("ViT"), images),
    "mobilenet": (mobilenet, images),
    "unet": (lambda: networks.Hourglass(2, 3, 32, 4), images),
    "labeller": (networks.SequenceLabeller, lambda batch: (torch.randint(8000, (40, batch)),)),
    "llama-float16": (half_llama, lambda batch: (torch.randint(4000, (batch, 32)),)),
}
HEADER = "| Model | Batch | jitserve, ms | torch, ms (best setting) | Lead |\n|---|---|---|---|---|"
CALLS_TO_SETTLE = 6  # both sides profile and compile, and jitserve then captures
TF32_ERROR = 1e-2  # its products keep ten bits, and the two sides order their sums differently


def save_trace(network: torch.nn.Module, request: Request, device: str, path: Path) -> Path:
    """A trace fixes the device of the tensors that the model creates."""
    example = tuple(tensor.to(device) for tensor in request)
    torch.jit.trace(network.to(device), example, check_trace=False).save(path)
    return path


def with_transfers(module: Callable, device: str) -> Callable:
    def call(*arrays: np.ndarray) -> np.ndarray:
        return module(*(torch.from_numpy(array).to(device) for array in arrays)).cpu().numpy()

    return call


def measure(name: str, batch: int, device: str, folder: Path) -> str:
    build, make_request = MODELS[name]
    network, request = build().eval(), make_request(batch)
    archive = save_trace(network, request, device, folder / f"{name}.pt")
    ours, variants = load(archive, device), torch_variants(archive)
    contenders = {label: with_transfers(module, device) for label, module in variants.items()}
    contenders["jitserve"] = ours.get_method("forward")

    arrays = as_arrays(request)
    for _ in range(CALLS_TO_SETTLE):
        answers = {label: function(*arrays) for label, function in contenders.items()}
    expected = answers["as loaded"]
    tolerance = TF32_ERROR * np.abs(expected).max()
    np.testing.assert_allclose(answers["jitserve"], expected, rtol=0, atol=tolerance)
    groups = ours.forward.get_executor().report().fusion_groups
    assert groups and all(group.runs and not group.declines for group in groups), groups

    turns = [
        {label: seconds_per_call(function, [arrays]) for label, function in contenders.items()}
        for _ in range(WARM_UP_TURNS + TIMED_TURNS)
    ][WARM_UP_TURNS:]
    ms = {label: 1e3 * statistics.median(turn[label] for turn in turns) for label in contenders}
    best = min(variants, key=ms.__getitem__)
    lead = ms[best] / ms["jitserve"]
    return f"| {name} | {batch} | {ms['jitserve']:.3g} | {ms[best]:.3g} ({best}) | {lead:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--batch", type=int, action="append")
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "this benchmark needs a GPU, and a build of torch with CUDA\n")
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name(options.device)}, torch {torch.__version__}\n\n{HEADER}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models or MODELS:
            for batch in options.batch or (1, 64):
                print(measure(name, batch, options.device, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
