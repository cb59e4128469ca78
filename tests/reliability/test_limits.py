"""Input limits, and resource usage that must be independent of store size."""

import itertools
import re
import resource
import sqlite3
import tracemalloc
from contextlib import closing
from functools import reduce

import psutil
import pytest
import sqlalchemy

from memory_engine import InputError
from tests.support.messages import make_user_message


def make_nested_dict(depth):
    return reduce(lambda inner, _: {"a": inner}, range(depth), 1)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (
            lambda chat: chat.add(make_user_message("x" * 1_000_001)),
            "content: 1,000,001 characters is over the limit of 1,000,000",
        ),
        (
            lambda chat: chat.add(make_user_message([{"type": "image", "data": "x" * 17_000_000}] * 2)),
            "limit of 32,000,000",
        ),
        (
            lambda chat: chat.add(make_user_message([{"type": "image", "data": "x" * 17_000_000}] * 9999)),
            "limit of 32,000,000",
        ),
        (lambda chat: chat.add(itertools.repeat(make_user_message("x"))), "messages: .* limit of 100,000"),
        (
            lambda chat: chat.add(make_user_message("x", metadata={"a": "x" * 64_000})),
            "metadata: .* limit of 64,000",
        ),
        (
            lambda chat: chat.add(make_user_message("x", metadata=make_nested_dict(33))),
            "deeper than the limit of 32",
        ),
        (
            lambda chat: chat.add(make_user_message("x", metadata=make_nested_dict(50_000))),
            "deeper than the limit of 32",
        ),
        (lambda chat: chat.add(make_user_message("x", id="x" * 513)), "id: .* limit of 512"),
        (lambda chat: chat.add(make_user_message("x", id="长" * 500)), "id: .* limit of 1,280"),
        (lambda chat: chat.search("x" * 1_000_001), "query: .* limit of 1,000,000"),
        (lambda chat: chat.context("x" * 1_000_001), "query.* limit of 1,000,000"),
    ],
)
def test_input_over_limit_is_rejected(memory, chat, call, error):
    with pytest.raises(InputError, match=error):
        call(chat)
    assert memory.tenants() == []


def test_input_at_limit_is_stored_and_searchable(store):
    chat = store.open(background=False).user("u" * 512).session("s" * 512)
    text = ("All work and no play. " * 50_000)[: 1_000_000 - 8] + " A8812-X"
    chat.add(make_user_message(text, id="i" * 512, metadata=make_nested_dict(32)))
    assert (chat.messages()[0].text, chat.messages()[0].metadata) == (text, make_nested_dict(32))
    assert "A8812-X" in chat.search("A8812-X")[0].text


def test_peak_memory_is_linear_in_message_size(open_memory):
    def measure_peak_bytes(sentence_count):
        memory = open_memory(background=False)
        chat = memory.user("alice").session("chat")
        tracemalloc.start()
        chat.add(make_user_message(" ".join(f"Parcel {number} is late." for number in range(sentence_count))))
        memory.flush()
        chat.context("Which parcel is late?")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(10)  # excludes one-time initialization from the measurement
    assert measure_peak_bytes(3000) < 12 * measure_peak_bytes(300)


def serve_many_tenants(store):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    with store.open(background=False) as memory:
        users = [memory.tenant(str(number)).user("alice") for number in range(200)]
        for number, user in enumerate(users):
            user.session("chat").add(make_user_message(f"parcel {number}"))
        assert memory.flush() == ()
        answers = [user.search("parcel", threshold=0) for user in users]
        assert [[hit.text for hit in hits] for hits in answers] == [[f"parcel {n}"] for n in range(200)]
        assert answers[0].route == "chroma"
        assert psutil.Process().num_fds() < len(users)


def test_open_file_count_is_independent_of_tenant_count(local_store):
    local_store.start_process(serve_many_tenants)
    local_store.join_processes()


def test_query_plans_have_no_full_table_or_scope_scan(local_store):
    """SQLite has no statistics here, so it would choose the same plans for a store of any size."""
    memory, statements, history = local_store.open(background=False), {}, []
    alice = memory.user("alice")

    def run_workload():
        alice.session("chat").add(
            make_user_message(f"My order number is A{n}-X.", id=f"{n}{len(history)}") for n in range(30)
        )
        memory.tenant("default").knowledge.add("Refunds take a week.", id=str(len(history)))
        assert memory.flush() == ()
        alice.search("order")
        alice.session("chat").context("What is my order number?")
        alice.session("chat").messages(last=5)

    def count_scope_loads():
        return sum(bool(re.search(r"segments\.postings.*FROM|group_concat", text, re.S)) for text in history)

    def record_statement(_connection, _cursor, statement, parameters, _context, _many):
        history.append(statement)
        statements[statement] = parameters[0] if isinstance(parameters, list) else parameters

    run_workload()
    alice.session("chat").forget_message("00")  # invalidates the cache for the next search
    memory.flush()
    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", record_statement)
    try:
        run_workload()
        load_count = count_scope_loads()
        run_workload()
        assert count_scope_loads() == load_count > 0  # a cached scope is not loaded again
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", record_statement)
    with closing(sqlite3.connect(local_store.path / "record.sqlite3")) as connection:
        steps = {
            (step, statement)
            for statement, parameters in statements.items()
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
        }
    # SQLite reports a statement's own VALUES list as a scan, in wording that depends on its version.
    full_scan_pattern = re.compile(
        r"^SCAN (?!(?:\d+ )?CONSTANT ROWS?$|\d+-ROW VALUES CLAUSE$)|\((scope_id|source_id|tenant)=\?\)"
    )
    # These indexes contain only the rows that await a job.
    pending_work_pattern = re.compile("_to_embed|_to_digest|_to_profile|index_queue|segments_without_vectors")
    # Loading a scope reads all its segments and chunk ids, and a write seeks the scope's last segment.
    scope_load_pattern = re.compile(r"segments_by_scope|COVERING INDEX passages_by_scope")
    assert len(statements) > 30
    assert [
        pair
        for pair in steps
        if full_scan_pattern.search(pair[0])
        and not pending_work_pattern.search(pair[0])
        and not (scope_load_pattern.search(pair[0]) and re.search("FROM segments|group_concat", pair[1]))
    ] == []
