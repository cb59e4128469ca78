"""Time one peer library in the peers' environment. `speed.py` runs this script and reads RESULT.json.

    PEERS_PYTHON benchmarks/peer_driver.py {mem0,mempalace} JOB.json RESULT.json

Both peers run without an LLM or telemetry, on all-MiniLM-L6-v2 and their default stores.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

MODEL = "Xenova/all-MiniLM-L6-v2"
TOP_K = 10

Turn = dict[str, str]
Peer = tuple[Callable[[str, Turn], object], Callable[[str, str], list[str]]]


def open_mem0(directory: str, model: Path) -> Peer:
    os.environ["MEM0_DIR"] = directory
    os.environ["FASTEMBED_CACHE_PATH"] = str(model.parents[2])
    import fastembed
    from fastembed.common.model_description import ModelSource, PoolingType
    from mem0 import Memory

    fastembed.TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), 384)
    unused_llm_config = {"api_key": "none", "openai_base_url": "http://127.0.0.1:9/v1"}
    memory = Memory.from_config(
        {
            "embedder": {"provider": "fastembed", "config": {"model": MODEL}},
            "vector_store": {
                "provider": "qdrant",
                "config": {"path": f"{directory}/vectors", "embedding_model_dims": 384},
            },
            "history_db_path": f"{directory}/history.db",
            "llm": {"provider": "openai", "config": unused_llm_config},
        }
    )
    # By default, mem0 builds this encoder itself and downloads a stop-word list that spaCy has already applied.
    memory.vector_store._bm25_encoder = fastembed.SparseTextEmbedding(
        "Qdrant/bm25", specific_model_path=directory
    )

    def add(user: str, turn: Turn) -> None:
        memory.add(turn["text"], user_id=user, infer=False, metadata={"key": turn["id"]})

    def search(user: str, question: str) -> list[str]:
        response = memory.search(question, filters={"user_id": user}, top_k=TOP_K, threshold=0)
        return [result["metadata"]["key"] for result in response["results"]]

    return add, search


def open_mempalace(directory: str, model: Path) -> Peer:
    # Chroma looks here for the model before it downloads one.
    onnx_directory = Path.home() / ".cache/chroma/onnx_models/all-MiniLM-L6-v2/onnx"
    if not onnx_directory.exists():
        onnx_directory.mkdir(parents=True)
        for file in (*model.glob("*.json"), *model.glob("*.txt"), model / "onnx/model.onnx"):
            shutil.copy(file, onnx_directory)
    os.environ.update(
        MEMPALACE_CONFIG_DIR=directory, MEMPALACE_PALACE_PATH=f"{directory}/palace", MEMPALACE_LANG="en"
    )
    from mempalace import mcp_server as palace

    keys: dict[str, str] = {}

    def add(user: str, turn: Turn) -> None:
        drawer = palace.tool_add_drawer(
            user, turn["session"], turn["text"], source_file=f"{user}/{turn['id']}"
        )
        keys.setdefault(drawer["drawer_id"], turn["id"])

    def search(user: str, question: str) -> list[str]:
        response = palace.tool_search(
            question, limit=TOP_K, wing=user, max_distance=0, candidate_strategy="union"
        )
        return [keys[result["drawer_id"]] for result in response["results"]]

    return add, search


PEERS = {"mem0": ("mem0ai", open_mem0), "mempalace": ("mempalace", open_mempalace)}


def time_call(call: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def main() -> None:
    name, job_path, result = sys.argv[1:]
    os.environ.update(
        dict.fromkeys(("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK"), "1")
    )
    os.environ.update(MEM0_TELEMETRY="False", ANONYMIZED_TELEMETRY="False", HF_HUB_OFFLINE="1")
    logging.disable(logging.INFO)
    job_config = json.loads(Path(job_path).read_bytes())
    package, open_peer = PEERS[name]
    with tempfile.TemporaryDirectory() as directory:
        add, search = open_peer(directory, Path(job_config["model"]))
        add("warm-up", {"id": "0", "session": "s", "text": "Loading the model is not what is timed."})
        search("warm-up", "model")
        adds = [time_call(add, user["id"], turn)[0] for user in job_config["users"] for turn in user["turns"]]
        searches = [
            time_call(search, user["id"], text) for user in job_config["users"] for text in user["questions"]
        ]
    measurements = {
        "adds": adds,
        "searches": [s for s, _ in searches],
        "result_ids": [ids for _, ids in searches],
    }
    Path(result).write_text(json.dumps({"version": version(package)} | measurements))


if __name__ == "__main__":
    main()
