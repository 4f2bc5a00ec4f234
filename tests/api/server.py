"""A real `jitserve serve` process on a free loopback port."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from jitserve.api.client import AsyncClient
from tests.api.forked_command import ForkedCommand
from tests.programs import ENDLESS

COMMAND = [sys.executable, "-m", "jitserve.api.cli"]
PATIENCE_SECONDS = 120  # Nothing takes this long, even on a loaded machine.


class Server:
    """`http` is an httpx client for it. Restarting keeps its data directory and its port."""

    def __init__(self, directory, *arguments, env=None, prefix=(), cwd=None):
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.arguments = [str(argument) for argument in arguments]
        self.env, self.prefix, self.cwd = env or {}, prefix, cwd
        self.port = 0
        self.process = self.http = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        flags = ["--port", str(self.port), "--data-dir", str(self.data_dir), *self.arguments]
        self.process = self.launch(["serve", *flags])
        with ExitStack() as on_failure:
            on_failure.callback(self.process.send_signal, signal.SIGKILL)
            announced = re.search(r"https?://[\d.]+:(\d+)", self.process.stdout.readline())
            assert announced, f"the server did not start:\n{self.log}"
            on_failure.pop_all()
        self.url, self.port = announced[0], int(announced[1])
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS, verify=False)
        return self

    def launch(self, arguments):
        with (self.directory / "log").open("ab") as log:
            return subprocess.Popen(
                [*self.prefix, *COMMAND, *arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.env,
                cwd=self.cwd,
                text=True,
            )

    def stop(self, how=signal.SIGTERM):
        """Signal the server and return its exit code."""
        self.process.send_signal(how)
        code = self.process.wait(PATIENCE_SECONDS)
        self.process.stdout.close()
        self.http.close()
        return code

    def kill(self):
        self.stop(signal.SIGKILL)

    def crash_and_restart(self):
        self.kill()
        self.start()

    @property
    def grpc_address(self):
        """Start it with `--grpc-port=0`."""
        return [entry["address"] for entry in self.log_entries if "address" in entry][-1]

    def client(self, **options):
        return AsyncClient(self.url, **options)

    @property
    def log(self):
        return (self.directory / "log").read_text()

    @property
    def log_entries(self):
        return [json.loads(line) for line in self.log.splitlines() if line.startswith("{")]

    def reload(self, *events):
        """Send SIGHUP, and return the next log entry that is one of these, or a refusal."""

        def outcomes():
            wanted = (*events, "reload refused", "reload failed")
            return [entry for entry in self.log_entries if entry["event"] in wanted]

        before = len(outcomes())
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(outcomes()) > before)
        return outcomes()[before]

    def register(self, name, module, **options):
        """Register source text or archive bytes, and return the description."""
        body = {"content": module} if isinstance(module, bytes) else {"json": {"source": module}}
        response = self.http.put(f"/v1/modules/{name}", params=options, **body)
        assert response.is_success, response.text
        return response.json()

    def post(self, name, method, *stack, route="run", headers=None, **fields):
        url = f"/v1/modules/{name}/methods/{method}/{route}"
        return self.http.post(url, json={"stack": stack, **fields}, headers=headers)

    def run(self, name, method, *stack, **fields):
        """The result, as JSON."""
        response = self.post(name, method, *stack, **fields)
        assert response.status_code == 200, response.text
        return response.json()["stack"][0]

    def submit(self, name, method, *stack, **fields):
        """The id of the future."""
        response = self.post(name, method, *stack, route="run-async", **fields)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def future(self, future_id, wait=PATIENCE_SECONDS / 2):
        return self.http.get(f"/v1/futures/{future_id}", params={"wait": wait}).json()

    def state(self, future_id):
        return self.future(future_id, wait=0)["state"]

    def arguments_of(self, future_id):
        """A future's, as texts by name."""
        told = self.http.get(f"/v1/futures/{future_id}/arguments").json()["arguments"]
        return None if told is None else {each["name"]: each["text"] for each in told}

    @contextmanager
    def busy(self, basics):
        """With `--concurrency=1`, calls wait in their queues until this ends."""
        blocker = self.submit(basics, "spin", ENDLESS)
        wait_until(lambda: self.state(blocker) == "running")
        try:
            yield
        finally:
            self.http.delete(f"/v1/futures/{blocker}")

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        lines = self.http.get("/metrics").text.splitlines()
        named = "\n".join(line for line in lines if line.startswith(name))  # Parsing is slow.
        families = text_string_to_metric_families(named)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


class ForkedServer(Server):
    """It starts far sooner, since it skips the interpreter's own start, and its end too."""

    def launch(self, arguments):
        if self.prefix:
            return super().launch(arguments)
        return ForkedCommand(arguments, self.directory / "log", os.environ | self.env, self.cwd)


def run_command(*arguments, prefix=(), env=None):
    """Runs `jitserve` to its end."""
    command = [*prefix, *COMMAND, *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=PATIENCE_SECONDS
    )


def wait_until(condition):
    """It asks less often as time passes, since asking takes the CPU from what it waits for."""
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        assert waited < PATIENCE_SECONDS, "the condition never held"
        time.sleep(min(0.02 + waited / 10, 0.2))


async def eventually(condition):
    """`wait_until`, leaving the event loop free."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


def error_of(response, status):
    assert response.status_code == status, response.text
    return response.json()["error"]
