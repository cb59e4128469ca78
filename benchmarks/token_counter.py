"""Measure the default token counter against cl100k and o200k.

    python benchmarks/token_counter.py DATA_DIRECTORY

Offline, point TIKTOKEN_CACHE_DIR at the two vocabularies.
"""

import argparse
import base64
import gzip
import json
import random
import re
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tiktoken

from memory_engine.models.counters import count_tokens

PROMPTS_PER_SET = 300
FENCED_CODE = re.compile(r"```.*?```", re.DOTALL)


def extract_texts(node: object) -> Iterator[str]:
    """Yield every message, tool call and document in a decoded JSON value of any structure."""
    if isinstance(node, dict):
        yield from (node[key] for key in ("content", "text", "value") if isinstance(node.get(key), str))
        yield from (json.dumps(call, ensure_ascii=False) for call in node.get("tool_calls") or [])
        node = [value for key, value in node.items() if key != "questions"]
    if isinstance(node, list):
        for child in node:
            yield from extract_texts(child)


def read_corpora(directory: Path) -> dict[str, str]:
    """Return each file's distinct texts, and their code blocks as a separate corpus."""
    corpora = {}
    for path in sorted(directory.glob("*.json*")):
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        records = list(map(json.loads, raw.splitlines())) if ".jsonl" in path.suffixes else json.loads(raw)
        texts = list(dict.fromkeys(extract_texts(records)))
        corpora[path.name.split(".")[0]] = "\n".join(texts)
    corpora["code"] = "\n".join(code for text in corpora.values() for code in FENCED_CODE.findall(text))
    return {name: text for name, text in corpora.items() if text}


def generate_corpora(rng: random.Random) -> dict[str, str]:
    return {
        "base64": base64.b64encode(rng.randbytes(30_000)).decode(),
        "hex": rng.randbytes(20_000).hex(),
        "numbers": " ".join(str(rng.randrange(10 ** rng.randint(1, 9))) for _ in range(8000)),
        "dna": "".join(rng.choices("ACGT", k=40_000)),
        "emoji": "".join(chr(rng.randrange(0x1F300, 0x1F650)) for _ in range(20_000)),
    }


def sample_prompts(corpus: str, rng: random.Random) -> Iterator[tuple[str, int, int]]:
    """Yield spans of 200 to 4,000 tokens (log-uniform), each with its cl100k and o200k counts."""
    cl100k, o200k = tiktoken.get_encoding("cl100k_base"), tiktoken.get_encoding("o200k_base")
    for _ in range(PROMPTS_PER_SET):
        size = int(200 * 20 ** rng.random())
        start = rng.randrange(max(len(corpus) - 5 * size, 1))
        tokens = cl100k.encode_ordinary(corpus[start : start + 5 * size])[:size]
        prompt = cl100k.decode(tokens, errors="ignore")
        yield prompt, len(cl100k.encode_ordinary(prompt)), len(o200k.encode_ordinary(prompt))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory of recall sets")
    rng = random.Random(1)
    corpora = read_corpora(parser.parse_args().data) | generate_corpora(rng)
    print("| Set | To o200k: lowest | Highest | To cl100k: lowest | Median | µs: 80, 8,000 chars |")
    print("|---" * 6 + "|")
    for name, corpus in corpora.items():
        counts, cl100k, o200k = np.array(
            [(count_tokens(prompt), *references) for prompt, *references in sample_prompts(corpus, rng)]
        ).T
        short, long = (
            min(timeit.repeat(partial(count_tokens, corpus[:size]), number=10)) * 1e5 for size in (80, 8000)
        )
        print(
            f"| {name} | {min(counts / o200k):.2f} | {max(counts / o200k):.2f} | {min(counts / cl100k):.2f} "
            f"| {np.median(counts / cl100k):.2f} | {short:.0f}, {long:.0f} |"
        )


if __name__ == "__main__":
    main()
