"""A format 1 store is indexed again where its passages were split from raw text."""

import json
import sqlite3
from contextlib import closing

from tests.support.paths import TESTS_DIRECTORY

RAW_TEXTS = {
    3: json.dumps({"城市": "杭州"}),
    4: "<think>Maybe a voucher of $20?</think>I have refunded $98.50.",
}


def create_format_1_store(path, filler_count):
    """Load the stored fixture, with `RAW_TEXTS` and more messages written as format 1 wrote them."""
    path.mkdir()
    with closing(sqlite3.connect(path / "record.sqlite3")) as connection, connection:
        connection.executescript((TESTS_DIRECTORY / "formats" / "1.sql").read_text("utf-8"))
        for entry_id, text in RAW_TEXTS.items():
            connection.execute(
                "UPDATE entries SET payload = json_set(payload, '$.content', ?) WHERE id = ?",
                (text, entry_id),
            )
            connection.execute("UPDATE passages SET text = ? WHERE entry_id = ?", (text, entry_id))
        for turn in range(7, 7 + filler_count):
            text = f"parcel {turn}"
            entry_id = connection.execute(
                "INSERT INTO entries (source_id, turn, key, voice, at, stored_at, tokens, anchor, payload) "
                "VALUES (1, ?, ?, 'user', 1772442000, 1772442000, 2, 0, ?)",
                (turn, text, json.dumps({"role": "user", "content": text})),
            ).lastrowid
            connection.execute(
                "INSERT INTO passages (scope_id, source_id, entry_id, position, revision, digest, text) "
                "VALUES (1, 1, ?, 0, 7, ?, ?)",
                (entry_id, turn, text),
            )
        connection.execute("UPDATE sources SET last_turn = ? WHERE id = 1", (6 + filler_count,))
        return connection.execute("SELECT active_at FROM sources").fetchall()


def test_upgrade_indexes_searchable_text_and_builds_segments(local_store):
    active_times = create_format_1_store(local_store.path, filler_count=2100)
    memory = local_store.open(model=None, background=False)
    assert memory.flush() == ()
    alice = memory.tenant("acme").user("alice")
    assert alice.search("杭州", threshold=0, unit="message")[0].text == '{"城市": "杭州"}'
    assert alice.search("voucher", threshold=0) == []
    assert alice.search("refunded 98.50", threshold=0, unit="message")[0].text == "I have refunded $98.50."
    assert alice.search("parcel 1234", threshold=0, unit="message")[0].text == "parcel 1234"
    assert alice.session("refund").messages(limit=4)[3].content == RAW_TEXTS[4]
    memory.close()
    with closing(sqlite3.connect(local_store.path / "record.sqlite3")) as connection:
        assert connection.execute("SELECT active_at FROM sources").fetchall() == active_times
        assert connection.execute("SELECT count(postings) FROM segments").fetchall() == [(1,)]
