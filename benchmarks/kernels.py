"""Times each family of kernels alone, as a share of one core's measured multiply-add rate.

    python -m benchmarks.kernels

The work counted is that of the plain float32 algorithm. So the shares of those that skip some
of it, or do it in fewer bits, can pass 100%.
"""

import ctypes
import io
import timeit
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from jitserve.engine import load, set_num_threads
from jitserve.engine.backends.llvm.machine.elementary import multiply_add
from jitserve.engine.backends.llvm.machine.functions import Function, Module
from jitserve.engine.backends.llvm.machine.jit import host, install_routine
from jitserve.engine.backends.llvm.machine.values import F32, POINTER, VOID

CHAINS, STEPS = 12, 200_000  # enough independent sums to hide their latency


class SelfAttention(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(x, x, x)


def between(layer: nn.Module, activation: type[nn.Module] = nn.LeakyReLU) -> nn.Module:
    """Several in a row, so that changing the layout at both ends counts for little."""
    return nn.Sequential(*[layer, activation()] * 6)


FAMILIES: dict[str, tuple[nn.Module, tuple[int, ...], str | None]] = {
    "product, 1024 rows": (nn.Linear(768, 768), (1024, 768), None),
    "product, 32 rows": (nn.Linear(768, 768), (32, 768), None),
    "product, bfloat16": (nn.Linear(768, 768), (1024, 768), "bfloat16"),
    "product, int8": (nn.Linear(768, 768), (1024, 768), "int8"),
    "product, float16": (nn.Linear(768, 768).half(), (1024, 768), None),
    "product, float64": (nn.Linear(768, 768).double(), (1024, 768), None),
    "1 by 1 convolution": (between(nn.Conv2d(256, 256, 1)), (1, 256, 28, 28), None),
    "1 by 1 after relu": (between(nn.Conv2d(256, 256, 1), nn.ReLU), (1, 256, 28, 28), None),
    "3 by 3, by Winograd": (between(nn.Conv2d(128, 128, 3, padding=1)), (1, 128, 56, 56), None),
    "3 by 3, int8": (between(nn.Conv2d(128, 128, 3, padding=1)), (1, 128, 56, 56), "int8"),
    "3 by 3 by 3": (between(nn.Conv3d(32, 32, 3, padding=1)), (1, 32, 16, 24, 24), None),
    "5 by 5": (between(nn.Conv2d(64, 64, 5, padding=2)), (1, 64, 56, 56), None),
    "1-d, 7 taps": (between(nn.Conv1d(64, 64, 7, padding=3)), (1, 64, 2000), None),
    "3 by 3 in 8 groups": (between(nn.Conv2d(128, 128, 3, 1, 1, groups=8)), (1, 128, 28, 28), None),
    "transposed, 4 by 4": (nn.ConvTranspose2d(128, 128, 4, 2, 1), (1, 128, 28, 28), None),
    "depthwise": (between(nn.Conv2d(192, 192, 3, padding=1, groups=192)), (1, 192, 28, 28), None),
    "attention": (SelfAttention(), (8, 512, 64), None),
    "recurrent, 8 sequences": (nn.GRU(256, 256), (64, 8, 256), None),
}


def best_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=40))


def peak_rate() -> float:
    vector = F32.times(host().vector_bytes // 4)

    def write(module: Module) -> Function:
        code = Function(VOID, POINTER)
        places = [code.parameters[0].advance(vector, n) for n in range(CHAINS + 1)]
        factor, *sums = (place.load(vector) for place in places)
        sums = code.fold_once_or_more(
            code.integer(STEPS), sums, lambda _, xs: [multiply_add(factor, factor, x) for x in xs]
        )
        for place, total in zip(places[1:], sums, strict=True):
            place.store(total)
        code.finish()
        return code

    routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(install_routine(write))
    memory = (ctypes.c_float * (vector.lanes * (CHAINS + 1)))()
    return CHAINS * STEPS * vector.lanes / best_seconds(lambda: routine(memory))


def rate_of(layer: nn.Module, shape: tuple[int, ...], precision: str | None) -> float:
    dtype = next(layer.parameters(), torch.ones(())).dtype
    x, archive = torch.randn(shape, dtype=dtype), io.BytesIO()
    with FlopCounterMode(display=False) as counter:
        layer(x)
    torch.jit.save(torch.jit.trace(layer, x), archive)
    module, array = load(archive.getvalue(), precision=precision), x.numpy()
    return counter.get_total_flops() / 2 / best_seconds(lambda: module(array))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    set_num_threads(1)
    # The peak is sought all along, since a shared host may be slow at any one moment.
    rates = {name: (rate_of(*family), peak_rate()) for name, family in FAMILIES.items()}
    peak = max(peak for _, peak in rates.values())
    print(f"Peak: {peak / 1e9:.0f} billion multiply-adds a second\n")
    print("| Kernel | Share of the peak |\n|---|---|")
    for name, (rate, _) in rates.items():
        print(f"| {name} | {rate / peak:.0%} |")
