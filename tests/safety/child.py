"""Runs a module of this package in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path


def report_of(module, *arguments):
    """The JSON on the last line of its output."""
    done = subprocess.run(
        [sys.executable, "-m", f"{__package__}.{module}", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
