import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.server import PATIENCE_SECONDS

BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MILLISECONDS = PATIENCE_SECONDS * 1000 / 2


@pytest.fixture(scope="module")
def browser():
    """Per module, since Playwright keeps an event loop running that would break async tests."""
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip(f"the console's tests need one of {', '.join(BROWSERS)} on the PATH")
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no policy and ask no other host for anything."""
    problems = []

    def on_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            problems.append(message.text)

    def on_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        opened = context.new_page()
        opened.on("pageerror", lambda error: problems.append(error.stack))
        opened.on("console", on_message)
        opened.on("request", on_request)
        yield opened
    assert not problems
