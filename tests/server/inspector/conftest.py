"""One browser and one server for all inspector tests. Each test has its own tenant."""

import os
import shutil
import threading
import uuid
from urllib.parse import urlencode

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from memory_engine import Memory, Settings, load_embedder
from memory_engine.server import Upstream, create_app
from tests.support.http import serve_app


@pytest.fixture(scope="module")
def browser():
    """Playwright runs an event loop in this thread, so it must stop before tests of other modules run."""
    if not (chromium := shutil.which("chromium")):
        abort_test = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        abort_test("chromium is not on the PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def embedder_enabled():
    """While this event is cleared, the embedder blocks."""
    event = threading.Event()
    event.set()
    return event


@pytest.fixture(scope="module")
def memory(embedder_enabled):
    """A store with the default model, on whose vectors the profile's links depend."""

    def add_blocking(embed):
        return lambda texts: embedder_enabled.wait() and embed(texts)

    embedder = load_embedder(Settings().embedder).wrap_function(add_blocking)
    with Memory(":memory:", embedder=embedder) as instance:
        yield instance


@pytest.fixture(scope="module")
def upstream_url():
    """A provider that adds the text of the prompt that it received to its response."""
    app = FastAPI()

    @app.post("/v1/chat/completions")
    def echo_prompt(body: dict):
        text = "\n".join(str(message["content"]) for message in body["messages"])
        return {"choices": [{"message": {"role": "assistant", "content": "OK"}}], "prompt": text}

    with serve_app(app) as url:
        yield f"{url}/v1"


@pytest.fixture(scope="module")
def base_url(memory, upstream_url):
    with serve_app(create_app(memory, Upstream(upstream_url, "operator"))) as url:
        yield url


@pytest.fixture
def tenant(memory):
    return memory.tenant(uuid.uuid4().hex[:8])


@pytest.fixture
def alice(tenant):
    return tenant.user("alice")


@pytest.fixture
def chat(alice):
    return alice.session("chat")


@pytest.fixture
def page(browser, base_url):
    """A page that fails the test if a script throws, or if it sends a request to another origin."""
    page, errors, request_urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("request", lambda request: request_urls.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert [url for url in request_urls if not url.startswith(base_url)] == []


@pytest.fixture
def sign_in(page, base_url, memory, tenant):
    """Return a function that opens `route` and submits `secret`, or a new key with `permissions`."""

    def open_route(*, secret=None, permissions=None, flush=True, **route):
        if flush:
            memory.flush()
        page.goto(f"{base_url}/#{urlencode(route)}")
        page.get_by_label("Key").fill(secret or memory.keys.add(tenant.id, **permissions or {})[1])
        page.get_by_role("button", name="Open").click()

    return open_route
