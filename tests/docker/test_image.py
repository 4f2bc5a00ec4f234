"""These install every dependency, so they run on request:

    REHEARSAL_PYTHON=/usr/bin/python3 pytest tests/docker -s

Any user must be able to run that interpreter.
"""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.api.server import PATIENCE_SECONDS, wait_until
from tests.docker.rehearsal import Image
from tests.oracle import archive_of
from tests.programs import mlp

PYTHON = os.environ.get("REHEARSAL_PYTHON")
LARGEST_INSTALL_BYTES = 380e6
KEY = "rehearsal"

pytestmark = pytest.mark.skipif(not PYTHON, reason="set REHEARSAL_PYTHON to follow the Dockerfile")


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as scratch:  # pytest's own folders are closed to other users
        yield Image(Path(scratch), PYTHON).build()


@pytest.fixture
def packages(image):
    return next(image.root.glob("opt/jitserve/lib/*/site-packages"))


@contextmanager
def container(image):
    """Gives a client and the health check, once that passes. It must end cleanly on SIGTERM."""
    command = image.commands["ENTRYPOINT"] + image.commands["CMD"]
    variables = {"JITSERVE_PORT": "0", "JITSERVE_API_KEY": KEY}
    with image.start(command, variables, stdout=subprocess.PIPE) as server:
        try:
            url, port = re.search(r"http://[\d.]+:(\d+)", server.stdout.readline()).group(0, 1)

            def check_health():
                check, quiet = image.commands["HEALTHCHECK"], subprocess.DEVNULL
                return image.start(check, {"JITSERVE_PORT": port}, stderr=quiet).wait()

            wait_until(lambda: check_health() == 0)
            assert Path(f"/proc/{server.pid}").stat().st_uid != 0
            with httpx.Client(
                base_url=url, headers={"x-api-key": KEY}, timeout=PATIENCE_SECONDS
            ) as http:
                yield http, check_health
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_install_is_small_and_has_no_torch(image, packages):
    size = sum(path.lstat().st_blocks * 512 for path in (image.root / "opt").rglob("*"))
    print(f"\nThe install takes {size / 1e6:.0f} MB on disk.")
    assert size < LARGEST_INSTALL_BYTES
    assert not (packages / "torch").exists()


def test_the_libraries_that_load_on_first_use_are_whole(image):
    imports = "import llvmlite.binding, PIL.Image"
    image.run(["python", "-c", imports])


def test_every_source_and_data_file_is_installed(image, packages):
    def files(root):
        paths = (path for name in ("engine", "service", "api") for path in (root / name).rglob("*"))
        return {p.relative_to(root) for p in paths if p.is_file() and p.suffix != ".pyc"}

    assert files(packages / "jitserve") == files(image.stages["build"] / "src")


def test_the_server_answers_and_keeps_its_models_across_a_restart(image):
    with container(image) as (http, check_health):
        assert http.put("/v1/modules/mlp", content=archive_of(mlp())).status_code == 201
        assert http.get("/").is_success
        assert http.get("/console/main.js").is_success
    assert check_health() == 1

    with container(image) as (http, _):
        method = "/v1/modules/mlp/methods/forward"

        def runs_compiled():
            reply = http.post(f"{method}/run", json={"stack": [[[1, 2, 3, 4]]]}).json()
            assert reply["stack"][0]["shape"] == [1, 2]
            return http.get(f"{method}/debug-state").json()["guard_hits"] > 0

        wait_until(runs_compiled)
