"""Time memory-engine against mem0 and MemPalace, on the first two LoCoMo histories, in one run.

    python benchmarks/speed.py DATA_DIRECTORY PEERS_PYTHON

PEERS_PYTHON belongs to an environment with mem0ai, mempalace, fastembed, spacy, "tokenizers<1" and spaCy's
en_core_web_sm. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean, median, quantiles
from typing import Any

from huggingface_hub import snapshot_download
from peer_driver import MODEL, PEERS, TOP_K
from timing import measure_each_call, measure_median_seconds, measure_seconds, print_speedup, print_time_ratio

from memory_engine import Memory, Settings, load_embedder
from memory_engine.core.settings import DEFAULT_CROSS_ENCODER, DEFAULT_EMBEDDER
from memory_engine.evaluation.datasets import RecallSet, read_sets, store_recall_set

PEERS_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def run_peers(python: Path, sets: Sequence[RecallSet], work_directory: Path) -> list[dict[str, Any]]:
    users = [
        {
            "id": recall_set.id,
            "turns": [
                {"id": m["id"], "session": m["session"], "text": f"{m['name']}: {m['content']}"}
                for m in recall_set.messages
            ],
            "questions": [question.text for question in recall_set.questions],
        }
        for recall_set in sets
    ]
    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "onnx/model.onnx"])
    (job := work_directory / "job.json").write_text(json.dumps({"model": model, "users": users}))
    results = []
    for name in PEERS:
        subprocess.run(
            [python, Path(__file__).with_name("peer_driver.py"), name, job, work_directory / name], check=True
        )
        results.append(result := json.loads((work_directory / name).read_bytes()))
        print(
            f"{name} {result['version']}: add {median(result['adds']) * 1000:.1f} ms, "
            f"search {median(result['searches']) * 1000:.1f} ms, recall@{TOP_K} {compute_recall(sets, result['result_ids']):.2f}"
        )
    return results


def compute_recall(sets: Sequence[RecallSet], result_ids: Sequence[Sequence[str]]) -> float:
    evidence = [set(question.evidence) for recall_set in sets for question in recall_set.questions]
    return fmean(
        len(expected_ids & set(ids)) / len(expected_ids)
        for expected_ids, ids in zip(evidence, result_ids, strict=True)
    )


def import_all(memory: Memory, sets: Sequence[RecallSet]) -> None:
    for recall_set in sets:
        store_recall_set(recall_set, memory.user(recall_set.id))


def warm_up(memory: Memory) -> None:
    """Run one write and one search, as for the peers, so that timings exclude model loading."""
    memory.user("warm-up").session("s").add({"role": "user", "content": "Load the model."})
    memory.flush()
    memory.user("warm-up").search("model")


def time_writing(sets: Sequence[RecallSet], work_directory: Path, peer_adds: Sequence[float]) -> None:
    with Memory(work_directory / "single-adds") as memory:
        warm_up(memory)
        turns = [
            (memory.user(recall_set.id).session(m["session"]), m)
            for recall_set in sets
            for m in recall_set.messages
        ]
        print_speedup(
            "One durable `add`",
            measure_median_seconds(lambda turn: turn[0].add(turn[1]), turns),
            median(peer_adds),
        )
    for label, embedder in (("the peers' model", PEERS_EMBEDDER), ("our default model", DEFAULT_EMBEDDER)):
        with Memory(work_directory / Path(embedder).name, Settings(embedder=embedder)) as memory:
            warm_up(memory)
            start = time.perf_counter()
            import_all(memory, sets)
            assert all(
                memory.user(recall_set.id).search(recall_set.messages[0]["content"]) for recall_set in sets
            )
            searchable_seconds = time.perf_counter() - start
            memory.flush()
            print_speedup(
                f"Import until embedded and profiled, {label}", time.perf_counter() - start, sum(peer_adds)
            )
    print_speedup("Import until found by keyword", searchable_seconds, sum(peer_adds))


def time_reading(sets: Sequence[RecallSet], store: Path, peer_search: float) -> None:
    with Memory(store) as memory:
        queries = [
            (memory.user(recall_set.id), question.text)
            for recall_set in sets
            for question in recall_set.questions
        ]
        for recall_set in sets:
            memory.user(recall_set.id).session(recall_set.messages[-1]["session"]).prefetch()
        result_ids: list[list[str]] = []

        def run_search(job: Any) -> None:
            result_ids.append(
                [
                    hit.message_ids[0]
                    for hit in job[0].search(job[1], limit=TOP_K, threshold=0, unit="message")
                ]
            )

        print_speedup("Warm `search`", measure_median_seconds(run_search, queries), peer_search)
        print(
            f"memory-engine: recall@{TOP_K} {compute_recall(sets, result_ids):.2f} (the first history is in its training split)"
        )
        embedder, last_sessions = (
            load_embedder(DEFAULT_EMBEDDER),
            {recall_set.id: recall_set.messages[-1]["session"] for recall_set in sets},
        )
        context_durations = measure_each_call(
            lambda job: job[0].session(last_sessions[job[0].id]).context(job[1]), queries
        )
        print_time_ratio(
            "Warm `context`, against embedding the question",
            median(context_durations),
            measure_median_seconds(lambda job: embedder.embed_queries([job[1]]), queries),
        )
        print_time_ratio(
            "Its p99, against its p50", quantiles(context_durations, n=100)[-1], median(context_durations)
        )


def time_under_import(sets: Sequence[RecallSet], bulk: Sequence[RecallSet], store: Path) -> None:
    with Memory(store) as memory:
        user, chat = memory.user(sets[0].id), memory.user("live").session("live")
        user.session("any").prefetch()

        def time_search_and_add() -> tuple[float, float]:
            searches, adds = [], []
            for question in sets[0].questions:
                searches.append(measure_seconds(partial(user.search, question.text)))
                adds.append(measure_seconds(partial(chat.add, {"role": "user", "content": question.text})))
                time.sleep(0.02)
            return median(searches), median(adds)

        idle = time_search_and_add()
        import_all(memory, bulk)
        busy = time_search_and_add()
        assert memory.count_unembedded_passages(), "embedding finished before the measurement ended"
    for name, busy_seconds, idle_seconds in zip(("search", "add"), busy, idle, strict=True):
        print_time_ratio(f"`{name}` during an import's embedding, against idle", busy_seconds, idle_seconds)


def time_process(sets: Sequence[RecallSet], store: Path) -> None:
    def run_python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    command = ("-m", "memory_engine.cli", "search", "--store", str(store), "--user", sets[0].id)
    our_seconds = measure_median_seconds(
        lambda question: run_python(*command, question.text), sets[0].questions[:5]
    )
    print_speedup(
        "A whole `search` process, against importing sentence-transformers",
        our_seconds,
        measure_median_seconds(lambda _: run_python("-c", "import sentence_transformers"), range(3)),
    )


def time_cross_encoder(sets: Sequence[RecallSet], store: Path) -> None:
    from sentence_transformers import CrossEncoder

    questions, texts = [q.text for q in sets[1].questions[:30]], [m["content"] for m in sets[1].messages[:20]]
    with Memory(store, Settings(reranker="cross-encoder")) as memory:
        memory.warmup()
        our_seconds = measure_median_seconds(memory.user(sets[1].id).search, questions)
    model = CrossEncoder(DEFAULT_CROSS_ENCODER)
    baseline_seconds = measure_median_seconds(
        lambda question: model.predict([(question, text) for text in texts]), questions[:10]
    )
    print_speedup(
        "`search` with the cross-encoder, against 20 pairs in sentence-transformers",
        our_seconds,
        baseline_seconds,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers_python", type=Path)
    arguments = parser.parse_args()
    histories = list(islice(read_sets(arguments.data / "locomo.jsonl.gz"), 8))
    sets = histories[:2]
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        peers = run_peers(arguments.peers_python, sets, work_directory)
        store = work_directory / Path(DEFAULT_EMBEDDER).name
        time_writing(sets, work_directory, min((peer["adds"] for peer in peers), key=sum))
        time_reading(sets, store, min(median(peer["searches"]) for peer in peers))
        time_process(sets, store)
        time_cross_encoder(sets, store)
        time_under_import(sets, histories[2:], store)


if __name__ == "__main__":
    main()
