"""A disk that is really full, and an address that is really not loopback.

Each server gets a Linux namespace of its own, so that nothing outside it is touched.
"""

import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.api.server import Server, error_of, wait_until
from tests.programs import BASICS

ADDRESS = "192.0.2.1"


def in_namespace(kind, setup):
    """A prefix for a command, which then runs after `setup`. Skips where that is not allowed."""
    prefix = ["unshare", "--map-root-user", kind, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip(f"needs unshare {kind}")
    return prefix


def test_a_full_file_system_is_reported_and_damages_nothing(tmp_path):
    (data_dir := tmp_path / "data").mkdir()
    mount = f"mount -t tmpfs -o size=2m tmpfs {shlex.quote(str(data_dir))}"
    with Server(tmp_path, prefix=in_namespace("--mount", mount)) as server:
        disk = Path(f"/proc/{server.process.pid}/root{data_dir}")
        server.register("basics", BASICS)
        server.register("spare", BASICS + "\n\n")
        before = server.submit("basics", "add", 1, 2)
        running = server.submit("basics", "spin", 2**62)
        assert server.future(before)["stack"] == [3]

        with suppress(OSError):
            (disk / "filler").write_bytes(bytes(4 << 20))
        upload = server.http.put("/v1/modules/basics", content=BASICS + "\n")
        assert "No space" in error_of(upload, 507)["message"]
        submit = server.post("basics", "add", 1, 2, route="run-async")
        assert "full" in error_of(submit, 507)["message"]
        assert server.http.delete("/v1/modules/spare").is_success
        assert server.http.delete(f"/v1/futures/{running}").json()["state"] == "cancelled"
        assert server.run("basics", "add", 2, 2) == 4

        (disk / "filler").unlink()
        after = server.submit("basics", "add", 3, 4)
        wait_until(lambda: server.metric("jitserve_futures_unfinished") == 0)
        server.process.send_signal(signal.SIGSTOP)
        shutil.copytree(disk, tmp_path / "next" / "data")

    with Server(tmp_path / "next") as server:
        assert [server.future(each)["stack"] for each in (before, after)] == [[3], [7]]
        assert server.state(running) == "cancelled"
        assert server.metric("jitserve_futures_stored") == 3
        assert server.http.get("/v1/modules/basics").json()["versions"] == [1]


def curl_status(server, address, verb, key=None):
    enter = ["nsenter", f"-t{server.process.pid}", "--user", "--net", "--preserve-credentials"]
    curl = ["curl", "-s", "--noproxy", "*", "-o/dev/null", "-w%{http_code}", f"-X{verb}"]
    headers = [f"-HAuthorization: Bearer {key}"] if key else []
    url = f"http://{address}:{server.port}/v1/modules/example"
    return int(subprocess.check_output([*enter, *curl, *headers, url]))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("arguments", "addresses", "statuses"),
    [
        (["--host", "0.0.0.0"], [ADDRESS, "127.0.0.1"], [200, 403, 403, 403]),
        (["--host", ADDRESS, "--management-key", "k"], [ADDRESS], [200, 401, 401, 204]),
    ],
)
def test_off_loopback_management_needs_a_key(start_server, arguments, addresses, statuses):
    network = in_namespace("--net", f"ip link set lo up && ip address add {ADDRESS} dev lo")
    server = start_server("--example", *arguments, prefix=network)
    requests = [("GET",), ("PUT",), ("DELETE",), ("DELETE", "k")]
    for address in addresses:
        assert [curl_status(server, address, *request) for request in requests] == statuses
