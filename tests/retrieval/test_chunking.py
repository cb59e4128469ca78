import random
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory_engine import Memory, Settings, load_embedder
from memory_engine.core.settings import DEFAULT_EMBEDDER
from tests.support.messages import make_dialogue

START = datetime(2026, 1, 1, tzinfo=UTC)
BREAD_TEXTS = [
    "My sourdough bread keeps coming out flat.",
    "Let the dough rise for longer before baking the loaf.",
    "I bake the bread at 200 degrees in the oven.",
    "A hotter oven will give the loaf a better crust.",
]
TYRE_TEXTS = [
    "The front tyres of my car are worn out.",
    "Worn tyres should be replaced at a garage soon.",
    "The garage wants a lot for new car tyres.",
    "Compare tyre prices between several garages.",
]


def make_timed_dialogue(texts, seconds=10):
    return make_dialogue(*texts, start=START, interval_seconds=seconds)


def ingest_and_get_chunks(memory, *batches):
    chat = memory.user("a").session(str(len(memory.user("a").sessions())))
    for batch in batches:
        chat.add(batch)
        memory.flush()
    return chat.chunks()


def test_topic_change_starts_new_chunk(open_memory):
    assert ingest_and_get_chunks(open_memory(real=True), make_timed_dialogue(BREAD_TEXTS + TYRE_TEXTS)) == [
        (1, 4),
        (5, 8),
    ]


def test_message_with_two_topics_is_split(open_memory):
    memory = open_memory(real=True)
    assert ingest_and_get_chunks(
        memory, make_timed_dialogue([f"{' '.join(BREAD_TEXTS * 2)}\n\n{' '.join(TYRE_TEXTS * 2)}"])
    ) == [
        (1, 1),
        (1, 1),
    ]
    assert "bread" not in memory.user("a").search("car tyres")[0].text


def test_time_gap_or_size_limit_ends_chunk(memory):
    assert ingest_and_get_chunks(memory, make_timed_dialogue(["the same words"] * 3, seconds=7200)) == [
        (1, 1),
        (2, 2),
        (3, 3),
    ]
    assert ingest_and_get_chunks(memory, make_timed_dialogue(["the same words " * 20] * 7)) == [
        (1, 3),
        (4, 6),
        (7, 7),
    ]


def test_incremental_chunking_matches_bulk_chunking(open_memory):
    rng, memory = random.Random(0), open_memory(real=True)
    messages = make_timed_dialogue(
        [
            " ".join(rng.choices(rng.choice([BREAD_TEXTS, TYRE_TEXTS]), k=rng.choice([1, 1, 14])))
            for _ in range(70)
        ]
    )
    bulk_chunks = ingest_and_get_chunks(memory, messages)
    assert 10 < len(bulk_chunks) < 90
    assert ingest_and_get_chunks(open_memory(real=True), *messages) == bulk_chunks


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["word ", "End. ", "\n\n", "汉字", "。", "x" * 500, "🙂", "\r\n", " "]), max_size=300
    )
)
def test_passage_splitting_preserves_text(parts):
    text = f"needle {''.join(parts)}"
    with Memory(":memory:", Settings(embedder=None, background=False)) as memory:
        memory.user("a").session("s").add({"role": "user", "content": text})
        assert memory.user("a").search("needle", unit="message")[0].text == text


def test_text_beyond_max_sequence_length_affects_embedding():
    long_prefix = "1 2 3 4 5 6 7 8 9 " * 20
    first, second = load_embedder(DEFAULT_EMBEDDER).embed_passages(
        [f"{long_prefix} {BREAD_TEXTS[0]}", f"{long_prefix} {TYRE_TEXTS[0]}"]
    )
    assert first @ second != pytest.approx(1, abs=0.01)
