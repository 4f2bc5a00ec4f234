"""Every released format of the data directory opens whole. Never rewrite one to make this pass."""

import hashlib
import io
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from jitserve.service.store.migrations import FORMAT_VERSION
from tests.api.server import Server, run_command
from tests.compatibility.write_data_directory import DIRECTORIES, ECHOED

WHITE_PIXEL = [[[[1.0]], [[1.0]], [[1.0]]]]


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def original(request) -> Path:
    return DIRECTORIES / f"format-{request.param}"


@pytest.fixture(scope="module", params=["in place", "shared"])
def server(request, original, tmp_path_factory):
    """Its futures never expire, however old the directory has become."""
    folder, store = tmp_path_factory.mktemp("compatibility"), []
    copy = shutil.copytree(original, folder / ("data" if request.param == "in place" else "old"))
    if request.param == "shared":
        database = request.getfixturevalue("postgres").new_database()
        store = ["--database-url", database, "--files-url", (folder / "shared").as_uri()]
        for counts in ("5, futures copied: 7", "0, futures copied: 0"):
            assert counts in run_command("share", "--data-dir", copy, *store).stdout
        assert (copy / "jitserve.db").read_bytes() == (original / "jitserve.db").read_bytes()
    with Server(folder, "--future-ttl-seconds", 1e12, *store) as running:
        yield running


@pytest.fixture(scope="module")
def ids(original):
    return json.loads(original.with_suffix(".json").read_text())


def test_every_version_is_there_with_its_options_and_its_file(server, original):
    modules = {each["name"]: each for each in server.http.get("/v1/modules").json()["modules"]}
    assert {name: (each["kind"], each["versions"]) for name, each in modules.items()} == {
        "graph": ("ir", [1]),
        "mar": ("archive", [1]),
        "text": ("source", [1, 2]),
        "tint": ("archive", [1]),
        "triton": ("archive", [3]),
    }
    assert modules["text"]["options"].items() >= {"batch": ["scale"], "max_batch_size": 4}.items()
    files = [*server.data_dir.glob("files/*"), *server.directory.glob("shared/*")]
    kept = {hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    assert kept >= {file.name for file in original.glob("files/*")}


def test_sharing_again_brings_back_nothing_that_has_gone(postgres, tmp_path):
    copy, database = (
        shutil.copytree(DIRECTORIES / "format-2", tmp_path / "old"),
        postgres.new_database(),
    )
    store = ["--database-url", database, "--files-url", (tmp_path / "shared").as_uri()]
    assert run_command("share", "--data-dir", copy, *store).returncode == 0
    postgres.query(database, "DELETE FROM modules; DELETE FROM futures WHERE finished IS NULL")
    assert "0, futures copied: 0" in run_command("share", "--data-dir", copy, *store).stdout


def test_every_module_answers(server):
    assert server.run("text", "forward", 0) == 1, "it was rolled back to version 1"
    assert server.run("text", "forward", 0, version=2) == 2
    assert server.run("graph", "forward", [1.5])["data"] == [-1.5]
    assert server.run("tint", "forward", WHITE_PIXEL)["data"] == [[1, 2, 3]]
    assert server.run("tint", "bump") == 41


def test_a_triton_model_keeps_its_configuration_and_labels(server):
    image = {"name": "IMAGE__0", "datatype": "FP32", "shape": [1, 3, 1, 1], "data": WHITE_PIXEL}
    best = {"name": "SCORES__0", "parameters": {"classification": 1}}
    reply = server.http.post("/v2/models/triton/infer", json={"inputs": [image], "outputs": [best]})
    assert reply.json()["outputs"][0]["data"][0].endswith(":2:blue")


def test_a_torchserve_model_keeps_its_handler_version_and_labels(server):
    Image.new("RGB", (8, 8), "lime").save(picture := io.BytesIO(), "PNG")
    scores = server.http.post("/predictions/mar/2.5", content=picture.getvalue()).json()
    assert max(scores, key=scores.get) == "green"


def test_finished_futures_keep_their_outcomes(server, ids):
    assert server.future(ids["done"])["stack"] == [ECHOED]
    assert server.submit("text", "echo", *ECHOED, headers={"idempotency-key": "key"}) == ids["done"]
    assert "raise ValueError" in server.future(ids["failed"])["error"]["traceback"]
    assert server.state(ids["cancelled"]) == "cancelled"


def test_unfinished_futures_are_taken_up(server, ids):
    assert server.future(ids["pending"])["stack"] == [ECHOED]
    assert server.future(ids["pinned"])["stack"] == [12]
    assert server.future(ids["overdue"])["error"]["code"] == "timeout"
    assert server.future(ids["stateful"])["error"]["code"] == "interrupted"
