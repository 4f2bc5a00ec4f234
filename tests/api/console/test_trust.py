"""The console changes nothing by accident, shows what is so, and keeps what was typed."""

import io
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from tests.api.server import ForkedServer, wait_until
from tests.engine.frontend.exports import exported
from tests.oracle import archive_of
from tests.programs import BASICS, ENDLESS, adding

from .actions import add_source, choose_file, click, field

SLOW_TO_LOAD = """
def count() -> int:
    total = 0
    for i in range(10_000_000):
        total += i % 3
    return total

TOTAL = count()

def forward(n: int):
    return TOTAL
"""


def default_of(server, name):
    return server.http.get(f"/v1/modules/{name}").json()


def test_a_cancelled_upload_adds_nothing(page, server):
    server.register("kept", adding(1))
    page.goto(server.url)
    add_source(page, "kept", SLOW_TO_LOAD)
    expect(page.get_by_text("Loading the model…")).to_be_visible()
    click(page, "Cancel")
    wait_until(lambda: any(e.get("status") == 499 for e in server.log_entries))
    assert default_of(server, "kept")["versions"] == [1]


def test_the_dialog_says_what_a_name_will_do_and_keeps_options(page, server):
    server.register("मॉडल", BASICS, batch="identity")
    page.goto(f"{server.url}/#/modules/मॉडल")
    expect(page.locator("h1")).to_have_text("मॉडल")
    click(page, "Add a model")
    name = page.locator("[name=module]")
    name.fill("a/b")
    choose_file(page, "Model file", "other.py", BASICS.encode())
    expect(name).to_have_value("a/b")
    expect(page.locator("#upload")).to_contain_text("A name is letters")
    name.fill("  ")
    expect(page.locator("#upload")).to_contain_text("A name is letters")
    name.fill("")
    choose_file(page, "Model file", "मॉडल.py", BASICS.encode())
    expect(page.locator("#upload")).to_contain_text("मॉडल is in use")
    click(page, "Add")
    expect(page.get_by_role("link", name="मॉडल")).to_contain_text("v2")
    assert default_of(server, "मॉडल")["options"]["batch"] == ["identity"]

    click(page, "Add a model")
    choose_file(page, "Model file", "मॉडल.py", BASICS.encode())
    page.get_by_label("Keep batch").uncheck()
    click(page, "Add")
    expect(page.locator(".notice.warn")).to_contain_text("batch=identity")


def test_a_file_that_is_no_model_is_told_what_it_is(page, server):
    torch.save({"weight": torch.ones(1)}, saved := io.BytesIO())
    page.goto(server.url)
    click(page, "Add a model")
    choose_file(page, "Model file", "checkpoint.pt", saved.getvalue())
    click(page, "Add")
    expect(page.locator("#upload")).to_contain_text("a torch.save checkpoint, which holds no code")


def test_the_default_changes_only_when_confirmed(page, server):
    for amount in (1, 2):
        server.register("switched", adding(amount))
    page.goto(f"{server.url}/#/modules/switched")
    choice = page.locator("header").get_by_label("Default")
    choice.press("ArrowUp")
    assert default_of(server, "switched")["version"] == 2
    page.route("**/modules/switched", lambda route: route.abort(), times=1)
    click(page, "Make it the default")
    expect(page.get_by_role("alert")).to_contain_text("did not answer")
    expect(choice).to_have_value("2")
    choice.select_option("1")
    click(page, "Make it the default")
    expect(page.get_by_role("link", name="switched")).to_contain_text("v1")


def test_double_clicks_submit_and_cancel_one_future(page, server):
    server.register("doubled", BASICS)
    other = server.submit("doubled", "spin", ENDLESS)
    page.goto(f"{server.url}/#/modules/doubled/spin")
    field(page, "steps").fill(str(ENDLESS))
    page.get_by_role("button", name="Submit as a future").dblclick()
    expect(page.locator(".outcome")).to_contain_text("doubled.spin, submitted at")
    page.get_by_role("link", name="Futures").click()
    rows = page.get_by_role("row", name="doubled.spin")
    expect(rows).to_have_count(2)
    rows.first.get_by_role("button", name="Cancel").dblclick()
    expect(rows.first).to_contain_text("cancelled")
    expect(page.locator(".docked")).to_contain_text(f"steps = {ENDLESS}")
    assert server.state(other) in ("pending", "running")

    link = rows.last.get_by_role("link")
    link.focus()
    server.http.delete(f"/v1/futures/{other}")
    expect(rows.last).to_contain_text("cancelled")
    expect(link).to_be_focused()


def test_no_row_moves_under_the_pointer(page, server):
    aimed = server.submit("basics", "spin", ENDLESS)
    page.goto(f"{server.url}/#/futures")
    page.get_by_role("row", name=aimed).get_by_role("button", name="Cancel").hover()
    newer = server.submit("basics", "spin", ENDLESS)
    expect(page.locator("header.title")).to_contain_text("Newer ones appear")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("row", name=aimed)).to_contain_text("cancelled")
    page.locator("h1").hover()
    expect(page.get_by_role("row", name=newer).get_by_role("button", name="Cancel")).to_be_visible()
    server.http.delete(f"/v1/futures/{newer}")


def test_another_version_leaves_the_result_and_the_focus(page, server):
    server.register("undisturbed", BASICS)
    page.goto(f"{server.url}/#/modules/undisturbed/identity")
    click(page, "Run")
    field(page, "x shape").focus()
    server.register("undisturbed", adding(1), default=False)
    expect(page.get_by_role("heading", name="Rollout")).to_be_visible()
    expect(field(page, "x shape")).to_be_focused()
    expect(page.locator(".outcome .badge")).to_have_text("float32[1, 4]")


def test_polling_keeps_what_is_selected(page, server):
    endless = server.submit("basics", "spin", ENDLESS)
    page.goto(f"{server.url}/#/futures")
    row = page.get_by_role("row", name=endless)
    row.locator("code").select_text()
    server.submit("basics", "add", 1, 2)
    server.http.delete(f"/v1/futures/{endless}")
    expect(row).to_contain_text("cancelled")
    assert page.evaluate("String(getSelection())") == endless


def test_a_future_that_came_from_elsewhere_shows_its_arguments(page, server):
    server.register("told", f"{BASICS}\ndef forward(x, note: str):\n    return x.sum()\n")
    markup = "<img src=x onerror=alert(1)>"
    finished = server.submit("told", "forward", [[0.5] * 500] * 200, kwargs={"note": markup})
    assert server.future(finished)["state"] == "done"
    endless = server.submit("told", "spin", ENDLESS)
    page.goto(f"{server.url}/#/futures")
    shown = page.locator(".future-arguments")
    page.get_by_role("row", name=endless).get_by_role("button", name="View").click()
    expect(shown).to_contain_text(f"steps = {ENDLESS}")
    assert server.http.delete(f"/v1/futures/{endless}").json()["state"] == "cancelled"
    page.get_by_role("row", name=finished).get_by_role("button", name="View").click()
    expect(shown).to_contain_text("x = float32[200, 500] {0.5, 0.5,")
    expect(shown).to_contain_text(f'note = "{markup}"')
    expect(shown.locator("img")).to_have_count(0)


def test_it_notices_a_hung_server_and_recovers(page, tmp_path):
    with ForkedServer(tmp_path) as server:
        server.register("first", BASICS)
        server.register("second", adding(1))
        page.goto(f"{server.url}/#/modules/first/spin")
        field(page, "steps").fill(str(ENDLESS))
        click(page, "Submit as a future")
        line = page.get_by_role("img", name="Throughput").locator(".accent .line")
        expect(line).to_have_count(1)
        server.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#health")).to_have_text("Not connected")
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        expect(page.get_by_role("img", name="Throughput")).to_be_visible()
        server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#health")).to_have_text("Connected")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(line).to_have_count(2)
        (followed,) = server.http.get("/v1/futures").json()["futures"]
        server.http.delete(f"/v1/futures/{followed['id']}")
        expect(page.locator(".outcome .badge")).to_have_text("cancelled")


def test_one_refusal_stops_no_updates(page, server):
    server.register("refused", adding(1))
    refusal = {"status": 401, "json": {"error": {"code": "unauthenticated", "message": "no key"}}}
    for path in ("modules", "modules/refused"):
        page.route(f"**/v1/{path}", lambda route: route.fulfill(**refusal), times=1)
    page.goto(f"{server.url}/#/modules/refused")
    expect(page.locator("#health")).to_have_text("No access")
    expect(page.get_by_role("button", name="Run")).to_be_visible()


def test_a_link_to_a_missing_module_says_so(page, server):
    page.goto(f"{server.url}/#/modules/gone")
    expect(page.locator("main")).to_contain_text("There is no module named gone")


def test_a_form_keeps_its_values_and_shows_errors_at_their_field(page, server):
    page.goto(f"{server.url}/#/modules/basics/spin")
    field(page, "steps").fill("1.5")
    click(page, "Run")
    expect(page.locator(".argument").get_by_role("alert")).to_contain_text("must be int")
    page.get_by_role("link", name="Futures").click()
    expect(page.locator("h1")).to_have_text("Futures")
    page.go_back()
    expect(field(page, "steps")).to_have_value("1.5")


def test_results_keep_their_order_and_digits_and_say_what_is_cut(page, server):
    source = "def forward():\n    return {9: torch.full([20, 30], 123456.0), 2: torch.ones(1)}"
    server.register("ordered", source)
    page.goto(f"{server.url}/#/modules/ordered")
    run = page.get_by_role("button", name="Run")
    place = run.bounding_box()
    run.click()
    expect(page.locator(".outcome dt")).to_have_text(["9", "2"])
    assert run.bounding_box() == place
    expect(page.locator(".outcome td").first).to_have_text("123456")
    expect(page.locator(".outcome")).to_contain_text("8 of 20 rows and 6 of 30 columns")
    assert page.locator(".scroll").first.evaluate("e => e.scrollWidth <= e.clientWidth")


class Keyed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv = torch.nn.Embedding(5, 2), torch.nn.Conv2d(3, 2, 1)

    def forward(self, batch: dict[str, torch.Tensor]):
        return self.table(batch["ids"]).sum() + self.conv(batch["image"]).mean((2, 3))


@pytest.mark.parametrize("form", ["scripted", "traced", "exported"])
def test_the_first_click_works(page, server, form):
    example = {"ids": torch.ones(2, 7, dtype=torch.int64), "image": torch.ones(1, 3, 5, 5)}
    save = {
        "scripted": lambda: archive_of(torch.jit.script(Keyed())),
        "traced": lambda: archive_of(torch.jit.trace(Keyed(), (example,))),
        "exported": lambda: exported(Keyed(), example),
    }
    page.goto(server.url)
    click(page, "Add a model")
    choose_file(page, "Model file", f"{form}.pt2", save[form]())
    click(page, "Add")
    expect(page.locator("h1")).to_have_text(form)
    click(page, "Run")
    expect(page.locator(".outcome .badge")).to_have_text("float32[1, 2]")


def test_a_form_follows_served_calls_until_it_is_used(page, server):
    def come_back_after_a_call(x):
        page.get_by_role("link", name="Futures").click()
        expect(page.locator("h1")).to_have_text("Futures")
        server.run("followed", "identity", x)
        page.go_back()

    server.register("followed", BASICS)
    page.goto(f"{server.url}/#/modules/followed/identity")
    expect(field(page, "x shape")).to_have_value("1, 4")
    expect(page.locator(".argument")).to_contain_text("does not tell this shape")
    come_back_after_a_call([[[1, 2]]])
    expect(page.locator(".argument")).to_contain_text("As in a recent call")
    click(page, "Run")
    expect(page.locator(".outcome .badge")).to_have_text("int64[1, 1, 2]")
    come_back_after_a_call([1.5])
    expect(field(page, "x shape")).to_have_value("1, 1, 2")


def test_files_go_in_and_results_are_viewed(page, server):
    server.register("viewed", BASICS)
    page.goto(f"{server.url}/#/modules/viewed/identity")
    field(page, "x source").select_option("file")
    array = np.asfortranarray(np.array([[1, 2**53 + 1, 3], [4, 5, 6]], ">i8"))
    np.save(saved := io.BytesIO(), array)
    choose_file(page, "x file", "x.npy", saved.getvalue())
    expect(page.locator(".argument")).to_contain_text("int64[2, 3]")
    click(page, "Run")
    expect(page.locator(".outcome tr").first.locator("td").nth(1)).to_have_text(str(2**53 + 1))
    field(page, "View as").select_option("top entries")
    expect(page.locator(".outcome td:first-child")).to_have_text(["1", "2", "0"])
    field(page, "View as").select_option("curve")
    expect(page.locator(".curve path")).to_have_attribute(
        "d", "M0.00,100.00L500.00,0.00L1000.00,100.00"
    )
    with page.expect_response("**/run"):
        click(page, "Run")
    expect(field(page, "View as")).to_have_value("curve")
    field(page, "x sent as").select_option("float64")
    click(page, "Run")
    expect(page.locator(".outcome .badge")).to_have_text("float64[2, 3]")
    choose_file(page, "x file", "cut.npy", saved.getvalue()[:8])
    expect(page.locator(".argument")).to_contain_text("cut short")

    Image.new("RGB", (9, 6), (255, 0, 0)).save(saved := io.BytesIO(), "PNG")
    choose_file(page, "x file", "red.png", saved.getvalue())
    expect(page.locator(".argument")).to_contain_text("9 × 6")  # noqa: RUF001
    click(page, "Run")
    expect(page.locator(".outcome .badge")).to_have_text("float32[1, 3, 224, 224]")
    field(page, "View as").select_option("image")
    pixel = "canvas => [...canvas.getContext('2d').getImageData(99, 99, 1, 1).data]"
    assert page.locator("canvas").evaluate(pixel) == [255, 0, 0, 255]

    halves = np.repeat(np.uint8([[0], [255]]), 3, axis=0).repeat(4, axis=1)
    Image.fromarray(halves).save(saved := io.BytesIO(), "PNG")
    choose_file(page, "x file", "grey.png", saved.getvalue())
    expect(page.locator(".argument")).to_contain_text("4 × 6")  # noqa: RUF001
    field(page, "x shape").fill("1, 6, 4, 1")
    with page.expect_response("**/run") as sent:
        click(page, "Run")
    np.testing.assert_array_equal(np.squeeze(sent.value.json()["stack"][0]["data"]), halves / 255)

    choose_file(page, "x file", "notes.txt", b"hello")
    expect(page.locator(".argument")).to_contain_text("neither a .npy file nor a picture")


def test_floats_from_a_file_take_the_models_precision(page, server):
    server.register("narrowed", archive_of(torch.jit.script(torch.nn.Linear(3, 2))))
    page.goto(f"{server.url}/#/modules/narrowed")
    field(page, "input source").select_option("file")
    np.save(saved := io.BytesIO(), np.ones((4, 3), np.float64))
    choose_file(page, "input file", "x.npy", saved.getvalue())
    expect(page.locator(".argument")).to_contain_text("float64[4, 3]")
    click(page, "Run")
    expect(page.locator(".outcome .badge")).to_have_text("float32[4, 2]")


def test_an_opened_group_stays_in_view(page, server):
    terms = " + ".join(f"torch.sin(x * {n})" for n in range(2, 16))
    server.register("wide", f"def forward(x):\n    return {terms}\n")

    def hits_after_a_call():
        server.run("wide", "forward", [1.0] * 4096)
        return server.metric("jitserve_guard_hits_total", module="wide")

    wait_until(hits_after_a_call)
    page.goto(f"{server.url}/#/modules/wide/forward/plan")
    page.locator(".box.group > .toggle").click()
    group, frame = (page.locator(part).bounding_box() for part in (".box.group", ".canvas"))
    assert frame["x"] <= group["x"] <= frame["x"] + frame["width"] - group["width"]
