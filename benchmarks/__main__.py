"""Runs the main benchmarks, each in its own process so that none inherits threads or memory."""

import subprocess
import sys

BENCHMARKS = [
    ["engine", "--threads", "1"],
    ["engine", "--threads", "2"],
    ["kernels"],
    ["precision"],
    ["footprint"],
    ["serving"],
    ["runners"],
]

for name, *options in BENCHMARKS:
    print(f"\n## {' '.join([name, *options])}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)
