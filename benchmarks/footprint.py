"""Measures what is not call time: start-up against graph size, memory, overhead, cancellation.

    python -m benchmarks.footprint

Each figure that depends on a process's history comes from a fresh process.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from jitserve.engine import ThreadPoolLauncher, compile_source

from .models import MODELS

WARM_RUNS = """
import re, sys, time
import numpy as np
runtime, archive, *shape = sys.argv[1:]
x = np.ones([int(size) for size in shape], np.float32)
if runtime == "torch":
    import torch
    torch.set_grad_enabled(False)
    load, x = torch.jit.load, torch.from_numpy(x)
else:
    from jitserve.engine import load
started = time.perf_counter()
model = load(archive)
model(x)
first = time.perf_counter() - started
for _ in range(2):
    model(x)
three = time.perf_counter() - started
for _ in range(3):
    model(x)
kilobytes = re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(first, three, int(kilobytes) / 1024)
"""

ENDLESS = """
def forward(started: Tensor):
    started.add_(1)
    n = 0
    while n >= 0:
        n = (n + 1) % 1000
    return n
"""


def start(runtime: str, archive: Path, shape: tuple[int, ...], cache: Path | None) -> list[float]:
    command = [sys.executable, "-W", "ignore", "-c", WARM_RUNS, runtime, archive, *map(str, shape)]
    variables = os.environ | {"JITSERVE_CACHE_DIR": str(cache or "")}
    return list(map(float, subprocess.check_output(command, env=variables).split()))


def show(label: str, starts: list[list[float]]) -> None:
    first, three, megabytes = np.median(starts, axis=0)
    print(f"{label}: first answer {first:.2f} s, three {three:.2f} s, RSS {megabytes:.0f} MB")


def compare_starts(archive: Path, shape: tuple[int, ...], rounds: int = 5) -> None:
    """The settings take turns, so that a busy moment of the host costs them alike."""
    starts = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            for label, runtime, cache in [
                ("on torch", "torch", None),
                ("without a cache", "jitserve", None),
                ("filling the cache", "jitserve", Path(folder)),
                ("from the cache", "jitserve", Path(folder)),
            ]:
                starts[label].append(start(runtime, archive, shape, cache))
    for label, figures in starts.items():
        show(f"ResNet-50 {label}", figures)


def layered(layers: int) -> torch.jit.ScriptModule:
    stack = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(16, 16), nn.Tanh())))
    return torch.jit.trace(stack.eval(), torch.ones(1, 16), check_trace=False)


def call_overhead() -> float:
    """Of a fused call that does next to no work: argument checks, the guard and dispatch."""
    method = compile_source("def forward(x: Tensor):\n    return (x * x + x).relu()").forward
    x = np.ones(8, np.float32)
    return min(timeit.repeat(lambda: method(x), number=10_000, repeat=9)) / 10_000


def slowest_cancel(trials: int = 20) -> float:
    method, delays = compile_source(ENDLESS).forward, []
    with ThreadPoolLauncher(1) as launcher:
        for _ in range(trials):
            started, stopped = np.zeros(1), threading.Event()
            future = method.run_async([started], launcher=launcher)
            future.when_stopped(stopped.set)
            while not started[0]:
                time.sleep(0.001)
            asked = time.perf_counter()
            future.cancel()
            stopped.wait()
            delays.append(time.perf_counter() - asked)
    return max(delays)


def main() -> None:
    warnings.simplefilter("ignore")
    print(f"overhead of a fused call: {call_overhead() * 1e6:.1f} us")
    print(f"slowest stop of an endless loop after a cancel: {slowest_cancel() * 1e3:.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt")
        for layers in (100, 1000):
            layered(layers).save(archive)
            show(f"{2 * layers} operators", [start("jitserve", archive, (1, 16), None)])
        MODELS["resnet50"].script().save(archive)
        compare_starts(archive, (1, 3, 224, 224))


if __name__ == "__main__":
    main()
