import json
import subprocess
import sys

import pytest

from tests.support.stores import NO_EMBEDDER_ENV


@pytest.fixture
def run_keyword_cli(run_cli):
    return lambda *arguments, **options: run_cli(*arguments, env=NO_EMBEDDER_ENV, **options)


def test_demo_recalls_what_sliding_window_misses(run_cli):
    comparisons = json.loads(run_cli("demo", "--json").stdout)
    assert len(comparisons) == 8
    assert [c["memory"]["missed"] for c in comparisons] == [[]] * 8
    assert all(c["window"]["missed"] for c in comparisons)


def test_message_lifecycle_commands(run_keyword_cli):
    scope_options = ("--tenant", "acme", "--user", "alice")
    text = "[bold]my order[/bold] is A8812-X \x1b[2J"
    assert (
        json.loads(
            run_keyword_cli("add", "-", "--session", "one", "--json", *scope_options, stdin=text).stdout
        )["turn"]
        == 1
    )
    assert (
        json.loads(run_keyword_cli("search", "a8812-x", "--json", *scope_options).stdout)[0]["text"] == text
    )
    output = run_keyword_cli("context", "where is A8812-X?", "--session", "two", "--explain", *scope_options)
    assert "[bold]my order[/bold]" in output.stdout
    assert "\x1b" not in output.stdout
    assert "recalled session 'one'" in output.stderr
    assert "there is no user" in run_keyword_cli("forget", "--user", "alice", status=2).stderr
    assert "--yes" in run_keyword_cli("forget", "--tenant", "acme", status=2).stderr
    assert "alice" in run_keyword_cli("sessions", "--tenant", "acme").stdout
    run_keyword_cli("forget", "--session", "one", *scope_options)
    assert json.loads(run_keyword_cli("sessions", "--json", *scope_options).stdout) == []


def test_knowledge_commands(run_keyword_cli, tmp_path):
    (tmp_path / "help").mkdir()
    (tmp_path / "help/refunds.md").write_text("# Refunds\n\nThey take five days.")
    assert run_keyword_cli("knowledge", "sync", "help").stdout.startswith("1 added")
    assert "help/refunds.md › Refunds" in run_keyword_cli("knowledge", "search", "refunds").stdout
    run_keyword_cli("knowledge", "delete", "help/refunds.md")
    assert json.loads(run_keyword_cli("knowledge", "list", "--json").stdout) == []


def test_invalid_input_prints_error_without_creating_store(run_keyword_cli, tmp_path):
    assert run_keyword_cli("search", "x", "--store", "nowhere", status=2).stderr.startswith("Error: --store")
    assert not (tmp_path / "nowhere").exists()
    assert run_keyword_cli("add", "x", "--role", "robot", status=2).stderr.startswith("Error: message.role")


def test_help_does_not_import_model_libraries():
    model_libraries = "torch sentence_transformers transformers onnxruntime chromadb tokenizers"
    script = f"""
import sys, memory_engine, memory_engine.cli
memory_engine.cli.app(["--help"], standalone_mode=False)
assert not sys.modules.keys() & {model_libraries!r}.split()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_search_command_does_not_import_chroma(run_cli):
    run_cli("add", "The spare key is under the blue flowerpot.")
    process = run_cli("search", "Where is the spare key?", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "flowerpot" in process.stdout
    assert "onnxruntime" in process.stderr and "chromadb" not in process.stderr
