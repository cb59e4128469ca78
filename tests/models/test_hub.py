"""Downloads, against a local server that implements the hub's API."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.models.hub import parse_model_name

OLD_REVISION, NEW_REVISION = "a" * 40, "b" * 40
FILENAMES = ["config.json", "model.safetensors", "pytorch_model.bin", "onnx/config.json"]
DOWNLOAD_SCRIPT = """
import json, sys
from memory_engine.models.hub import download_checkpoint, parse_model_name
directory, revision = download_checkpoint(*parse_model_name(sys.argv[1]))
print(json.dumps([revision, sorted(file.name for file in directory.iterdir())]))
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        revision = OLD_REVISION if OLD_REVISION in path else NEW_REVISION
        if "/tree/" in path:
            body = json.dumps(
                [{"type": "file", "path": name, "size": 2, "oid": "0" * 40} for name in FILENAMES]
            )
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in FILENAMES]
            body = json.dumps({"id": "acme/model", "sha": revision, "siblings": siblings})
        else:
            body = "{}"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", revision)
        self.send_header("ETag", hashlib.sha1(path.encode()).hexdigest())
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def download(tmp_path):
    """Return a function that downloads a model in a new process and returns its revision and filenames."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        hub_env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}

        def run_download(name, **env):
            command = [sys.executable, "-c", DOWNLOAD_SCRIPT, name]
            process = subprocess.run(command, env=os.environ | hub_env | env, capture_output=True, text=True)
            assert process.returncode == 0, process.stderr
            return json.loads(process.stdout)

        yield run_download
        server.shutdown()


def test_download_succeeds_with_huge_timeouts(download):
    timeouts = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000"}
    assert download("acme/model", **timeouts) == [NEW_REVISION, ["config.json", "model.safetensors"]]


def test_complete_cache_loads_offline(download):
    expected = download("acme/model")
    assert download("acme/model", HF_HUB_OFFLINE="1") == expected


def test_revision_suffix_selects_commit(download):
    assert download(f"acme/model@{OLD_REVISION}")[0] == OLD_REVISION


def test_default_embedder_is_pinned_to_commit():
    assert len(parse_model_name(DEFAULT_EMBEDDER)[1]) == 40
