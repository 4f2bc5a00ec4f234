import base64
import io
import json
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

from jitserve.service.repository.torchserve.handlers import parse_labels
from tests.api.pictures import picture, top_labels, transformed

PICTURE = picture()
BASE64 = base64.b64encode(PICTURE).decode()


def assert_labels(answer, data=PICTURE):
    expected = top_labels(data)
    assert list(answer) == list(expected)
    assert answer == pytest.approx(expected, rel=1e-4)


def test_ping(server):
    assert server.http.get("/ping").json() == {"status": "Healthy"}


def test_curl_sends_a_picture_and_gets_labels(server, tmp_path):
    (tmp_path / "cat.jpg").write_bytes(jpeg := picture("JPEG"))
    command = ["curl", "-sS", "-T", tmp_path / "cat.jpg", f"{server.url}/predictions/animals"]
    assert_labels(json.loads(subprocess.check_output(command)), jpeg)
    assert server.metric("jitserve_requests_total", module="animals", outcome="ok")


@pytest.mark.parametrize(
    "path",
    [
        "/predictions/tarred",
        "/predictions/folder/1.0",
        "/models/animals/invoke",
        "/v1/models/animals:predict",
        "/invocations?model_name=animals",
    ],
)
def test_every_archive_format_and_alias(server, path):
    assert_labels(server.http.post(path, content=PICTURE).json())


@pytest.mark.parametrize(
    "body",
    [
        {"files": {"note": b"hello", "data": PICTURE}},
        {"data": {"data": BASE64}},
        {"content": BASE64},
        {"json": {"body": f"data:image/png;base64,{BASE64}"}},
        {"json": transformed(PICTURE).tolist()},
    ],
    ids=["multipart", "form", "base64", "json", "lists"],
)
def test_every_way_to_send_a_picture(server, body):
    assert_labels(server.http.post("/predictions/animals", **body).json())


@pytest.mark.parametrize("mode", ["L", "RGBA", "P"])
def test_a_picture_that_is_not_rgb_is_converted(server, mode):
    data = picture(mode=mode)
    assert_labels(server.http.post("/predictions/animals", content=data).json(), data)


def test_sixteen_bits_are_scaled_and_not_clipped(server):
    grey, deep = picture(mode="L"), io.BytesIO()
    Image.fromarray(np.array(Image.open(io.BytesIO(grey)), np.uint16) * 257).save(deep, "PNG")
    assert_labels(server.http.post("/predictions/animals", content=deep.getvalue()).json(), grey)


def test_the_segmenter_gives_each_pixel_a_class_and_its_probability(server):
    probabilities, classes = transformed(PICTURE)[:, ::56, ::56].softmax(0).max(0)
    answer = server.http.post("/predictions/segmenter", content=PICTURE).json()
    torch.testing.assert_close(torch.tensor(answer), torch.stack([classes, probabilities], -1))


def test_the_detector_keeps_confident_boxes(server):
    answer = server.http.post("/predictions/detector", content=PICTURE).json()
    assert answer == [{"fox": [0, 0, 400, 300], "score": 1.0}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not an image"),
        (b"\xff\x00 nonsense", "not an image"),
        (PICTURE[:2000], "cannot be read"),
        (picture(size=(1, 5000)), "exceeds the limit"),
        (b"P6 9000 9000 255 ", "exceeds the limit"),
        (b"[[1, 2], [3]]", "not all of length"),
        (b"[[[1.0]]]", "avg_pool2d"),
    ],
    ids=range(7),
)
def test_a_bad_picture_is_the_callers_mistake(server, body, cause):
    error = server.http.post("/predictions/animals", content=body).json()
    assert (error["code"], error["type"]) == (400, "BadRequestException")
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("path", "kind"),
    [("absent", "ModelNotFoundException"), ("animals/2.0", "ModelVersionNotFoundException")],
)
def test_what_is_missing_is_404(server, path, kind):
    response = server.http.post(f"/predictions/{path}", content=PICTURE)
    assert (response.status_code, response.json()["type"]) == (404, kind)


def test_a_bare_module_takes_json_and_a_sequence_keeps_its_state(server):
    def count(body, sequence="a", end="false"):
        headers = {"ts_request_sequence_id": sequence, "ts_request_sequence_end": end}
        return server.http.post("/predictions/counter", json=body, headers=headers).json()

    assert [count([1.0]), count({"data": [2.0]}), count({"x": [3.0]})] == [[1], [3], [6]]
    assert count({"stack": [[5.0]]}, "b") == [5]
    assert [count([1.0], end="true"), count([1.0])] == [[7], [1]]


def test_json_may_have_a_byte_order_mark_and_a_bare_nan(server):
    body, headers = "[NaN]".encode("utf-16"), {"ts_request_sequence_id": "nan"}
    assert server.http.post("/predictions/counter", content=body, headers=headers).json() == ["NaN"]


@pytest.mark.parametrize(
    "labels",
    [{"0": "a", "1": "b"}, {"0": ["n1", "a"], "1": ["n2", "b"]}, {"object_type_names": ["a", "b"]}],
)
def test_every_form_of_labels(labels):
    assert parse_labels(json.dumps(labels).encode("utf-16")) == {"0": "a", "1": "b"}


def test_kserves_instances_get_predictions(server):
    instances = [{"data": BASE64}, {"data": {"b64": BASE64}}, transformed(PICTURE).tolist()]
    reply = server.http.post("/v1/models/animals:predict", json={"instances": instances})
    assert len(reply.json()["predictions"]) == 3
    for prediction in reply.json()["predictions"]:
        assert_labels(prediction)
    assert server.http.get("/v1/models/animals").json() == {"name": "animals", "ready": True}
    assert "animals" in server.http.get("/v1/models").json()["models"]
    assert server.http.get("/v1/models/absent").status_code == 404


def test_instances_of_tensors_are_rows(server):
    server.register(
        "rows", "def forward(a: Tensor, b: Optional[Tensor] = None):\n    return a * 2, a.sum(1)"
    )

    def predict(instances):
        return server.http.post("/v1/models/rows:predict", json={"instances": instances})

    for instances in ([[1, 2], [3, 4]], [{"a": [1, 2]}, {"a": [3, 4]}]):
        assert predict(instances).json() == {"predictions": [[[2, 4], 3], [[6, 8], 7]]}
    assert [predict(each).status_code for each in ([], [{"a": [1]}, {"b": [1]}])] == [400, 400]
    server.http.delete("/v1/modules/rows")
