"""Starts servers on loopback and puts them under load with wrk (`apt install wrk`)."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

Command = Callable[[int], list[str]]  # takes the port

_START_SECONDS = 120
_DIRECT = build_opener(ProxyHandler({}))


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    started: float

    def fetch(self, path: str, document: dict | None = None) -> bytes:
        body = None if document is None else json.dumps(document).encode()
        request = Request(self.url + path, body, {"content-type": "application/json"})
        with _DIRECT.open(request) as response:
            return response.read()

    def seconds_to_first_answer(self, path: str, document: dict | None = None) -> float:
        while self.process.poll() is None and time.perf_counter() < self.started + _START_SECONDS:
            with suppress(URLError):
                self.fetch(path, document)
                return time.perf_counter() - self.started
            time.sleep(0.005)
        raise RuntimeError(f"{self.process.args} did not answer")

    def restart(self, how: int) -> None:
        """End it with a signal, and start it again on the same port."""
        self.process.send_signal(how)
        self.process.wait()
        self.process, self.started = _launch(self.process.args), time.perf_counter()

    @property
    def resident_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024

    def wrk(
        self, path: str, document: dict, connections: int, seconds: int, lua: str = ""
    ) -> tuple[int, float]:
        """Post the document over and over. Gives the count of replies, and the time taken."""
        with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
            script.write('wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\n')
            script.write(f"wrk.body = [=[{json.dumps(document)}]=]\n{lua}")
            script.flush()
            options = [
                "-t1",
                f"-c{connections}",
                f"-d{seconds}s",
                "--timeout=60s",
                "-s",
                script.name,
            ]
            report = subprocess.check_output(["wrk", *options, self.url + path], text=True)
        if "Non-2xx" in report or "Socket errors" in report:
            raise RuntimeError(f"some requests failed:\n{report}")
        count = int(re.search(r"(\d+) requests in", report)[1])
        return count, count / float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])

    def requests_per_second(
        self, path: str, document: dict, connections: int, seconds: int
    ) -> float:
        count, elapsed = self.wrk(path, document, connections, seconds)
        return count / elapsed


def jitserve_command(data_dir: Path, *arguments: object) -> Command:
    serve = [sys.executable, "-m", "jitserve.api.cli", "serve", "--log-level=error"]
    return lambda port: [*serve, f"--port={port}", f"--data-dir={data_dir}", *map(str, arguments)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command: Command) -> Iterator[Server]:
    port, started = free_port(), time.perf_counter()
    server = Server(_launch(command(port)), f"http://127.0.0.1:{port}", started)
    try:
        yield server
    finally:
        server.process.terminate()
        server.process.wait()


def _launch(arguments: list[str]) -> subprocess.Popen:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An install has its bytecode.
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, env=environment)
