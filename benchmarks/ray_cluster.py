"""A small Ray cluster on this machine that reaches nothing outside it. The tests use it too."""

import ctypes
import fcntl
import json
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

OPT_IN = "JITSERVE_RAY_WITHOUT_NAMESPACE"

_CLONE_NEWNET = 0x40000000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_OBJECT_STORE_BYTES = 200 << 20
_NOTICE_DEATH_SOON = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@contextmanager
def private_network() -> Iterator[bool]:
    """Move this thread, and all that it starts, into a network that has only loopback.

    Gives whether that was permitted.
    """
    if sys.platform != "linux":
        yield False
        return
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            yield False
            return
        try:
            with socket.socket() as control:
                request = struct.pack("16sH22x", b"lo", _INTERFACE_UP)
                fcntl.ioctl(control, _SET_INTERFACE_FLAGS, request)
            yield True
        finally:
            if libc.setns(original.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot return to the original network")


def obstacle_to_ray(network_is_private: bool) -> str | None:
    if network_is_private or os.environ.get(OPT_IN) == "1":
        return None
    return (
        "Ray needs a network namespace, which is not permitted here: "
        f"run under `unshare --map-root-user`, or set {OPT_IN}=1"
    )


def descendants(pid: int) -> list[int]:
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # The thread has ended.
            children += map(int, listing.read_text().split())
    return children + [each for child in children for each in descendants(child)]


class Node:
    def __init__(self, process: subprocess.Popen) -> None:
        self._process = process

    @property
    def pids(self) -> list[int]:
        is_alive = self._process.poll() is None
        return [self._process.pid, *descendants(self._process.pid)] if is_alive else []

    def kill(self) -> None:
        """As a power cut would."""
        for pid in self.pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.wait()


class Cluster:
    """A head node at first. Every node has the same `cpus`, and none has a dashboard."""

    def __init__(self, cpus: int, environment: dict[str, str] | None = None) -> None:
        self._cpus = cpus
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.environment = token | (environment or {})  # A server needs it to join.

    def __enter__(self) -> "Cluster":
        with ExitStack() as self._opened:
            # Ray's sockets need a short path.
            temporary = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
            self._home = Path(self._opened.enter_context(temporary))
            # A head without this file asks the clouds' metadata addresses where it is.
            (self._home / "ray_bootstrap_config.yaml").write_text("{}")
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            self.address = f"127.0.0.1:{port}"
            self._start_node(
                "ray.scripts.scripts",
                *("start", "--head", "--block"),
                f"--num-cpus={self._cpus}",
                f"--object-store-memory={_OBJECT_STORE_BYTES}",
                *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
                f"--port={port}",
                "--include-dashboard=false",
                f"--temp-dir={self._home}",
                f"--system-config={json.dumps(_NOTICE_DEATH_SOON)}",
            )
            self._opened = self._opened.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()

    def add_node(self) -> Node:
        return self._start_node(
            "benchmarks.ray_node", self.address, self._cpus, _OBJECT_STORE_BYTES
        )

    def _start_node(self, module: str, *arguments: object) -> Node:
        quiet = {
            "HOME": str(self._home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "none",  # or the head reports that reporting is off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback, and no probe for an address
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_worker_niceness": "0",  # or any other work on the machine starves the workers
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=Path(__file__).parents[1],
            env=os.environ | quiet | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._opened.enter_context(process)
        node = Node(process)
        self._opened.callback(node.kill)
        output = ""
        for line in process.stdout:
            if "Ray runtime started" in line:
                return node
            output += line
        raise RuntimeError(f"Ray did not start:\n{output}")
