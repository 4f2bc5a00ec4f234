"""Times one call of each model on jitserve, on torch's best setting and on an ONNX export.

    python -m benchmarks.engine [--threads N] [MODEL...]

The contenders take turns, so that a change in the machine's speed reaches all alike.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from jitserve.engine import load, set_num_threads

from .models import MODELS, Model
from .peers import onnx_export, torch_variants

WARM_UP_TURNS, TIMED_TURNS = 3, 9
TURN_SECONDS = 0.2
SETTLE_SECONDS = 0.1  # thread pools spin for a while after their last task


@dataclass
class Result:
    model: str
    threads: int
    jitserve: float  # median seconds a call, like the next two
    torch: float
    onnx: float | None  # None if the model does not export
    torch_setting: str

    @property
    def lead(self) -> float:
        return self.torch / self.jitserve

    def row(self) -> str:
        onnx = "no export" if self.onnx is None else f"{self.onnx * 1e3:.3g}"
        return (
            f"| {self.model} | {self.threads} | {self.jitserve * 1e3:.3g} "
            f"| {self.torch * 1e3:.3g} ({self.torch_setting}) | {onnx} | {self.lead:.2f}x |"
        )


HEADER = (
    "| Model | Threads | jitserve, ms | torch, ms (best setting) | ONNX export, ms | Lead |\n"
    "|---|---|---|---|---|---|"
)


def take_turn(function: Callable, requests: Sequence[tuple]) -> float:
    time.sleep(SETTLE_SECONDS)
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < TURN_SECONDS:
        for request in requests:
            function(*request)
        calls += len(requests)
    return elapsed / calls


def as_arrays(request: tuple) -> tuple:
    return tuple(item.numpy() if isinstance(item, torch.Tensor) else item for item in request)


def require_same_answers(function: Callable, archive: Path, requests: list[tuple]) -> None:
    reference = torch.jit.load(archive)
    for request in requests * 3:
        expected = reference(*request).numpy()
        error = 1e-4 * min(np.abs(expected).max(), 10)
        np.testing.assert_allclose(function(*as_arrays(request)), expected, rtol=1e-4, atol=error)


def measure(name: str, model: Model, folder: Path) -> Result:
    torch.manual_seed(0)
    script, requests = model.script(), model.requests()
    script.save(archive := folder / f"{name}.pt")
    arrays = [as_arrays(request) for request in requests]
    ours = load(archive).get_method("forward")
    require_same_answers(ours, archive, requests)

    variants = torch_variants(archive)
    contenders = {label: (module, requests) for label, module in variants.items()}
    contenders["jitserve"] = ours, arrays
    if not model.is_stateful:  # ONNX has no place for module state
        exported = onnx_export(script, requests, folder / f"{name}.onnx")
        require_same_answers(exported, archive, requests)
        contenders["onnx"] = exported, arrays

    turns = [
        {label: take_turn(*contender) for label, contender in contenders.items()}
        for _ in range(WARM_UP_TURNS + TIMED_TURNS)
    ][WARM_UP_TURNS:]
    seconds = {label: statistics.median(turn[label] for turn in turns) for label in contenders}
    best = min(variants, key=seconds.__getitem__)
    threads = torch.get_num_threads()
    return Result(name, threads, seconds["jitserve"], seconds[best], seconds.get("onnx"), best)


def run(threads: int, names: Sequence[str] = ()) -> list[Result]:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.set_num_threads(threads)
    set_num_threads(threads)
    # Freeing a large block makes glibc reuse memory, or torch would pay for page faults.
    np.empty(31 << 20, np.uint8)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or MODELS:
            results.append(measure(name, MODELS[name], Path(folder)))
            print(results[-1].row(), flush=True)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("models", nargs="*", help=", ".join(MODELS))
    options = parser.parse_args()
    print(HEADER)
    run(options.threads, options.models)
