import io
import json
import socket
import zipfile

import pytest

from tests.api.pictures import classifier, picture, top_labels
from tests.api.torchserve.archives import make_archive
from tests.api.triton.models import Scale

MANIFEST = "MAR-INF/MANIFEST.json"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def manifest(**model):
    return {MANIFEST: json.dumps({"model": {"modelName": "faulty", **model}})}


def best_label(server, path, **options):
    return next(iter(server.http.post(f"/predictions/{path}", content=picture(), **options).json()))


def test_models_are_listed_a_page_at_a_time(server):
    first = server.http.get("/models", params={"limit": 1}).json()
    assert first["models"] == [{"modelName": "animals", "modelUrl": "animals.mar"}]
    rest = server.http.get("/models", params={"next_page_token": first["nextPageToken"]}).json()
    assert rest["models"][0]["modelName"] == "counter" and "nextPageToken" not in rest


def test_a_description_shows_the_archives_settings(server):
    [model] = server.http.get("/models/animals").json()
    assert (model["modelVersion"], model["batchSize"], model["loadedAtStartup"]) == ("1.0", 4, True)
    assert model["workers"][0]["status"] == "READY"
    assert [warning.split()[2] for warning in model["warnings"]] == ["minWorkers", "handler"]


def test_versions_are_registered_chosen_and_removed(server, store, tmp_path):
    http, best = server.http, [next(iter(top_labels(picture(), seed=seed))) for seed in (0, 1)]
    assert best[0] != best[1]
    newer = make_archive(tmp_path, "pets", classifier(seed=1), version="2.0-rc")
    from_store = {"url": "animals.mar", "model_name": "pets", "initial_workers": 1}
    assert "Version: 1.0 registered" in http.post("/models", params=from_store).json()["status"]
    assert http.post("/models", params=from_store).json()["type"] == "ConflictStatusException"
    assert http.post("/models", files={"file": newer.read_bytes()}).is_success
    assert [best_label(server, "pets"), best_label(server, "pets/2.0-rc")] == best
    versions = [each["modelVersion"] for each in http.get("/models/pets/all").json()]
    assert versions == ["1.0", "2.0-rc"]
    assert http.put("/models/pets?min_worker=2").is_success
    assert http.delete("/models/pets/1.0").status_code == 409
    assert http.put("/models/pets/2.0-rc/set-default").is_success
    assert best_label(server, "pets") == best[1]
    assert [http.delete(f"/models/pets/{each}").status_code for each in versions] == [200, 200]
    assert http.get("/models/pets").status_code == 404


def test_a_tgz_can_be_uploaded_to_the_native_route(server, store):
    server.register("uploaded", (store / "tarred.tar.gz").read_bytes())
    assert best_label(server, "uploaded") == best_label(server, "animals")


def test_python_in_an_archive_is_never_run_and_registration_says_so(server, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    data = make_archive(tmp_path, "custom", Scale(2.0), "mine.py", {"mine.py": code}).read_bytes()
    notices = [
        server.http.post("/models", content=data).json()["status"],
        server.register("custom2", data)["warnings"][0],
        server.http.post("/predictions/custom", content=picture()).json()["message"],
        server.log,
    ]
    assert all("never run" in text and "--processor" in text for text in notices)
    assert server.http.post("/predictions/custom", json={"stack": [[[1.5]]]}).json() == [[3]]
    eager = make_archive(tmp_path, "eager", Scale(2.0), files={"m.py": code}, model_file="m.py")
    assert "never run" in server.http.post("/models", content=eager.read_bytes()).json()["message"]
    assert not (tmp_path / "ran").exists()


def test_no_url_is_fetched_and_no_path_is_opened(server, store, tmp_path):
    outside = make_archive(tmp_path, "outside", Scale(1.0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        own = f"http://127.0.0.1:{listener.getsockname()[1]}/outside.mar"
        for url in (own, outside.as_uri(), str(outside), f"../{tmp_path.name}/outside.mar"):
            assert "ever fetched" in server.http.post("/models", params={"url": url}).text
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert server.http.post("/models", params={"url": "outside.mar"}).status_code == 404


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "give the parameter url"),
        (b"not a zip", "cannot be read"),
        (zipped({"model.pt": ""}), "has no MAR-INF"),
        (zipped({MANIFEST: "[" * 100_000}), "MANIFEST.json"),
        (zipped({MANIFEST: '{"model": {}}'}), "modelName: Field required"),
        (zipped({MANIFEST: " " * (17 << 20)}), "larger than"),
        (zipped(manifest()), "no serializedFile"),
        (zipped(manifest(serializedFile="../m.pt")), "has no file '../m.pt'"),
        (zipped(manifest(serializedFile="m.pt") | {"m.pt": "text"}), "TorchScript"),
        (zipped(manifest(serializedFile="m.pt", modelName="../x")), "cannot name a module"),
    ],
    ids=range(10),
)
def test_a_faulty_archive_names_the_cause(server, body, cause):
    response = server.http.post("/models", content=body)
    assert response.status_code == 400 and cause in response.json()["message"], response.text


def test_keys_hold_and_a_restart_adds_no_version(start_server, store):
    keys = ["--inference-key", "run", "--management-key", "admin"]
    server = start_server(store / "animals.mar", "--model-store", store, *keys)
    run, admin = ({"Authorization": f"Bearer {key}"} for key in ("run", "admin"))
    assert server.http.get("/ping").is_success
    assert server.http.post("/invocations").json()["type"] == "InvalidKeyException"
    assert server.http.post("/invocations", content=picture(), headers=run).is_success
    for verb, path in [("POST", "?url=folder"), ("DELETE", "/animals/1.0"), ("PUT", "/animals")]:
        assert server.http.request(verb, f"/models{path}", headers=run).status_code == 401
    assert server.http.post("/models?url=folder", headers=admin).is_success
    server.crash_and_restart()
    assert best_label(server, "folder", headers=run) == next(iter(top_labels(picture())))
    assert len(server.http.get("/models/animals/all", headers=run).json()) == 1


def test_kserves_layout_is_served_and_a_json_body_registers(start_server, tmp_path):
    (store := tmp_path / "mounted/model-store").mkdir(parents=True)
    (store.parent / "config").mkdir()
    (store.parent / "config/config.properties").write_text("model_store=/mnt/models/model-store")
    make_archive(store, "first", classifier())
    server = start_server(store.parent)
    reply = server.http.post(
        "/models", json={"url": "first.mar", "model_name": "second", "batch_size": 2}
    )
    assert reply.status_code == 200, reply.text
    assert server.http.get("/v1/models").json() == {"models": ["first", "second"]}
    assert server.http.get("/models/second").json()[0]["batchSize"] == 2
    assert server.http.post("/models", json={"model_name": "third"}).status_code == 400
    for text, cause in (("batchSize: [4", "not valid YAML"), ("- 4", "must hold settings")):
        bad = make_archive(
            tmp_path, "bad", classifier(), files={"c.yaml": text}, config_file="c.yaml"
        )
        assert cause in server.http.post("/models", content=bad.read_bytes()).json()["message"]
