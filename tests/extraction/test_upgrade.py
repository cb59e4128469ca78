"""Facts and summaries of a format 1 store."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from memory_engine import Memory, Settings

FIXTURE_PATH = Path(__file__).parents[1] / "formats" / "1.sql"
LLM_SUMMARY = '{"lines":[{"section":"goal","text":"a refund","weight":3.0,"turn":null}],"through":5}'


@pytest.mark.parametrize("has_llm_summary", [False, True])
def test_upgrade_extracts_facts_again_and_keeps_summary(tmp_path, has_llm_summary):
    with closing(sqlite3.connect(tmp_path / "record.sqlite3")) as connection, connection:
        connection.executescript(FIXTURE_PATH.read_text("utf-8"))
        connection.execute("DELETE FROM meta WHERE key = 'embedder'")
        connection.execute("UPDATE facts SET statement = replace(statement, '$98.50', 'STOLEN')")
        if has_llm_summary:
            connection.execute("UPDATE sources SET summary = ? WHERE id = 1", (LLM_SUMMARY,))
    settings = Settings(embedder=None, background=False)
    with Memory(tmp_path, settings) as memory:
        alice = memory.tenant("acme").user("alice")
        chat = alice.session("refund")
        stored_summary = chat.summary()
        assert stored_summary.lines[0].text.endswith("a refund" if has_llm_summary else "order A8812-X.")
        assert {fact.value for fact in chat.facts()} == {"A8812-X", "$98.50"}
        memory.flush()
        assert {fact.value for fact in chat.facts()} == {"A8812-X", "$98.50"}
        assert [fact.value for fact in alice.facts.list()] == ["Prefers email"]
        assert chat.summary() == stored_summary
