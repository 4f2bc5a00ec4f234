"""What a server does when its disk, its files or its database let it down."""

import resource
import shutil
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
import pytest
import torch

from tests.api.server import error_of, run_command, wait_until
from tests.oracle import archive_of
from tests.programs import BASICS, ENDLESS, adding, mlp

ROW = [[1.0, 2.0, 3.0, 4.0]]


def with_a_flipped_weight(archive):
    weights = mlp()._modules["0"].weight.detach().numpy().tobytes()
    damaged = bytearray(archive)
    damaged[archive.index(weights) + 3] ^= 0x40
    return bytes(damaged)


def test_a_lost_database_costs_no_file_and_a_backup_brings_all_back(start_server, tmp_path):
    server, stop = start_server(), threading.Event()
    server.register("m", adding(1))
    future = server.future(server.submit("m", "forward", 1))

    def churn():
        for amount in range(10**6):
            server.register("churn", adding(100 + amount))
            server.http.delete("/v1/modules/churn")
            if stop.is_set():
                return

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        backup = run_command("backup", tmp_path / "backup", "--data-dir", server.data_dir)
        stop.set()
        churning.result()
    assert backup.returncode == 0, backup.stderr
    assert "not empty" in run_command("backup", tmp_path, "--data-dir", server.data_dir).stderr
    later = server.register("later", adding(2))["digest"]
    server.stop()

    database, files = server.data_dir / "jitserve.db", sorted(server.data_dir.glob("files/*"))
    for lose in (database.unlink, database.touch):
        lose()
        refused = run_command("serve", "--port", 0, "--data-dir", server.data_dir)
        assert refused.returncode == 1 and "Restore the database" in refused.stderr
        assert sorted(server.data_dir.glob("files/*")) == files

    shutil.copytree(tmp_path / "backup", server.data_dir, dirs_exist_ok=True)
    server.start()
    assert (server.run("m", "forward", 1), server.future(future["id"])) == (2, future)
    assert (server.data_dir / "unclaimed" / later).exists()
    assert "file unknown to the database" in server.log


def test_a_damaged_file_is_never_served(start_server, tmp_path):
    (tmp_path / "path.pt").write_bytes(archive_of(mlp(6)))
    server, archive = start_server(tmp_path / "path.pt"), archive_of(mlp())
    digest = server.register("m", archive)["digest"]
    answers = [server.run(name, "forward", ROW) for name in ("m", "path")]
    server.kill()
    for file in server.data_dir.glob("files/*"):
        file.write_bytes(with_a_flipped_weight(archive))
    server.start()
    refusal = error_of(server.post("m", "forward", ROW), 500)
    assert refusal["code"] == "damaged_file" and digest in refusal["message"]
    assert server.run("path", "forward", ROW) == answers[1], "its PATH mends it"
    server.register("m", archive)
    assert server.run("m", "forward", ROW, version=1) == answers[0]


def test_wrong_checksums_get_a_warning_and_absent_ones_none(server):
    (warning,) = server.register("flipped", with_a_flipped_weight(archive_of(mlp())))["warnings"]
    assert "checksum is wrong" in warning and warning in server.log
    torch.serialization.set_crc32_options(False)
    try:
        unsummed = bytearray(archive_of(mlp()))
    finally:
        torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(BytesIO(unsummed)) as archive:
        for entry in archive.infolist():
            if entry.CRC:
                unsummed = unsummed.replace(entry.CRC.to_bytes(4, "little"), bytes(4))
    assert server.register("unsummed", bytes(unsummed))["warnings"] == []


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_a_start_on_a_full_disk_fails_no_future_and_lets_modules_be_deleted(start_server):
    server = start_server("--concurrency", 1)
    for name in ("m", "spare"):
        server.register(name, adding(len(name)))
    blocker, waiting = server.submit("m", "spin", ENDLESS), server.submit("m", "forward", 1)
    server.kill()

    def files_up_to(size):
        return ["prlimit", f"--fsize={size}:unlimited"]

    flags = ["serve", "--port", 0, "--data-dir", server.data_dir]
    refused = run_command(*flags, prefix=files_up_to(0))
    assert refused.returncode == 1 and "disk may be full" in refused.stderr

    # The log cannot grow by a page, and the reserve cannot be written again.
    server.prefix = files_up_to((server.data_dir / "jitserve.db-wal").stat().st_size)
    server.start()
    assert server.http.delete("/v1/modules/spare").status_code == 204
    assert error_of(server.post("m", "forward", 1, route="run-async"), 507)
    assert server.http.delete(f"/v1/futures/{blocker}").json()["state"] == "cancelled"
    assert server.future(waiting)["stack"] == [2]

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: server.metric("jitserve_futures_unfinished") == 0)
    server.crash_and_restart()
    assert server.future(waiting)["stack"] == [2]
    assert [each["name"] for each in server.http.get("/v1/modules").json()["modules"]] == ["m"]


_WATCH_SQLITE = """
import sqlite3, sys, threading

def connect(*args, original=sqlite3.connect, **kwargs):
    def trace(statement):
        if threading.current_thread() is threading.main_thread() and "futures" in statement:
            print("on the loop:", statement[:40], file=sys.stderr, flush=True)
    connection = original(*args, **kwargs)
    connection.set_trace_callback(trace)
    return connection

sqlite3.connect = connect
from jitserve.api.cli import main
sys.argv[1:] = sys.argv[sys.argv.index("serve"):]
main()
"""


async def test_no_future_is_read_on_the_event_loop(start_server):
    server, tensor = start_server("--concurrency", 1), np.arange(1 << 21, dtype=np.float32)
    server.register("m", BASICS)
    blocker = server.submit("m", "spin", ENDLESS)
    async with server.client() as client:
        future = await client.method("m", "identity").run_async([tensor])
        server.prefix = [sys.executable, "-c", _WATCH_SQLITE]
        server.crash_and_restart()
        server.http.delete(f"/v1/futures/{blocker}")
        for _ in range(2):  # from memory, and then from the disk
            np.testing.assert_array_equal(await future, tensor)
    assert len(server.http.get("/v1/futures").json()["futures"]) == 2
    assert "on the loop" not in server.log


_MADE_UP_CGROUP = """
import sys
from pathlib import Path
from jitserve.engine import cgroups

folder = Path(sys.argv[1])
cgroups.MEMBERSHIP = folder / "membership"
folders = cgroups._folders
cgroups._folders = lambda root, controller: folders(folder, controller)
from jitserve.api.cli import main
sys.argv[1:] = sys.argv[sys.argv.index("serve"):]
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_worker_is_replaced_before_its_cgroup_would_be_killed(start_server, tmp_path):
    (tmp_path / "slice" / "unit").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/slice/unit\n")
    (tmp_path / "slice" / "memory.max").write_text(f"{400 << 20}\n")
    prefix = [sys.executable, "-c", _MADE_UP_CGROUP, tmp_path]
    server = start_server("--runner", "process", "--workers", 1, prefix=prefix)
    hog = "def hog():\n    x = torch.rand(90000000)\n    while bool(x[0] < 2):\n        x[1] = 0\n"
    server.register("m", BASICS + hog)
    server.post("m", "hog", timeout=30)
    assert f"max_worker_bytes={300 << 20}" in server.log
    assert server.run("m", "add", 1, 2) == 3
