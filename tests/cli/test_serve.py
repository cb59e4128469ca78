import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.http import find_free_port
from tests.support.stores import NO_EMBEDDER_ENV


@contextmanager
def run_server(directory, *options):
    """Run `memory-engine serve`, wait until it is ready, and yield an HTTP client and its output."""
    port = find_free_port()
    arguments = [sys.executable, "-m", "memory_engine.cli", "serve", "--port", str(port), *options]
    log, http = directory / "log", httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
    with log.open("w") as file:
        environment = os.environ | NO_EMBEDDER_ENV
        process = subprocess.Popen(arguments, cwd=directory, env=environment, stdout=file, stderr=file)
    try:
        for _ in range(900):
            assert process.poll() is None, log.read_text()
            with suppress(httpx.ConnectError):
                if http.get("/ready").is_success:
                    break
            time.sleep(0.1)
        yield http, log.read_text()
    finally:
        process.terminate()
        process.wait()


def test_initial_key_works_on_all_workers_until_revoked(tmp_path, run_cli):
    with run_server(tmp_path, "--workers", "2") as (http, output):
        (secret,) = re.findall(r"mem_\S+", output)
        assert "http://127.0.0.1:" in output
        http.headers.update({"Authorization": f"Bearer {secret}", "Connection": "close"})
        request_body = {
            "user": "alice",
            "session": "s",
            "messages": [{"role": "user", "content": "Hi", "id": "1"}],
        }
        assert sum(http.post("/v1/messages", json=request_body).json()["new"] for _ in range(12)) == 1
        assert '_count{method="POST",route="/v1/messages",status="200"} 12.0' in http.get("/metrics").text
        run_cli("keys", "revoke", http.get("/v1/key").json()["id"])
        assert http.get("/v1/key").status_code == 401
    assert not any(secret.encode() in f.read_bytes() for f in (tmp_path / "memory").rglob("*") if f.is_file())
    with run_server(tmp_path) as (_, output):
        assert "mem_" not in output


def test_keys_list_omits_secrets(run_cli):
    created_key = json.loads(
        run_cli("keys", "add", "--tenant", "acme", "--user", "王芳", "--read-only", "--json").stdout
    )
    listed = run_cli("keys", "list").stdout
    assert re.search(rf"{created_key['id']} +acme +王芳 +read", listed)
    assert created_key["secret"] not in listed


def test_invalid_upstream_is_rejected_before_key_creation(run_cli, tmp_path):
    assert "--upstream" in run_cli("serve", "--upstream", "no url", status=2).stderr
    assert not (tmp_path / "memory").exists()


@pytest.mark.parametrize(
    ("package", "module", "extra"),
    [
        ("fastapi", "server", "server"),
        ("mcp", "integrations.mcp", "mcp"),
        ("langchain", "integrations.langchain", "langchain"),
        ("agents", "integrations.agents", "agents"),
    ],
)
def test_missing_package_error_names_extra(monkeypatch, package, module, extra):
    for name in list(sys.modules):
        if name.startswith((f"memory_engine.{module}", f"{package}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=re.escape(f'pip install ".[{extra}]"')):
        __import__(f"memory_engine.{module}")
