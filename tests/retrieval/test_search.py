"""Search options and behavior that does not depend on semantic similarity."""

import random
import time

import numpy as np
import pytest
from rank_bm25 import BM25Plus

from memory_engine import InputError
from memory_engine.text.terms import extract_terms
from tests.support.embedders import fake_embedder
from tests.support.internals import get_scope_cache
from tests.support.messages import make_user_message


def add_user_messages(session, *texts, **fields):
    return session.add(make_user_message(text, **fields) for text in texts)


def get_sorted_texts(hits):
    return sorted(hit.text for hit in hits)


@pytest.fixture
def alice(memory):
    return memory.user("alice")


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("We were running late", "runs"),
        ("She bought two kettles", "buy kettle"),
        ("Meet me at the CAFÉ", "cafe"),
        ("ＦＵＬＬ width letters", "full"),
        ("请把发票寄到公司", "发票"),
        ("東京タワーに行きました", "タワー"),
        ("ฉันชอบกินมะม่วง", "มะม่วง"),
        ("서울에서 만나요", "서울"),
        ("Ticket ZX-40417 is open", "zx-40417"),
        ("to be or not to be", "not to be"),
    ],
)
@pytest.mark.parametrize("embedder", [None, fake_embedder])
def test_keyword_search_normalizes_text_across_languages(open_memory, stored, query, embedder):
    chat = open_memory(background=False, embedder=embedder).user("a").session("s")
    add_user_messages(chat, "something quite different", stored, "另一件无关的事")
    assert chat.search(query)[0].text == stored


def test_incremental_bm25_matches_rank_bm25(open_memory):
    rng = random.Random(0)
    words = [f"w{letter}{other}" for letter in "abcdef" for other in "ghjk"]
    chat, corpus = open_memory(embedder=None).user("a").session("s"), []
    for _ in range(6):
        corpus += [
            m.text
            for m in add_user_messages(
                chat, *(" ".join(rng.choices(words, k=rng.randint(1, 30))) for _ in range(7))
            )
        ]
        query = " ".join(rng.sample(words, 3))
        expected = BM25Plus([extract_terms(text) for text in corpus], delta=0).get_scores(
            extract_terms(query)
        )
        hits = chat.search(query, threshold=0, limit=100, unit="message")
        assert len(hits) >= np.count_nonzero(expected)
        assert [hit.signals["bm25"] for hit in hits] == pytest.approx(
            [expected[h.turns[0] - 1] for h in hits], rel=1e-4
        )


def test_hit_includes_provenance_and_signals(memory, alice):
    stored = add_user_messages(
        alice.session("s"),
        "the kettle leaks",
        "the kettle is new",
        at="2026-01-02T03:04:05Z",
        metadata={"a": 1},
    )
    memory.flush()
    (hit,) = alice.search("kettle")
    assert (hit.session, hit.document, hit.turns, hit.metadata) == ("s", None, (1, 2), {"a": 1})
    assert hit.message_ids == tuple(message.id for message in stored)
    assert hit.start == hit.end == stored[0].at
    assert {"bm25", "coverage", "cosine", "answerable"} <= hit.signals.keys()
    assert [hit.turns for hit in sorted(alice.search("kettle", unit="message"), key=lambda h: h.turns)] == [
        (1, 1),
        (2, 2),
    ]


def test_hits_are_sorted_by_score_and_limited(alice):
    for number in range(9):
        add_user_messages(alice.session(str(number)), "kettle " + "and toast " * number)
    scores = [hit.score for hit in alice.search("kettle", threshold=0, limit=7)]
    assert len(scores) == 7
    assert scores == sorted(scores, reverse=True)
    assert len(alice.search("kettle", threshold=0)) == 5


def test_session_search_excludes_other_sessions(alice):
    add_user_messages(alice.session("one"), "red kettle")
    add_user_messages(alice.session("two"), "blue kettle")
    assert get_sorted_texts(alice.session("two").search("kettle")) == ["blue kettle"]
    assert get_sorted_texts(alice.search("kettle")) == ["blue kettle", "red kettle"]
    assert alice.session("three").search("kettle") == []


@pytest.mark.parametrize("vector_search", ["auto", "chroma"])
def test_date_filter_uses_request_timezone(open_memory, vector_search):
    memory = open_memory(vector_search=vector_search)
    alice = memory.user("alice")
    add_user_messages(alice.session("s"), "kettle at night", at="2026-03-03T02:00:00Z")
    add_user_messages(alice.session("s"), "kettle at noon", at="2026-03-03T20:00:00Z")
    memory.flush()
    day = {"since": "2026-03-02", "until": "2026-03-02", "threshold": 0}
    assert get_sorted_texts(alice.search("kettle", timezone="America/Los_Angeles", **day)) == [
        "kettle at night"
    ]
    assert alice.search("kettle", **day) == []


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"channel": "mail"}, "a"),
        ({"channel": {"$ne": "mail"}}, "bc"),
        ({"stars": {"$gte": 2, "$lt": 5}}, "b"),
        ({"stars": True}, ""),
        ({"channel": {"$in": ["mail", "chat"]}, "stars": 1}, "a"),
        ({"$or": [{"stars": 1}, {"labels": {"$contains": "vip"}}]}, "ab"),
    ],
)
def test_metadata_filter_applies_within_chunk(memory, alice, where, expected):
    metadata = {
        "a": {"channel": "mail", "stars": 1},
        "b": {"channel": "chat", "stars": 4, "labels": ["vip"]},
        "c": {},
    }
    for key, message_metadata in metadata.items():
        add_user_messages(alice.session("s"), "the kettle", id=key, metadata=message_metadata)
    memory.flush()
    message_ids = [key for hit in alice.search("kettle", where=where, threshold=0) for key in hit.message_ids]
    assert "".join(sorted(message_ids)) == expected


@pytest.mark.parametrize(
    ("options", "error_pattern"),
    [
        ({"limit": -1}, "limit"),
        ({"threshold": 2}, "threshold"),
        ({"unit": "word"}, "unit"),
        ({"since": "soon"}, "since"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "since"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"where": {"a": {"$like": 1}}}, "where.a"),
        ({"where": "channel = mail"}, "where"),
        ({"history": [{"role": "robot", "content": "x"}]}, "history"),
    ],
)
def test_invalid_search_option_is_named(alice, options, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        alice.search("kettle", **options)


@pytest.mark.parametrize("query", ["", "  ", "?!", "\0", "🙂", "x" * 200_000])
def test_query_without_terms_returns_no_hits(alice, query):
    add_user_messages(alice.session("s"), "the kettle leaks", "...")
    assert alice.search(query) == []


def test_reranker_error_falls_back_to_base_ranking(open_memory):
    is_available = True

    def score_blue_highest(question, texts):
        assert is_available
        return [100.0 * ("blue" in text) for text in texts]

    alice = open_memory(reranker=score_blue_highest).user("alice")
    add_user_messages(alice.session("one"), "red kettle")
    add_user_messages(alice.session("two"), "a blue and red kettle")
    assert "blue" in alice.search("red kettle")[0].text
    is_available = False
    hits = alice.search("red kettle")
    assert (hits[0].text, hits.degraded) == ("red kettle", ("reranker",))


def test_scope_cache_evicts_on_idle_timeout_or_size_limit(open_memory):
    memory = open_memory(cache_bytes=1, cache_idle=0.01, background=False)
    cache = get_scope_cache(memory)
    for name in "abc":
        add_user_messages(memory.user(name).session("s"), f"kettle {name}")
        assert memory.user(name).search("kettle")
    assert len(cache) == 1
    time.sleep(0.02)
    memory.flush()
    assert len(cache) == 0
    assert get_sorted_texts(memory.user("a").search("kettle")) == ["kettle a"]


@pytest.mark.parametrize("seed", range(3))
def test_warm_cache_matches_cold_cache_after_mutations(open_memory, seed):
    rng = random.Random(seed)
    writer, warm = (open_memory("store", background=False) for _ in range(2))
    words = "kettle refund parcel garden violin ticket yesterday invoice".split()

    def make_random_message():
        text = " ".join(rng.choices(words, k=5)) + f" {rng.random()}"
        at = f"2025-03-{rng.randint(1, 9):02}T10:00:00Z"
        return {"role": "user", "name": rng.choice(["Ann", "Bo", "Cy"]), "content": text, "at": at}

    def get_scores(memory):
        user = memory.user("alice")
        queries = ("Ann's kettle refund", "What did Cy say about the violin on 2025-03-04?", "Bo parcel")
        return {
            (question, hit.message_ids, hit.text): hit.score
            for question in queries
            for hit in user.search(question, limit=50, threshold=0, now="2025-04-01", exclude_tags="old")
        }

    for _ in range(25):
        chat = writer.user("alice").session(rng.choice("abcd"))
        stored, sample = chat.messages(), rng.random()
        if sample < 0.45 or not stored:
            chat.add([make_random_message() for _ in range(rng.randint(1, 3))])
        elif sample < 0.6:
            chat.edit(rng.choice(stored).id, make_random_message()["content"])
        elif sample < 0.75:
            chat.forget_message(rng.choice(stored).id)
        elif sample < 0.85:
            chat.undo()
        else:
            chat.forget()
        if rng.random() < 0.7:
            writer.flush()
        with open_memory("store", background=False) as cold:
            assert get_scores(warm) == pytest.approx(get_scores(cold), abs=1e-3)
