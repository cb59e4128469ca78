"""Measure how much of each prompt repeats the start of the previous one, and what each layout costs in evidence.

    python benchmarks/prompt_cache.py RECALL_SET [--budget 8000] [--lines 3:] [--embedder none]

Each history is replayed as one session, with a prompt before each user message. Its questions are asked at
`--checkpoints` rounds, `--stride` apart and ending with the last, because the cache layout's window varies in
length. A question is skipped until its evidence is stored.
"""

import argparse
import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from memory_engine import Memory, Settings
from memory_engine.evaluation.prefix_reuse import measure_prefix_reuse

LAYOUTS = ("chronological", "cache")


def replay_history(
    memory: Memory, history: dict[str, Any], budget: int, checkpoints: slice, layout: str
) -> tuple[list[str], list[float], list[int]]:
    """Return each turn's prompt, and for each question its share of evidence in the prompt and its tokens."""
    chat, messages = memory.user(f"{history['id']}-{layout}").session("chat"), history["messages"]
    text_by_id = {message["id"]: " ".join(message["content"].split()) for message in messages}
    checkpoint_indices = [index for index, message in enumerate(messages) if message["role"] == "user"][
        checkpoints
    ]
    options: dict[str, Any] = {"budget": budget, "layout": layout, "system": "You are a helpful assistant."}
    prompts, coverages, token_counts = [], [], []
    for index, message in enumerate(messages):
        if message["role"] == "user":
            memory.flush()
            options["now"] = message.get("at")
            prompts.append(chat.context(message["content"], **options).to_text())
        if index in checkpoint_indices:
            stored_ids = {stored["id"] for stored in messages[:index]}
            for question in history["questions"]:
                if not question["evidence"] or not stored_ids.issuperset(question["evidence"]):
                    continue
                context = chat.context(question["text"], **options)
                text = " ".join(context.to_text().split())
                coverages.append(fmean(text_by_id[key] in text for key in question["evidence"]))
                token_counts.append(context.tokens)
        chat.add({key: message[key] for key in ("role", "content", "at") if key in message})
    return prompts, coverages, token_counts


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--budget", type=int, default=8000)
    parser.add_argument("--lines", default=":", help="a slice of the file's lines")
    parser.add_argument("--checkpoints", type=int, default=5)
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--layout", choices=LAYOUTS, action="append")
    parser.add_argument("--embedder", help="a model name, or 'none' for keywords only")
    options = parser.parse_args(arguments)
    with gzip.open(options.file, "rt", encoding="utf-8") as lines:
        selection = slice(*(int(bound) if bound else None for bound in options.lines.split(":")))
        histories = [json.loads(line) for line in list(lines)[selection]]
    overrides = (
        {"embedder": None if options.embedder == "none" else options.embedder} if options.embedder else {}
    )
    checkpoints = slice(None, -1 - options.checkpoints * options.stride, -options.stride)
    for layout in options.layout or LAYOUTS:
        with Memory(":memory:", Settings(background=False).replace(**overrides)) as memory:
            results = [
                replay_history(memory, item, options.budget, checkpoints, layout) for item in histories
            ]
        print(
            f"{layout:<14} repeated {fmean(measure_prefix_reuse(result[0]) for result in results):.3f}"
            f"  evidence {fmean(value for result in results for value in result[1]):.3f}"
            f"  tokens {fmean(value for result in results for value in result[2]):.0f}"
        )


if __name__ == "__main__":
    main()
