"""Processors in an operator's own FastAPI app."""

import asyncio

import httpx
import numpy as np
import pytest
from fastapi import FastAPI

from jitserve.api import create_app
from jitserve.api.model_store import serve_path
from jitserve.api.processors import Processor
from jitserve.engine.errors import JitError
from jitserve.service import Settings
from jitserve.service.pipelines.loading import load_processors
from tests.api.server import error_of, eventually
from tests.programs import BASICS

METHODS = "/ml/v1/modules/basics/methods"


class Words(Processor):
    def preprocess(self, request):
        return tuple(int(word) for word in request.text.split())

    def postprocess(self, result, request):
        return {"text": str(result), "bytes": bytes([result])}[request.query.get("as", "text")]


class Held(Processor):
    """Waits to be let through, and tells which bodies its session has seen."""

    def __init__(self):
        self.may_go, self.entered = asyncio.Event(), 0

    async def process(self, request):
        self.entered += 1
        await self.may_go.wait()
        request.state["seen"] = [*request.state.get("seen", []), request.text]
        scaled = await request.run(np.float32([1, np.inf]), factor=3.0)
        return {"seen": request.state["seen"], "scaled": scaled}


@pytest.fixture
def held():
    return Held()


@pytest.fixture
async def http(tmp_path, held):
    (tmp_path / "basics.py").write_text(BASICS)
    models = create_app(
        Settings(data_dir=tmp_path / "data", api_key="key", max_queue_requests=2),
        on_start=lambda service: serve_path(service, tmp_path / "basics.py"),
        processors={"basics/add": Words(), "basics/scale": held, "basics/refuse": Processor()},
    )
    app = FastAPI(lifespan=models.lifespan)
    app.mount("/ml", models)
    client = httpx.AsyncClient(
        transport=httpx.ASGITransport(app),
        base_url="http://localhost",
        headers={"x-api-key": "key"},
    )
    async with app.router.lifespan_context(app), client:
        yield client


async def test_a_processor_defines_the_body_and_the_reply(http):
    assert (await http.post(f"{METHODS}/add/process", content="60 5".encode("utf-16"))).text == "65"
    assert (await http.put(f"{METHODS}/add/process?as=bytes", content="60 5")).content == b"A"
    assert (await http.post("/ml/predictions/basics", files={"any": b"1 2"})).text == "3"
    assert (await http.post(f"{METHODS}/add/run", json={"stack": [1, 2]})).json() == {"stack": [3]}


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("add/process", "one two", 400, "invalid literal"),
        ("add/process", "1", 422, "missing argument"),
        ("add/process?as=yaml", "1 2", 500, "unexpected KeyError"),
        ("add/process?session=absent", "1 2", 404, "session"),
        ("refuse/process", "1", 422, "x must not be positive"),
        ("identity/process", "1", 404, "has no processor"),
    ],
)
async def test_a_failure_is_blamed_on_its_source(http, path, body, status, cause):
    assert cause in error_of(await http.post(f"{METHODS}/{path}", content=body), status)["message"]


async def test_a_processor_needs_the_key(http):
    error_of(await http.post(f"{METHODS}/add/process", headers={"x-api-key": "wrong"}), 401)


async def test_a_session_takes_turns_and_the_wait_is_bounded(http, held):
    session = (await http.post("/ml/v1/modules/basics/sessions")).json()["id"]
    url = f"{METHODS}/scale/process?session={session}"
    first = asyncio.create_task(http.post(url, content="first"))
    await eventually(lambda: held.entered)
    others = [asyncio.create_task(http.post(url, content="other")) for _ in range(2)]
    [refused], [second] = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
    assert "max_queue_requests=2" in error_of(refused.result(), 503)["message"]
    assert held.entered == 1
    held.may_go.set()
    assert (await first).json() == {"seen": ["first"], "scaled": [3, "Infinity"]}
    assert (await second).json()["seen"] == ["first", "other"]


def test_a_processor_may_come_from_a_package():
    loaded = load_processors([f"basics/add={__name__}:Words"])
    assert {key: type(each) for key, each in loaded.items()} == {"basics/add": Words}


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("words.py", "is given as MODULE"),
        ("m=absent.py", "FileNotFoundError"),
        (f"m={__name__}", "no attribute 'processor'"),
        (f"m={__name__}:METHODS", "neither a Processor"),
    ],
)
def test_a_processor_that_cannot_be_loaded_names_the_cause(option, cause):
    with pytest.raises(JitError, match=cause):
        load_processors([option])
