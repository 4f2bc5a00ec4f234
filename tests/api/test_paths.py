"""What the PATHs of `jitserve serve` become, at a start and at a restart."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from torch import nn

from tests.api.pictures import picture
from tests.api.server import Server, error_of, run_command
from tests.api.torchserve.archives import make_archive
from tests.api.triton.models import X_TO_Y, Scale, scripted, write_model
from tests.compatibility.write_data_directory import DIRECTORIES
from tests.programs import adding

# Without these, root could read anything.
AS_ANY_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
ONES = [[1.0] * 64]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, dropout = tmp_path_factory.mktemp("mixed"), nn.Sequential(nn.Dropout())
    handler = {"handler": "mine.py", "files": {"mine.py": ""}}
    for name in ("custom", "allowed"):
        make_archive(folder, name, dropout, **handler)
    make_archive(folder, "pictures", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    make_archive(folder, "eager", dropout, files={"m.py": ""}, model_file="m.py")
    write_model(folder, "training", X_TO_Y, {1: dropout})
    torch.save(nn.Linear(1, 1).state_dict(), folder / "checkpoint.pt")
    for name in ("configured", "bare"):
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "1" / "model.onnx").touch()
    (folder / "configured" / "config.pbtxt").write_text(X_TO_Y)
    (folder / "lost+found").mkdir(mode=0)
    arguments = [tmp_path_factory.mktemp("paths"), folder, "--bare-tensors", "allowed"]
    with Server(*arguments, prefix=AS_ANY_USER) as running:
        running.folder = folder
        yield running
    (folder / "lost+found").chmod(0o700)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("eager", "--model-file"),
        ("checkpoint", "torch.save"),
        ("lost+found", "Permission denied"),
        ("configured", "model.onnx"),
        ("bare", "model.onnx"),
    ],
)
def test_an_unservable_entry_is_skipped_with_its_reason(server, name, cause):
    (entry,) = [e for e in server.http.post("/v2/repository/index").json() if e["name"] == name]
    assert entry["state"] == "UNAVAILABLE" and cause in entry["reason"]
    (logged,) = [each for each in server.log_entries if each.get("module") == name]
    assert logged["event"] == "model skipped" and cause in logged["reason"]


def test_an_unservable_path_stops_the_start(server, tmp_path):
    (tmp_path / "only").mkdir()
    for path in (shutil.copy(server.folder / "eager.mar", tmp_path / "only"), tmp_path / "only"):
        refused = run_command("serve", path, "--port", 0, "--data-dir", tmp_path / "data")
        assert refused.returncode == 1 and "--model-file" in refused.stderr


def test_a_mar_leaves_training_mode_and_a_triton_model_warns_everywhere(server):
    assert server.run("custom", "forward", ONES)["data"] == ONES
    assert "training mode" not in server.http.get("/v1/modules/custom").text
    assert server.run("training", "forward", ONES)["data"] != ONES
    routes = ["/v1/modules", "/v1/modules/training", "/models/training"]
    texts = [server.http.get(route).text for route in routes]
    texts += [server.http.post("/v2/repository/index").text, server.log]
    assert ["training mode" in text for text in texts] == [True] * 5


def test_the_callers_of_a_custom_handler_are_refused(server):
    for body in (ONES, {"data": ONES}, {"input": ONES}):
        refusal = server.http.post("/predictions/custom", json=body)
        assert refusal.status_code == 400 and "mine.py" in refusal.json()["message"]
        assert server.http.post("/predictions/allowed", json=body).json() == ONES
    assert server.http.post("/predictions/custom", json={"stack": [ONES]}).json() == ONES


def test_two_parts_of_one_name_are_refused(server):
    part = ("data", picture())
    assert server.http.post("/predictions/pictures", files=[part]).status_code == 200
    replies = [
        server.http.post("/predictions/pictures", files=[part, part]),
        server.http.post("/predictions/allowed", data={"data": ["[1]", "[2]"]}),
        server.http.post("/v1/modules/custom/methods/forward/run", files=[("stack", b"[1]")] * 2),
        server.http.put("/v1/modules/twice", files=[("file", adding(1).encode())] * 2),
    ]
    assert [(r.status_code, "2 parts named" in r.text) for r in replies] == [(400, True)] * 4


def test_a_failed_warm_up_is_in_the_reply_and_the_log(server):
    server.register("warmed", adding(1))
    server.run("warmed", "forward", 1)
    broken = "def forward(x: int) -> int:\n    assert x < 0, 'too large'\n    return x\n"
    (warning,) = server.register("warmed", broken)["warnings"]
    assert "warm-up call of forward failed" in warning and "too large" in warning
    assert warning in [entry.get("reason") for entry in server.log_entries]
    error_of(server.post("warmed", "forward", 1), 422)


def test_a_path_is_a_new_version_only_when_it_has_changed(start_server, tmp_path):
    (folder := tmp_path / "models").mkdir()
    names = ("file", "mar", "triton")

    def write(factor):
        (folder / "file.pt").write_bytes(scripted(Scale(factor)))
        make_archive(folder, "mar", Scale(factor), files={})
        write_model(folder, "triton", X_TO_Y, {1: Scale(factor)})

    def factors():
        return [server.run(name, "forward", [1.0])["data"][0] for name in names]

    write(1.0)
    server = start_server(folder)
    for name in names:
        server.register(name, scripted(Scale(2.0)), batch="forward")
    before = server.http.get("/v1/modules").json()["modules"]
    server.arguments = [str(folder := folder.rename(tmp_path / "moved"))]
    server.crash_and_restart()
    assert factors() == [2, 2, 2]
    assert server.http.get("/v1/modules").json()["modules"] == before

    write(3.0)
    server.crash_and_restart()
    assert factors() == [3, 3, 3]

    write(4.0)
    server.register("file", (folder / "file.pt").read_bytes(), default=False)
    server.crash_and_restart()
    assert factors() == [4, 4, 4], "a PATH takes over even if a stored version has its content"

    server.arguments += ["--batch", "forward"]
    server.crash_and_restart()
    assert server.http.get("/v1/modules/file").json()["options"]["batch"] == ["forward"]


def test_an_archive_that_is_uploaded_again_takes_over(server, tmp_path):
    for factor in (1.0, 2.0, 1.0):
        path = tmp_path / str(factor) / "any.mar"
        if not path.exists():
            path.parent.mkdir()
            make_archive(path.parent, "any", Scale(factor), files={}, version=str(factor))
        server.register("again", path.read_bytes())
        assert server.run("again", "forward", [1.0])["data"] == [factor]
    before = server.http.get("/v1/modules/again").json()["created"]
    assert server.register("again", path.read_bytes())["created"] == before, "nothing is replaced"


def test_the_first_start_after_format_1_undoes_no_upload(start_server, tmp_path):
    (folder := tmp_path / "models").mkdir()
    for name in ("mar", "replaced", "changed"):
        make_archive(folder, name, Scale(1.0), files={})
    write_model(folder, "triton", X_TO_Y, {1: Scale(1.0)})
    server = start_server(folder)
    for name in ("mar", "triton"):
        server.register(name, scripted(Scale(2.0)))
    server.register("replaced", make_archive(tmp_path, "any", Scale(2.0), files={}).read_bytes())
    make_archive(folder, "changed", Scale(2.0), files={})
    server.kill()
    with closing(sqlite3.connect(server.data_dir / "jitserve.db")) as database, database:
        database.execute("UPDATE modules SET details = json_set(details, '$.readings', NULL)")
    server.start()
    for name in ("mar", "replaced", "changed", "triton"):
        assert server.run(name, "forward", [1.0])["data"] == [2], name


def test_a_path_that_format_1_stored_is_not_new(tmp_path):
    shutil.copytree(DIRECTORIES / "format-1", tmp_path / "data")
    (second,) = [f for f in tmp_path.glob("data/files/*") if b"return x + 2" in f.read_bytes()]
    with Server(tmp_path, shutil.copy(second, tmp_path / "text.py")) as server:
        assert server.http.get("/v1/modules/text").json()["versions"] == [1, 2]
        assert server.run("text", "forward", 0) == 1
