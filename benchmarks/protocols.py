"""Measures Triton's protocol over HTTP and gRPC on loopback, with Triton's own perf_analyzer.

pip install perf-analyzer   # It needs glibc 2.38.
python -m benchmarks.protocols [--perf-analyzer PATH]
"""

import argparse
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

from .load import free_port, jitserve_command, serving
from .models import MODELS

CONFIG = """
max_batch_size: 8
input { name: "x__0" data_type: TYPE_FP32 dims: 64 }
output { name: "y__0" data_type: TYPE_FP32 dims: -1 }
"""
CONCURRENCIES = (1, 32)


def requests_per_second(program: str, flags: list[str], concurrency: int) -> float:
    """Any rate counts as stable, so that it ends after three windows of a second."""
    options = ["-m", "mlp", f"--concurrency-range={concurrency}", "-p", "1000", "-s", "999"]
    report = subprocess.check_output([program, *options, *flags], text=True)
    return float(re.search(r"throughput: ([\d.]+) infer/sec", report)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--perf-analyzer", default="perf_analyzer")
    program, port = parser.parse_args().perf_analyzer, free_port()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "mlp")).joinpath("1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(CONFIG)
        MODELS["mlp"].script().save(model / "1/model.pt")
        command = jitserve_command(Path(folder, "data"), model, f"--grpc-port={port}")
        with serving(command) as server:
            server.seconds_to_first_answer("/readyz")
            grpc = ["-i", "grpc", "-u", f"127.0.0.1:{port}"]
            protocols = {
                "HTTP": ["-u", server.url.removeprefix("http://")],
                "gRPC": grpc,
                "gRPC stream": [*grpc, "--streaming", "--async"],
            }
            print("| Requests/s | 1 at a time | 32 at a time |\n|---|---|---|")
            for name, flags in protocols.items():
                rates = (requests_per_second(program, flags, each) for each in CONCURRENCIES)
                print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |")


if __name__ == "__main__":
    main()
