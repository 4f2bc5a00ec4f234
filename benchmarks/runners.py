"""Measures what each runner adds to a call, and how it scales. Needs wrk and Linux.

python -m benchmarks.runners
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .load import Server, jitserve_command, serving
from .ray_cluster import Cluster, obstacle_to_ray, private_network

SOURCE = """
def scale(x: Tensor):
    return x * 2.0

def spin(steps: int) -> int:
    value = 0
    for step in range(steps):
        value = (value * 31 + step) % 1000003
        if steps < 0:
            print(value)  # never, but it keeps the loop in Python, where it holds the GIL
    return value
"""
STEPS = 200_000
TINY = "/v1/modules/bench/methods/scale/run", {"stack": [[1.0] * 64]}
LOOP = "/v1/modules/bench/methods/spin/run", {"stack": [STEPS]}
ROUNDS = 3
SECONDS = 2


class Figures(NamedTuple):
    call_seconds: float
    front_limit: float  # requests a second
    loop_rates: list[float]  # calls a second, with one worker and with two


def best_rate(server: Server, call: tuple[str, dict], connections: int) -> float:
    return max(server.requests_per_second(*call, connections, SECONDS) for _ in range(ROUNDS))


def cpu_seconds(server: Server) -> float:
    """Of the front process alone."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = map(int, fields[11:13])
    return (user + system) / os.sysconf("SC_CLK_TCK")


def front_limit(server: Server) -> float:
    """Requests for each second of the front's CPU: its rate if it had a core to itself."""
    before = cpu_seconds(server)
    count, _ = server.wrk(*TINY, connections=32, seconds=ROUNDS * SECONDS)
    return count / (cpu_seconds(server) - before)


def require_right_answer(server: Server) -> None:
    expected = 0
    for step in range(STEPS):
        expected = (expected * 31 + step) % 1000003
    if (answer := json.loads(server.fetch(*LOOP))["stack"]) != [expected]:
        raise RuntimeError(f"the loop gave {answer}, and not {expected}")


@contextmanager
def bench_server(*flags: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "bench.py")
        module.write_text(SOURCE)
        with serving(jitserve_command(Path(folder, "data"), module, *flags)) as server:
            server.seconds_to_first_answer(*TINY)
            require_right_answer(server)
            yield server


def measure(*flags: str, has_workers: bool = True) -> Figures:
    with bench_server(*flags, "--workers=1") as server:
        figures = Figures(1 / best_rate(server, TINY, 1), front_limit(server), [])
        # One caller for each worker: more would only contend for its GIL.
        figures.loop_rates.append(best_rate(server, LOOP, 1))
    if has_workers:
        with bench_server(*flags, "--workers=2") as server:
            figures.loop_rates.append(best_rate(server, LOOP, 2))
    return figures


def measure_ray() -> Figures | None:
    with private_network() as is_private:
        obstacle = obstacle_to_ray(is_private) if find_spec("ray") else "Ray is not installed"
        if obstacle:
            print(f"{obstacle}\n", file=sys.stderr)
            return None
        with Cluster(cpus=2) as cluster:
            os.environ.update(cluster.environment)
            return measure("--runner=ray", f"--ray-address={cluster.address}")


def row(name: str, figures: Figures, local: Figures) -> str:
    one, *two = figures.loop_rates
    cells = [
        name,
        f"{figures.call_seconds * 1e6:,.0f}",
        f"{(figures.call_seconds - local.call_seconds) * 1e6:,.0f}",
        f"{one:,.1f}",
        *([f"{two[0]:,.1f}", f"{two[0] / one:.2f}"] if two else ["", ""]),
        f"{figures.front_limit:,.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    local = measure("--runner=local", has_workers=False)
    measured = {"local": local, "process": measure("--runner=process"), "ray": measure_ray()}
    print(
        "| Runner | Tiny call, µs | Added, µs | Loops/s, 1 worker | Loops/s, 2 workers | Scaling "
        "| Front's limit, requests/s |\n|---|---|---|---|---|---|---|"
    )
    for name, figures in measured.items():
        if figures:
            print(row(name, figures, local))


if __name__ == "__main__":
    main()
