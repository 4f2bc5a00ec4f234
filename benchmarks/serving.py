"""Measures the server beside plain FastAPI and torch, on loopback. Needs wrk.

python -m benchmarks.serving
"""

import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from jitserve.api.client import AsyncClient

from .load import Command, Server, jitserve_command, serving
from .models import MODELS

METHOD = "/v1/modules/mlp/methods/forward"
RUN = f"{METHOD}/run"
CALL = {"stack": [np.random.default_rng(0).standard_normal((1, 64), np.float32).tolist()]}
ROUNDS = 3
SECONDS = 3

Pair = dict[str, float]  # by server


def start_seconds(commands: dict[str, Command]) -> Pair:
    """From starting the process to the first answer. The best of a few, taken in turns."""
    best = dict.fromkeys(commands, float("inf"))
    for _ in range(ROUNDS):
        for name, command in commands.items():
            with serving(command) as server:
                best[name] = min(best[name], server.seconds_to_first_answer(RUN, CALL))
    return best


def throughput(servers: dict[str, Server], connections: int) -> Pair:
    best = dict.fromkeys(servers, 0.0)
    for _ in range(ROUNDS):
        for name, server in servers.items():
            best[name] = max(
                best[name], server.requests_per_second(RUN, CALL, connections, SECONDS)
            )
    return best


def require_same_answers(ours: Server, peer: Server) -> None:
    (result,), (expected,) = (json.loads(each.fetch(RUN, CALL))["stack"] for each in (ours, peer))
    np.testing.assert_allclose(result["data"], expected, rtol=1e-4, atol=1e-5)


def metric(server: Server, name: str) -> float:
    samples = re.findall(rf"^{name}(?:\{{.*\}})? (\S+)$", server.fetch("/metrics").decode(), re.M)
    return sum(map(float, samples))


def durable_futures_per_second(server: Server) -> float:
    """Submitted and completed: the clock runs until the last result is on disk."""
    started = time.perf_counter()
    count, _ = server.wrk(f"{METHOD}/run-async", CALL, connections=32, seconds=SECONDS)
    while metric(server, "jitserve_futures_unfinished"):
        time.sleep(0.01)
    return count / (time.perf_counter() - started)


async def transport_share(server: Server, archive: Path, calls: int = 40) -> tuple[float, float]:
    """A ResNet-50 call's seconds inside the service, and what the client and HTTP add to them."""
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    async with AsyncClient(server.url) as client:
        await client.register("resnet50", archive)
        forward, inside, added = client.method("resnet50"), [], []
        while not (await forward.debug_state())["is_optimized"]:
            await forward(image)
        for _ in range(calls):
            before, started = metric(server, "jitserve_request_seconds_sum"), time.perf_counter()
            await forward(image)
            total = time.perf_counter() - started
            inside.append(metric(server, "jitserve_request_seconds_sum") - before)
            added.append(total - inside[-1])
    return statistics.median(inside), statistics.median(added)


def measure(folder: Path) -> dict:
    mlp, resnet = folder / "mlp.pt", folder / "resnet50.pt"
    MODELS["mlp"].script().save(mlp)
    MODELS["resnet50"].script().save(resnet)
    commands = {
        "jitserve": jitserve_command(folder / "data", mlp),
        "peer": lambda port: [sys.executable, "-m", "benchmarks.torch_server", str(mlp), str(port)],
    }
    figures: dict = {"start to first answer, s": start_seconds(commands)}
    with serving(commands["jitserve"]) as ours, serving(commands["peer"]) as peer:
        servers = {"jitserve": ours, "peer": peer}
        for server in servers.values():
            server.seconds_to_first_answer(RUN, CALL)
        figures["requests/s, 1 connection"] = throughput(servers, 1)
        figures["requests/s, 32 connections"] = throughput(servers, 32)
        require_same_answers(ours, peer)
        figures["RSS, MB"] = {name: server.resident_megabytes for name, server in servers.items()}
        figures["durable futures/s"] = durable_futures_per_second(ours)
        inside, added = asyncio.run(transport_share(ours, resnet))
    figures["ResNet-50 in the service, ms"] = inside * 1e3
    figures["ResNet-50 transport, ms"] = added * 1e3
    figures["ResNet-50 transport, %"] = added / inside * 100
    return figures


def main() -> dict:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(Path(folder))
    print("| | jitserve | FastAPI + torch | ratio |\n|---|---|---|---|")
    for name, figure in figures.items():
        if isinstance(figure, dict):
            ours, peer = figure["jitserve"], figure["peer"]
            print(f"| {name} | {ours:,.2f} | {peer:,.2f} | {ours / peer:.2f} |")
        else:
            print(f"| {name} | {figure:,.2f} | | |")
    return figures


if __name__ == "__main__":
    main()
