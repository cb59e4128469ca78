"""A query that is only a stored identifier is answered without the embedder."""

import pytest

from tests.support.embedders import fake_embedder
from tests.support.messages import make_small_talk, make_user_message


@pytest.mark.parametrize(
    ("query", "runs_embedder"),
    [
        ("INC-40417-B", False),
        ("What about inc40417b?", False),
        ("INC-40417-B 呢？", False),
        ("Was INC-40417-B escalated?", True),
        ("INC-40417-C", True),
    ],
)
def test_only_a_bare_stored_identifier_skips_the_embedder(open_memory, query, runs_embedder):
    texts = []
    memory = open_memory(background=False, embedder=lambda batch: texts.extend(batch) or fake_embedder(batch))
    chat = memory.user("alice").session("s")
    chat.add([make_user_message("I opened INC-40417-B."), *make_small_talk(5)])
    chat.add(make_user_message("I opened INC-40417-A."))
    memory.flush()
    texts.clear()
    hits = chat.search(query, unit="message")
    assert (query in texts, hits.degraded) == (runs_embedder, ())
    if query != "INC-40417-C":
        assert hits[0].text == "I opened INC-40417-B."
