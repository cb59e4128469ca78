"""The real models, on both runtimes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from memory_engine import Settings, load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = ["Where can I park near the station?", "这件外套可以机洗吗？", "long words " * 200]


def test_traced_export_matches_sentence_transformers():
    exported = load_embedder(MINILM).embed_passages(TEXTS)
    original = load_embedder(MINILM, Settings(runtime="sentence-transformers")).embed_passages(TEXTS)
    assert (np.sum(exported * original, axis=1) > 0.98).all()


def test_concurrent_batches_return_correct_vectors():
    embedder = load_embedder(DEFAULT_EMBEDDER, Settings(runtime="sentence-transformers"))
    texts = [
        f"{subject} {'and so on ' * repeats}"
        for repeats in (5, 0, 2)
        for subject in ("rain", "tax", "猫", "jazz")
    ]
    sequential = np.vstack([embedder.embed_queries([text]) for text in texts])
    with ThreadPoolExecutor(6) as pool:
        bulk = pool.submit(embedder.embed_queries, 3 * texts)
        concurrent = np.vstack(list(pool.map(lambda text: embedder.embed_queries([text]), texts)))
    assert np.allclose(concurrent, sequential, atol=2e-3)
    assert np.allclose(bulk.result(), np.tile(sequential, (3, 1)), atol=2e-3)


def test_exported_model_runs_without_torch():
    script = f"""
import shutil, sys
from memory_engine import load_embedder
load_embedder({DEFAULT_EMBEDDER!r}).embed_queries(["hello"])
assert shutil.which("nvidia-smi") or "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_custom_embedder_and_reranker_load_by_name(open_memory):
    names = {"embedder": "intfloat/e5-small-v2", "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2"}
    memory = open_memory(real=True, runtime="sentence-transformers", **names)
    alice = memory.user("alice")
    for number, text in enumerate(["I drive a Corolla.", "I drive my son to school.", "It rained all week."]):
        alice.session(str(number)).add({"role": "user", "content": text})
    memory.flush()
    hits = alice.search("which car do I drive?")
    assert (hits[0].text, hits.degraded) == ("I drive a Corolla.", ())
    assert "cross_encoder" in hits[0].signals
    assert alice.search("what is the boiling point of nitrogen?") == []
