import json
import math
import threading

import httpx
import numpy as np
import pytest

from jitserve.api import create_app
from jitserve.api.wire import documents
from jitserve.service import Settings
from jitserve.service.errors import InvalidRequestError
from tests.programs import BASICS


def test_a_large_document_is_read_exactly_and_its_mistakes_are_placed():
    numbers = [*np.random.default_rng(0).standard_normal(30_000).tolist(), 2**70, -(2**63), -0.0]
    text = json.dumps({"stack": [[numbers, numbers], "a, 1", None]}, indent=1)
    assert repr(documents.parse_document(text.encode("utf-16"))) == repr(json.loads(text))
    with pytest.raises(InvalidRequestError, match="line 30007"):
        documents.parse_document(text.replace("-0.0\n", "-0.0,,\n").encode())


@pytest.mark.parametrize("shape", [(20_000,), (2, 20_000), (3_000, 7), (1, 3, 70, 130), (0, 9_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex64])
def test_a_large_tensor_is_written_as_a_small_one_is(shape, dtype):
    tensor = np.arange(math.prod(shape)).astype(dtype).reshape(shape).T
    if dtype is np.float32:
        tensor.flat[-1:] = np.nan
    expected = json.dumps(documents.jsonable([tensor]), separators=(",", ":"))
    assert documents.encode_json([tensor]).decode() == expected


def test_keys_that_are_not_finite_are_spelt_as_values_are():
    assert documents.encode_json({-math.inf: 1, 0.5: 2}) == b'{"-Infinity":1,"0.5":2}'


async def test_large_bodies_are_read_and_written_off_the_event_loop(tmp_path, monkeypatch):
    threads = {}

    def note_thread(module, name):
        def noting(*args):
            threads[name] = threading.current_thread()
            return original(*args)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, noting)

    note_thread(documents, "from_json")
    note_thread(documents, "encode_in_pieces")
    app, numbers = create_app(Settings(data_dir=tmp_path)), [0.5] * 100_000
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with app.lifespan(), http:
        await http.put("/v1/modules/m", content=BASICS)
        reply = await http.post("/v1/modules/m/methods/identity/run", json={"stack": [numbers]})
    assert reply.json()["stack"][0]["data"] == numbers
    assert len(threads) == 2
    assert threading.current_thread() not in threads.values()
