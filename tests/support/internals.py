"""Every access by the tests to private attributes, and every patch of product internals."""

from unittest.mock import Mock

from memory_engine import Embedder, ModelError
from memory_engine.evaluation import bench_models
from memory_engine.extraction import extractive_summary
from memory_engine.models import loading, registry
from memory_engine.services.protocols import JobName
from memory_engine.storage.database import Database


def get_scope_cache(memory):
    """Return the in-process cache of scope indexes."""
    return memory._runtime.graph.retriever.cache


def replace_model_export(export):
    """Replace the ONNX export function permanently. Call this only in a child process."""
    assert callable(loading._run_export)
    loading._run_export = export


def inject_vacuum_error(monkeypatch, error):
    """Raise `error` when deleted rows are erased from the database files."""
    monkeypatch.setattr(Database, "vacuum", Mock(side_effect=error))


def inject_key_lookup_error(monkeypatch, memory, error):
    """Raise `error` from the key lookups that authentication and the readiness probe use."""
    for method_name in ("find_by_secret", "has_any_key"):
        monkeypatch.setattr(type(memory.keys), method_name, Mock(side_effect=error))


def patch_benchmark_embedder(monkeypatch, embed):
    """Make benchmarks use the function `embed` for every model name."""
    monkeypatch.setattr(bench_models, "load_embedder", lambda *_: Embedder(embed))


def patch_registry_embedders(monkeypatch, embedders):
    """Resolve model names from `embedders`, a dict of functions. Other names raise `ModelError`."""

    def load_embedder(name, _settings, revision=None):
        if name not in embedders:
            raise ModelError(f"cannot load the embedder {name!r}")
        return Embedder(embedders[name], name=name, revision=revision)

    monkeypatch.setattr(registry, "load_embedder", load_embedder)


def record_model_downloads(monkeypatch):
    """Return a list that receives each attempted download. Idle jobs no longer poll, so only `close` runs them."""
    attempts = []
    monkeypatch.setattr(loading, "download_checkpoint", lambda *arguments: attempts.append(arguments))
    monkeypatch.setattr("memory_engine.runtime.job_runner._POLL_INTERVAL_SECONDS", 600)
    return attempts


def run_session_batch(memory):
    """Run one batch of the job that derives summaries and facts."""
    assert memory._runtime.graph.worker._runners[JobName.SESSION_DERIVATION].job.run_batch()


def record_summarized_turns(monkeypatch):
    """Return a list that receives the turn of every message that is added to an extractive summary."""
    turns, update_summary = [], extractive_summary.update_summary

    def record_turns(summary, messages):
        turns.extend(message.turn for message in messages)
        return update_summary(summary, messages)

    monkeypatch.setattr(extractive_summary, "update_summary", record_turns)
    return turns
