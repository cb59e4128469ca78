"""The default token counter."""

import base64
import math
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from memory_engine.models.counters import count_tokens
from memory_engine.models.vocabulary import encode_text
from tests.support.messages import make_dialogue

NOISE = random.Random(0).randbytes(300)
TEXTS = {
    "english": "We moved the meeting to Thursday because Dana's train was late, and nobody seemed to mind.",
    "chinese": "我把周四的会议改到了下午，因为陈蕾的火车晚点了。",
    "code": "def total(rows):\n    return sum(row.price * row.count for row in rows if row.paid)\n",
    "medical": "Esophagogastroduodenoscopy showed eosinophilic oesophagitis; hydrochlorothiazide was withheld.",
    "swahili": "Tutakapowasili kijijini, wanafunzi watakuwa wameshamaliza mitihani yao ya hisabati.",
    "finnish": "Lentokenttäkuljetuksemme myöhästyi, joten jouduimme yöpymään rautatieasemalla.",
    "dna": "".join("ACGT"[byte % 4] for byte in NOISE),
    "emoji": "🎉🚲🥐🦉",
    "base64": base64.b64encode(NOISE).decode(),
    "special token": "<|endoftext|>",
}
# Computed with tiktoken's o200k_base, whose vocabulary is not available offline.
O200K_COUNTS = {
    "english": 19,
    "chinese": 20,
    "code": 21,
    "medical": 24,
    "swahili": 27,
    "finnish": 29,
    "dna": 153,
    "emoji": 9,
    "base64": 268,
    "special token": 7,
}


@pytest.mark.parametrize("name", TEXTS)
def test_count_is_slightly_above_o200k(name):
    assert O200K_COUNTS[name] <= count_tokens(TEXTS[name]) <= 1.1 * O200K_COUNTS[name] + 1


def test_only_empty_text_has_zero_tokens():
    assert count_tokens("") == 0
    assert all(count_tokens(chr(code)) >= 1 for code in [*range(0x250), 0xD800, 0x10FFFF])


def test_long_run_of_whitespace_is_counted():
    assert count_tokens(" " * 1_100_000 + "x") > 1000


@pytest.mark.parametrize("name", ["medical", "swahili", "dna"])
def test_prompt_fits_budget_despite_low_stored_counts(open_memory, tmp_path, name):
    with open_memory("store", embedder=None) as memory:
        texts = (f"{index} {TEXTS[name] * 3}" for index in range(120))
        memory.user("alice").session("chat").add(make_dialogue(*texts))
    with closing(sqlite3.connect(tmp_path / "store" / "record.sqlite3")) as connection, connection:
        connection.execute("UPDATE entries SET tokens = tokens / 3")  # format 1 undercounted such text
    context = (
        open_memory("store", embedder=None).user("alice").session("chat").context(TEXTS[name], budget=4000)
    )
    assert 1000 < len(encode_text(context.to_text())) <= context.tokens <= 4000


def test_write_counts_tokens_without_models_or_network(tmp_path):
    script = """
from memory_engine import Memory
with Memory(":memory:") as memory:
    print(memory.user("alice").session("chat").add({"role": "user", "content": "one two three"})[0].tokens)
"""
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=env)) == 4


def test_line_counts_add_up_to_whole_text():
    generator = random.Random(0)
    pieces = [
        "\n",
        "\n",
        "\r",
        " ",
        "\t",
        "/",
        ".",
        "word",
        "Word",
        "'s",
        "12",
        "猫",
        "\x1c",
        "\x85",
        "\u2028",
    ]
    for _ in range(3000):
        text = "".join(generator.choices(pieces, k=generator.randrange(12)))
        assert count_tokens(text) == math.ceil(len(encode_text(text)) * 105 / 100), repr(text)
