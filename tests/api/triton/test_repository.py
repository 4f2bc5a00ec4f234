import json
import shutil

import pytest
from tritonclient.http import InferenceServerClient, InferenceServerException

from tests.api.server import error_of
from tests.api.triton.models import (
    CLASSIFIER,
    X_TO_Y,
    AddSub,
    Counter,
    Scale,
    inputs_of,
    scripted,
    tensors,
    write_model,
)

AS_JSON = {
    "backend": "pytorch",
    "input": [{"name": "in", "data_type": "TYPE_FP32", "dims": ["2"]}],
    "output": [{"name": "out", "data_type": "TYPE_FP32", "dims": [2]}],
}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def factor_of(triton, model, version="", **options):
    return triton.infer(model, inputs_of(x=[1, 1]), version, **options).as_numpy("y")[0]


def states_of(triton, name):
    index = triton.get_model_repository_index()
    return [(each.get("version"), each["state"]) for each in index if each["name"] == name]


def test_the_policy_chooses_the_versions(triton):
    assert states_of(triton, "latest") == [("10", "READY")]
    assert triton.get_model_metadata("all")["versions"] == ["1", "2", "10"]
    assert [factor_of(triton, "all", version) for version in ("", "1", "2")] == [10, 1, 2]


def test_what_is_ignored_is_logged(server, triton):
    def reasons(name):
        return [
            e["reason"] for e in server.log_entries if e.get("module") == name and "reason" in e
        ]

    assert {reason.split()[2] for reason in reasons("classifier")} == {
        "optimization",
        "instance_group",
        "dynamic_batching.max_queue_delay_microseconds",
        "parameters.INFERENCE_MODE",
    }
    assert server.http.get("/v1/modules/classifier").json()["warnings"] == reasons("classifier")
    assert "onnxruntime_onnx" in reasons("onnx")[0]
    assert states_of(triton, "onnx") == [(None, "UNAVAILABLE")]


def test_warm_up_builds_the_plan_before_the_first_request(triton, server):
    triton.unload_model("classifier")
    triton.load_model("classifier")
    state = server.http.get("/v1/modules/classifier/methods/forward/debug-state").json()
    assert state["is_optimized"]


def test_models_load_reload_and_unload(triton, repository):
    write_model(repository, "late", X_TO_Y, {1: Scale(1.0)})
    assert states_of(triton, "late") == [(None, "UNAVAILABLE")]
    triton.load_model("late")
    write_model(repository, "late", X_TO_Y, {2: Scale(2.0)})
    assert factor_of(triton, "late") == 1
    triton.load_model("late")
    assert (factor_of(triton, "late"), states_of(triton, "late")) == (2, [("2", "READY")])
    triton.load_model("late", config=json.dumps(AS_JSON))
    assert triton.infer("late", inputs_of(**{"in": [1, 2]})).as_numpy("out").tolist() == [2, 4]
    triton.unload_model("late")
    assert not triton.is_model_ready("late")
    with pytest.raises(InferenceServerException, match="404"):
        triton.load_model("absent")


def test_a_load_may_carry_its_files(triton):
    files = {"file:3/model.pt": scripted(Scale(3.0))}
    triton.load_model("sent", config=json.dumps(AS_JSON), files=files)
    result = triton.infer("sent", inputs_of(**{"in": [1, 2]}))
    assert (result.get_response()["model_version"], result.as_numpy("out")[1]) == ("3", 6)


@pytest.mark.parametrize(
    ("config", "module", "cause"),
    [
        (X_TO_Y, AddSub(), "no input is bound to the argument 'b'"),
        (tensors("input", "x__1"), Scale(1.0), "argument 1, which does not exist"),
        (tensors("input", "x__0", "y__0"), AddSub(), "a second one for the argument 'a'"),
        (X_TO_Y + 'name: "other"', Scale(1.0), "names 'other'"),
        (X_TO_Y + "version_policy { specific { versions: 4 } }", Scale(1.0), "no numbered version"),
        (X_TO_Y + 'default_model_filename: "../../all/1/model.pt"', Scale(1.0), "has no file"),
        (X_TO_Y + "max_batch_size: {", Scale(1.0), "config.pbtxt: line 3"),
    ],
)
def test_a_faulty_reload_leaves_the_model_as_it_was(triton, repository, config, module, cause):
    write_model(repository, "edited", X_TO_Y, {1: Scale(5.0)})
    triton.load_model("edited")
    write_model(repository, "edited", config, {1: module})
    with pytest.raises(InferenceServerException, match=cause):
        triton.load_model("edited")
    assert factor_of(triton, "edited") == 5


def test_batching_follows_the_configuration_across_reloads(server, triton, repository):
    for extra, batched in (("dynamic_batching {}", ["forward"]), ("", [])):
        write_model(repository, "toggled", f"max_batch_size: 4 {X_TO_Y} {extra}", {1: Scale(1.0)})
        triton.load_model("toggled")
        assert server.http.get("/v1/modules/toggled").json()["options"]["batch"] == batched


def test_labels_in_a_legacy_encoding_get_a_warning(server, triton, repository):
    files = {"labels.txt": "åsna".encode("cp1252")}
    write_model(
        repository, "legacy", CLASSIFIER.replace("classifier", "legacy"), {1: Scale(1.0)}, files
    )
    triton.load_model("legacy")
    assert "labels.txt is neither" in server.http.get("/v1/modules/legacy").json()["warnings"][-1]


def test_a_stateful_model_is_served_without_batching(server, triton, repository):
    config = "max_batch_size: 4 dynamic_batching {}" + tensors("input", "x", dims="[]")
    write_model(repository, "stateful", config, {1: Counter()})
    triton.load_model("stateful")
    described = server.http.get("/v1/modules/stateful").json()
    assert described["options"]["batch"] == [] and "dynamic_batching" in described["warnings"][0]


def test_keys_and_limits_hold_and_a_restart_needs_no_repository(start_server, tmp_path):
    write_model(tmp_path / "models", "scale", X_TO_Y, {4: Scale(4.0)})
    keys = ["--inference-key", "run", "--management-key", "admin", "--max-request-bytes", "1000"]
    server = start_server(*keys, tmp_path / "models")
    server.kill()
    shutil.rmtree(server.arguments.pop())
    server.start()
    with InferenceServerClient(f"127.0.0.1:{server.port}") as triton:
        assert triton.is_server_live()
        assert factor_of(triton, "scale", "4", headers=bearer("run")) == 4
        with pytest.raises(InferenceServerException, match="401"):
            factor_of(triton, "scale")
        with pytest.raises(InferenceServerException, match="max_request_bytes"):
            triton.infer("scale", inputs_of(x=[0] * 300), headers=bearer("run"))
        for action in ("load", "unload"):
            url = f"/v2/repository/models/scale/{action}"
            error_of(server.http.post(url, headers=bearer("run")), 401)
        triton.unload_model("scale", headers=bearer("admin"))
        assert triton.get_model_repository_index(headers=bearer("run")) == []
