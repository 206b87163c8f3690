"""One browser and one service for the whole folder. Every page is watched for faults and outside requests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.common import PATIENCE_S
from tests.support.loop import eventually
from tests.support.service import pool_of, service
from tests.support.worker import Say, Worker

expect.set_options(timeout=PATIENCE_S * 1000)


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="package")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the console's tests need chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture(scope="package")
def running_worker():
    with Worker().running() as worker:
        yield worker


@pytest.fixture
def worker(running_worker):
    running_worker.script = Say()
    running_worker.calls.clear()
    return running_worker


@pytest.fixture(scope="package")
def client(running_worker):
    with service(pool_of(running_worker.url)) as client:
        yield client


@pytest.fixture
def visit(browser, client, worker):
    """`visit(view, service, **look)` opens the console, and afterwards checks all that the page did."""
    contexts, faults = [], []

    def open_page(view="ask", service=client, **look):
        origin = str(service.base_url.join("/"))
        context = browser.new_context(
            permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce", **look
        )
        contexts.append(context)
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on(
            "request",
            lambda sent: sent.url.removeprefix("blob:").startswith(origin) or faults.append(sent.url),
        )
        page.goto(f"{origin}#{view}")
        if view == "ask":  # its controls depend on the pool, for which it may need a key
            page.locator("[name=policy] option:nth-child(2), dialog[open]").first.wait_for(state="attached")
        return page

    yield open_page
    for context in contexts:
        context.close()
    # The next test shares this service and its worker.
    eventually(lambda: client.registry.get_sample_value("modi_requests_in_flight") == 0, PATIENCE_S)
    assert faults == []
