"""Check the manual's examples, links, cited tests, and coverage of commands and settings."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from openai import OpenAI
from typer.main import get_command

from memory_engine import Settings
from memory_engine.cli import app
from tests.support.paths import REPOSITORY_ROOT, TESTS_DIRECTORY

PAGES = {
    page.name: page.read_text("utf-8")
    for page in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


class CompletionHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "Noted."}}
        reply = {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [choice],
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def client(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), CompletionHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield OpenAI()
        server.shutdown()


# test_proxy_guide.py runs the examples of proxy.md, which need a running proxy.
@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if EXAMPLE_PATTERN.search(text) and name != "proxy.md"]
)
def test_page_examples_run(page, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__", "client": client}
    for example in EXAMPLE_PATTERN.findall(PAGES[page]):
        exec(compile(example, page, "exec"), namespace)


def test_every_command_and_setting_is_documented():
    manual = "\n".join(PAGES.values())
    assert [name for name in get_command(app).commands if f"memory-engine {name}" not in manual] == []
    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []


def test_relative_links_resolve():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
            assert (REPOSITORY_ROOT / ("" if name == "README.md" else "docs") / target).exists(), (
                name,
                target,
            )


def test_tests_cited_in_reliability_page_exist():
    page = PAGES["reliability.md"]
    citations = re.findall(r"`([\w/]+\.py)` \| `(test_\w+)`", page)
    assert citations
    assert [name for _, name in citations] == re.findall(r"`(test_\w+)`", page)
    for path, name in citations:
        assert f"\ndef {name}(" in (TESTS_DIRECTORY / path).read_text("utf-8"), (path, name)
    for path in re.findall(r"`(tests/[\w/.]+)`", page):
        assert (REPOSITORY_ROOT / path).exists(), path
