import re
import socket
import threading
from itertools import combinations

import pytest
import torch
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

from jitserve.api import create_app
from jitserve.service import Settings
from tests.api.server import wait_until
from tests.oracle import archive_of
from tests.programs import BASICS, ENDLESS, adding

from .actions import add_source, click, field

MARKUP = "<img src=x onerror=alert(1)>"
CONTAINERS = """
def forward(xs: List[Tensor], named: Dict[str, Tensor], pair: Tuple[int, str] = (7, "a"),
            mask: Optional[Tensor] = None, flag: bool = True):
    return {"total": float(torch.cat(xs).sum() + named["k"].sum())}, pair, mask is None, flag
"""
DECLINING = """
def forward(x: Tensor):
    return torch.nonzero(torch.upsample_linear1d((x * x)[None, None], [8192], False))[0]
"""
FUSIBLE = """
def forward(x: Tensor):
    y = torch.sigmoid(x * 2 + 1) * torch.tanh(x)
    return torch.nonzero(y)
"""


def box(page, name):
    return page.locator(".box").filter(has=page.locator("> .name").get_by_text(name, exact=True))


def test_an_uploaded_archive_shows_its_warnings_and_takes_a_generated_tensor(page, server):
    model = torch.jit.script(torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Flatten()))
    file = {"name": "my net.pt", "mimeType": "application/zip", "buffer": archive_of(model)}
    page.goto(server.url)
    click(page, "Add a model")
    field(page, "Model file").set_input_files(file)
    click(page, "Add")
    expect(page.locator("h1")).to_have_text("my_net")
    expect(page.locator(".notice.warn")).to_contain_text("training mode")

    field(page, "input shape").fill("1x3x224x224")
    click(page, "Run")
    expect(page.locator(".outcome")).to_contain_text("float32[1, 150528]")

    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Delete")
    expect(page.get_by_role("link", name="my_net")).to_have_count(0)
    assert server.http.get("/v1/modules/my_net").status_code == 404


def test_a_rollout_is_set_and_its_shadow_watched(page, server):
    for amount in (1, 2, 3):
        server.register("canary", adding(amount), default=False)
    page.goto(server.url)
    page.get_by_role("link", name="canary").click()
    field(page, "Version 2, %").fill("10")
    click(page, "Apply")
    expect(page.get_by_role("alert")).to_contain_text("add up to 1.1")
    field(page, "Version 1, %").fill("90")
    page.get_by_label("Shadow").select_option("3")
    click(page, "Apply")
    different = page.locator(".stat", has_text="Different").locator("strong")
    expect(different).to_have_text("0")
    server.run("canary", "forward", 0)
    expect(different).to_have_text("1")
    assert server.http.get("/v1/modules/canary").json()["traffic"] == {"1": 0.9, "2": 0.1}


def test_the_form_follows_the_schema_and_keeps_large_integers(page, server):
    server.register("containers", CONTAINERS)
    page.goto(f"{server.url}/#/modules/containers")
    field(page, "xs[0] source").select_option("ones")
    click(page, "Add to xs")
    field(page, "xs[1] source").select_option("values")
    field(page, "named[0] key").fill("k")
    field(page, "named[0] source").select_option("0, 1, 2…")
    field(page, "pair[0]").fill(str(2**53 + 1))
    field(page, "mask is None").uncheck()
    click(page, "Run")
    expected = ["20", f'[{2**53 + 1}, "a"]', "false", "true"]
    expect(page.locator(".outcome .scalar")).to_have_text(expected)

    field(page, "xs[1] values").fill("[[1, 2")
    click(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("xs[1] is not valid JSON")


def test_the_charts_count_calls_and_errors(page, server):
    server.register("charted", BASICS)
    with page.expect_response("**/metrics"):
        page.goto(f"{server.url}/#/modules/charted/refuse")
    click(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("raise ValueError")
    field(page, "x").fill("0")
    page.get_by_role("spinbutton").fill("5")
    click(page, "Run")
    throughput = page.locator(".card", has_text="Throughput")
    expect(throughput.locator(".stat strong")).to_have_text(["6", "1"])
    expect(throughput.locator(".accent circle").first).to_be_visible()
    expect(throughput.locator(".series").last).to_have_class("series bad")  # and so on top
    expect(page.get_by_role("img", name="Latency").locator("circle").first).to_be_visible()


def test_futures_are_watched_and_cancelled(page, server):
    page.goto(f"{server.url}/#/modules/basics/spin")
    field(page, "steps").fill(str(ENDLESS))
    click(page, "Submit as a future")
    expect(page.locator(".outcome .badge")).to_have_text("running")
    click(page, "Cancel")
    expect(page.locator(".outcome .badge")).to_have_text("cancelled")

    endless, finished = (
        server.submit("basics", "spin", ENDLESS),
        server.submit("basics", "add", 2, 3),
    )
    page.get_by_role("link", name="Futures").click()
    page.get_by_role("row", name=endless).get_by_role("button", name="Cancel").click()
    assert server.future(endless)["state"] == "cancelled"
    page.get_by_role("row", name=finished).get_by_role("button", name="View").click()
    expect(page.locator(".scalar")).to_have_text("5")


def test_the_plan_shows_guards_groups_and_reasons_as_they_appear(page, server):
    server.register("fusible", FUSIBLE)
    page.goto(f"{server.url}/#/modules/fusible/forward/plan")
    expect(page.get_by_text("not specialised yet")).to_be_visible()

    def hits_after_a_call():
        server.run("fusible", "forward", [1.0] * 4096)
        return server.metric("jitserve_guard_hits_total", module="fusible")

    wait_until(hits_after_a_call)
    server.run("fusible", "forward", [1.0])
    expect(box(page, "guard").locator("> .detail")).to_have_text("1 hit · 1 miss")
    expect(page.get_by_text("on a miss")).to_be_visible()

    inside_group = page.locator(".box.group .box.operator")
    expect(inside_group).to_have_count(5)
    page.locator(".box.group > .toggle").click()
    expect(inside_group).to_have_count(0)

    (unfused,) = server.http.get("/v1/modules/fusible/methods/forward/debug-state").json()[
        "unfused"
    ]
    page.get_by_role("button", name=unfused["reason"]).click()
    expect(page.locator(".inspector")).to_contain_text("return torch.nonzero(y)")
    expect(box(page, "nonzero")).to_have_class(re.compile("unfused.*selected"))

    click(page, "Flush")
    expect(page.get_by_text("not specialised yet")).to_be_visible()


def test_the_plan_shows_declines_and_the_time_outside_groups(page, server):
    server.register("declining", DECLINING)
    x = [1.0] * 4096

    def runs_after_a_call():
        server.run("declining", "forward", x)
        return server.metric("jitserve_group_runs_total", module="declining")

    wait_until(runs_after_a_call)
    server.run("declining", "forward", [1e30] * 4096)
    server.run("declining", "forward", x)
    page.goto(f"{server.url}/#/modules/declining/forward/plan")
    expect(page.locator(".inspector .notice")).to_contain_text(
        "the input of a linear resize is not finite"
    )
    expect(page.locator(".box.group > .detail")).to_have_text("2 runs · 1 decline")

    click(page, "Measure")
    expect(page.locator(".inspector")).to_contain_text(re.compile(r"\d\.\d% of a call"))
    page.get_by_role("button", name=re.compile("aten::nonzero: .*%")).click()
    expect(box(page, "nonzero")).to_have_class(re.compile("selected"))


def test_a_graph_of_a_thousand_nodes_can_be_searched_panned_and_zoomed(page, server):
    steps = "    y = torch.sin(y) * torch.cos(y) + x\n" * 250
    server.register("large", f"def forward(x):\n    y = x\n{steps}    return y.erf()\n")
    page.goto(f"{server.url}/#/modules/large/forward/plan")
    expect(page.locator(".box.operator")).to_have_count(1001)
    places = page.locator(".box > rect").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect())"
    )
    assert not any(overlap(a, b) for a, b in combinations(places, 2))

    last = page.locator(".box.operator").last
    expect(last).not_to_be_in_viewport()
    page.get_by_role("searchbox").fill("cos")
    page.keyboard.press("Enter")
    expect(page.locator(".toolbar")).to_contain_text("2 of 250")
    page.get_by_role("searchbox").fill("aten::erf")
    expect(last).to_be_in_viewport()

    before = last.bounding_box()
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(340, 360)
    page.mouse.up()
    assert last.bounding_box()["y"] == pytest.approx(before["y"] + 60, abs=1)
    click(page, "Zoom in")
    assert last.bounding_box()["width"] > 1.3 * before["width"]
    click(page, "Fit")
    expect(page.locator(".box").first).to_be_in_viewport()
    expect(last).to_be_in_viewport()


def overlap(a, b):
    return (
        a["left"] < b["right"]
        and b["left"] < a["right"]
        and a["top"] < b["bottom"]
        and b["top"] < a["bottom"]
    )


def test_a_models_strings_stay_text(page, server):
    source = f'''
def forward(text: str = "{MARKUP}", fail: bool = False):
    assert not fail, "{MARKUP}"
    return {{text + "{MARKUP}": text}}
'''
    page.goto(server.url)
    add_source(page, "markup", f"def f():\n    return {MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    click(page, "Cancel")
    add_source(page, "markup", source)
    expect(page.locator(".signature")).to_contain_text(MARKUP)
    click(page, "Run")
    expect(page.locator(".outcome dt")).to_have_text(MARKUP * 2)
    field(page, "fail").select_option("true")
    click(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Plan").click()
    page.get_by_role("searchbox").fill("onerror")
    expect(page.locator(".inspector")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


@pytest.fixture
def mounted_url(tmp_path):
    """A server with the key `sésame`, mounted at `/models` in another app."""
    models = create_app(Settings(data_dir=tmp_path, api_key="sésame"))
    app = FastAPI(lifespan=models.lifespan)
    app.mount("/models", models)
    host = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=host.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/models"
        host.should_exit = True
        thread.join()


def test_it_works_under_a_prefix_and_with_a_key(mounted_url, page):
    page.goto(mounted_url)
    for key, expected in [("wrong", "not valid"), ("sésame", "Serve your first model")]:
        click(page, "Enter the key")
        page.locator("[name=key]").fill(key)
        click(page, "Use this key")
        expect(page.locator("main")).to_contain_text(expected)
    add_source(page, "increment", "def forward(n: int):\n    return n + 1\n")
    expect(page.locator("h1")).to_have_text("increment")
    page.reload()
    click(page, "Run")
    expect(page.locator(".scalar")).to_have_text("2")
    assert "sésame" not in page.content()
