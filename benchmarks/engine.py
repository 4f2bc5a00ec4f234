"""Times each model on jitserve, torch's best setting, an ONNX export and OpenVINO.

    python -m benchmarks.engine [--threads N] [MODEL...]

The contenders take turns, so that a change in the machine's speed reaches all alike.
"""

import argparse
import contextlib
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
from .peers import CONVERSIONS, torch_variants

WARM_UP_TURNS, TIMED_TURNS = 2, 7
TURN_SECONDS = 0.1
SETTLE_SECONDS = 0.1  # thread pools spin for a while after their last task


def two_digits(figure: float) -> str:
    """A shared host's noise allows no more."""
    return f"{float(f'{figure:.2g}'):g}"


@dataclass
class Result:
    model: str
    threads: int
    seconds: dict[str, float]  # the median for a call, of each contender that gave torch's answers

    def lead_over(self, *peers: str) -> float:
        return min(self.seconds[p] for p in peers if p in self.seconds) / self.seconds["jitserve"]

    def row(self) -> str:
        times = [two_digits(self.seconds[c] * 1e3) if c in self.seconds else "" for c in CONTENDERS]
        leads = [f"{two_digits(self.lead_over(*peers))}x" for peers in (["torch"], CONTENDERS[1:])]
        return f"| {' | '.join([self.model, str(self.threads), *times, *leads])} |"


CONTENDERS = ["jitserve", "torch", *CONVERSIONS]
COLUMNS = ["Model", "Threads", *(f"{c}, ms" for c in CONTENDERS), "Over torch", "Over the fastest"]
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


def take_turn(function: Callable, requests: Sequence[tuple]) -> float:
    time.sleep(SETTLE_SECONDS * (torch.get_num_threads() > 1))
    return seconds_per_call(function, requests)


def seconds_per_call(function: Callable, requests: Sequence[tuple]) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < TURN_SECONDS:
        for request in requests:
            function(*request)
        calls += len(requests)
    return elapsed / calls


def as_arrays(request: tuple) -> tuple:
    return tuple(item.numpy() if isinstance(item, torch.Tensor) else item for item in request)


def require_same_answers(
    function: Callable, archive: Path, requests: list[tuple], tolerance: float
) -> None:
    reference = torch.jit.load(archive)
    for request in requests * 3:
        expected = reference(*request).numpy()
        error = tolerance * min(float(np.abs(expected).max()), 10)
        np.testing.assert_allclose(function(*as_arrays(request)), expected, tolerance, error)


def measure(name: str, model: Model, folder: Path) -> Result:
    torch.manual_seed(0)
    requests = model.requests()
    model.script().save(archive := folder / f"{name}.pt")
    arrays = [as_arrays(request) for request in requests]
    ours = load(archive).get_method("forward")
    require_same_answers(ours, archive, requests, model.tolerance)

    variants = torch_variants(archive)
    contenders = {label: (module, requests) for label, module in variants.items()}
    contenders["jitserve"] = ours, arrays
    for label, convert in CONVERSIONS.items() if not model.is_stateful else ():
        with contextlib.suppress(Exception):  # a peer that fails, or answers otherwise, is left out
            converted = convert(archive, requests)
            require_same_answers(converted, archive, requests, model.tolerance)
            contenders[label] = converted, arrays

    turns = [
        {label: take_turn(*contender) for label, contender in contenders.items()}
        for _ in range(WARM_UP_TURNS + TIMED_TURNS)
    ][WARM_UP_TURNS:]
    seconds = {label: statistics.median(turn[label] for turn in turns) for label in contenders}
    seconds["torch"] = min(map(seconds.pop, variants))
    return Result(name, torch.get_num_threads(), seconds)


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
