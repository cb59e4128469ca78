import subprocess
import sys

from memory_engine.server import create_app
from tests.support.http import serve_app


def test_responses_conform_to_openapi_schema(memory, chat, tmp_path):
    chat.add({"role": "user", "content": "My parcel number is PX-4471."})
    secret = memory.keys.add("default", user="alice")[1]
    with serve_app(create_app(memory)) as url:
        options = "--checks not_a_server_error,response_schema_conformance --phases examples,fuzzing"
        options += " --max-examples 25 --seed 1 --generation-database none --suppress-health-check all"
        arguments = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options.split()]
        completed = subprocess.run(
            [*arguments, "--header", f"Authorization: Bearer {secret}"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "passed" in completed.stdout
