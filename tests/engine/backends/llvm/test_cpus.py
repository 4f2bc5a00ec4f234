"""The generated code for each instruction set that this machine can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from jitserve.engine.backends.llvm.machine.jit import host

HERE = Path(__file__).parent
NAMES = "convolutions", "heads", "elementary", "integers", "loops", "masks", "padding", "reductions"
TESTS = [f"test_{name}.py" for name in NAMES]


def run_with(cpu, *arguments):
    environment = os.environ | {"JITSERVE_CPU": cpu}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("cpu", "feature"), [("x86-64", "sse2"), ("x86-64-v3", "avx2")])
def test_a_lesser_cpu(cpu, feature):
    if not host().has(feature):
        pytest.skip(f"this CPU has no {feature}")
    # If AVX2 is the best that this CPU has, the rest of the suite tests its kernels already.
    is_own = feature == "avx2" and not (host().has("avx512f") or host().has("avxvnni"))
    tests = ["test_integers.py"] if is_own else TESTS
    options = ["-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
    done = run_with(cpu, "-m", "pytest", *options, *(HERE / name for name in tests))
    assert done.returncode == 0, done.stdout[-3000:]


def test_an_unknown_cpu_is_named():
    done = run_with("z80", "-c", f"from {host.__module__} import host; host()")
    assert "JITSERVE_CPU is 'z80'" in done.stderr
