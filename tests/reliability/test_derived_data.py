"""Erasure, redaction, isolation and export, with every kind of derived data present at once."""

import time
from datetime import timedelta

import pytest

from memory_engine import Block
from memory_engine.importers import export_records, import_files, write_export
from tests.support.index_internals import set_index_limits
from tests.support.messages import (
    make_assistant_message,
    make_small_talk,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)
from tests.support.profiles import add_statements, list_profile_texts

SECRET = "quandong"
STATEMENT = f"I am allergic to {SECRET}."
QUESTION = "Which fruit am I allergic to?"
OPTIONS = {"layout": "cache", "budget": 1500, "threshold": 0}
PHONE = "415-555-0199"


def start_tool_loop(session, **options):
    """Store a question and a tool call, which pins the prompt, and return the prompt's text."""
    session.context(QUESTION, **OPTIONS | options)
    session.add([make_user_message(QUESTION), make_tool_calls("call")])
    session.add(make_tool_result("call", "No records."))
    return session.context(**OPTIONS | options).to_text()


def add_secret_session(user):
    """Store `STATEMENT` where it reaches a segment, the archive, the profile and a pinned summary."""
    chat = user.session("chat")
    chat.add(make_user_message(f"{STATEMENT} It is serious.", id="secret"))
    chat.archive_messages(["secret"])
    chat.add([make_user_message(STATEMENT, id="secret"), make_assistant_message("Noted.")])
    chat.add(make_small_talk(40))
    chat.context("Hello?", **OPTIONS)
    chat.add([make_user_message("Hello?"), make_assistant_message("Hello.")])
    return chat


def expire_chat(tenant):
    """Expire only the session `chat`, by writing to the others later."""
    cutoff_time = time.time()
    time.sleep(0.01)
    for name in ("pinned", "drafted"):
        tenant.user("alice").session(name).add({"role": "system", "content": "Be brief."})
    tenant.configure(expire_after=timedelta(days=1))
    return cutoff_time + timedelta(days=1).total_seconds()


ERASURES = {
    "message": lambda memory: memory.user("alice").session("chat").forget_message("secret"),
    "session": lambda memory: memory.user("alice").session("chat").forget(),
    "user": lambda memory: memory.user("alice").forget(),
    "tenant": lambda memory: memory.tenant("default").forget(),
    "expiry": lambda memory: memory.expire(now=expire_chat(memory.tenant("default"))),
}


def assert_erased(store, erase, *, other_memory):
    """Assert that `erase` removes `SECRET` from the pins, and from the drafts and caches of `other_memory`."""
    alice = other_memory.user("alice")
    assert SECRET in start_tool_loop(alice.session("pinned"))
    alice.session("drafted").add(make_small_talk(1))
    assert SECRET in alice.session("drafted").context(QUESTION, **OPTIONS).to_text()
    erase()
    alice.session("drafted").add([make_user_message(QUESTION), make_tool_calls("call")])
    alice.session("drafted").add(make_tool_result("call", "No records."))
    assert store.find_files_containing(SECRET) == []
    results = [
        *(alice.session(name).context(**OPTIONS) for name in ("pinned", "drafted")),
        alice.session("chat").context(QUESTION, **OPTIONS),
        alice.search("quadnong", threshold=0, limit=99),
        alice.profile.list(include_superseded=True),
    ]
    assert SECRET not in repr(results) + "".join(context.to_text() for context in results[:3])
    assert other_memory.flush() == ()
    assert store.find_files_containing(SECRET) == []


@pytest.mark.parametrize("erasure", ERASURES)
def test_erasure_reaches_derived_data(local_store, monkeypatch, erasure):
    set_index_limits(monkeypatch, segment_size=16)
    memory, other_memory = (local_store.open(model=None, background=False, debug=True) for _ in range(2))
    add_secret_session(other_memory.user("alice"))
    assert other_memory.flush() == ()
    assert list_profile_texts(other_memory.user("alice")) == [STATEMENT]
    assert_erased(local_store, lambda: ERASURES[erasure](memory), other_memory=other_memory)


@pytest.mark.parametrize("owner", ["user", "tenant"])
def test_document_deletion_reaches_derived_data(local_store, monkeypatch, owner):
    set_index_limits(monkeypatch, segment_size=4)
    memory, other_memory = (local_store.open(model=None, background=False, debug=True) for _ in range(2))
    knowledge = (memory.user("alice") if owner == "user" else memory.tenant("default")).knowledge
    knowledge.add(f"# Fruit\n\nSome people are allergic to the fruit {SECRET}.", id="fruit")
    knowledge.add([Block(f"Parcel {number} is late.") for number in range(8)], id="parcels")
    assert other_memory.flush() == ()
    assert_erased(local_store, lambda: knowledge.delete("fruit"), other_memory=other_memory)


def test_deleted_profile_entry_leaves_pinned_prompts(local_store):
    memory, other_memory = (local_store.open(model=None, background=False) for _ in range(2))
    loop = add_statements(other_memory.user("alice"), STATEMENT).session("loop")
    assert SECRET in start_tool_loop(loop, max_hits=0)
    memory.user("alice").profile.delete(memory.user("alice").profile.list()[0].id)
    assert SECRET not in loop.context(**OPTIONS, max_hits=0).to_text()


def test_forget_message_derives_nothing_from_the_archive(open_memory):
    prompts = []
    memory = open_memory(
        llm=lambda prompt: prompts.append(prompt) or "none", llm_facts=True, background=False
    )
    chat = memory.user("alice").session("chat")
    chat.add([make_user_message("Hello.", id="a"), make_user_message(f"My phone is {PHONE}.", id="b")])
    chat.archive_messages(["a", "b"])
    chat.add(make_user_message("Hello again.", id="a"))
    chat.forget_message("a")
    chat.archive.edit("b", f"My phone number is {PHONE}.")
    assert memory.flush() == ()
    assert (memory.stats().facts, memory.user("alice").search("phone", threshold=0)) == (0, [])
    assert PHONE not in "".join(prompts)


def test_archive_does_not_outlive_its_session(open_memory):
    memory = open_memory(background=False)
    memory.tenant("default").configure(expire_after=timedelta(days=1))
    chat = memory.user("alice").session("chat")
    chat.add([make_user_message("Hello.", id="a"), make_user_message(STATEMENT, id="b")])
    chat.archive_messages(["a", "b"])
    chat.add(make_user_message("Hello again.", id="a"))
    expiry_time = time.time() + timedelta(days=1).total_seconds()
    chat.forget_message("a")
    memory.expire(now=expiry_time)
    assert memory.user("alice").sessions() == []


@pytest.mark.parametrize(
    "live_item",
    [
        {"text": f"Ask {SECRET}@example.com."},
        {"title": f"{SECRET}@example.com", "text": "Closed. " * 2000},
        {"title": "Desk", "source": f"mailto:{SECRET}@example.com", "text": "Closed."},
    ],
)
def test_redaction_reaches_derived_data(local_store, monkeypatch, live_item):
    set_index_limits(monkeypatch, segment_size=4)
    memory, email = local_store.open(model=None, background=False, debug=True), f"{SECRET}@example.com"
    memory.tenant("default").configure(redaction={"presets": ["email"]})
    alice = memory.user("alice")
    chat = add_statements(alice, f"My email is {email}.", metadata={"title": email}).session("s0")
    chat.edit("m", f"My email address is {email}.")
    chat.add([make_user_message(f"Write to {email}.", id="old"), *make_small_talk(4)])
    chat.archive_messages(["old"])
    alice.facts.add(f"Her email is {email}")
    assert memory.flush() == ()
    clinic = {"title": "Clinic", "text": "It is far. " * 60, "score": 1}
    assert "Clinic" in start_tool_loop(chat, live=[clinic, live_item | {"score": 0}])
    assert local_store.find_files_containing(SECRET) == []


@pytest.mark.parametrize("text", [STATEMENT, "我对花生过敏。"])
def test_only_the_users_words_become_profile_entries(open_memory, text):
    memory = open_memory(embedder=None, background=False)
    user = memory.user("alice")
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    user.session("chat").add(
        [
            make_user_message([document, {"type": "text", "text": "What does this say?"}]),
            make_assistant_message(f"<think>{text}</think>One moment.", reasoning_content=text),
            make_user_message([{"type": "search_result", "content": [{"type": "text", "text": text}]}]),
            make_user_message([document, {"type": "text", "text": "I live in Leeds."}]),
            make_user_message(text, id="replaced"),
        ]
    )
    user.session("chat").archive_messages(["replaced"])
    assert list_profile_texts(user) == ["I live in Leeds."]
    assert memory.flush() == ()
    assert list_profile_texts(add_statements(user, text)) == [text, "I live in Leeds."]


@pytest.mark.parametrize(("tenant", "user"), [("default", "bob"), ("other", "alice")])
def test_results_do_not_depend_on_other_owners(open_memory, monkeypatch, tenant, user):
    def describe_results(memory):
        owner = memory.tenant(tenant).user(user)
        add_statements(owner, "I live in Leeds.", "The quadnong jam is sold out.")
        assert memory.flush() == ()
        hits = [owner.search(query, threshold=0, now="2026-01-01") for query in ("quandong", "allergic")]
        context = owner.session("pinned").context(QUESTION, now="2026-01-01", **OPTIONS)
        return [[(hit.text, hit.score) for hit in result] for result in hits], context.to_text()

    set_index_limits(monkeypatch, segment_size=16)
    shared_memory = open_memory(embedder=None, background=False)
    add_secret_session(alice := shared_memory.user("alice"))
    add_statements(alice, "We moved to Bristol last month.", at="2025-12-01")
    assert SECRET in start_tool_loop(alice.session("pinned"))
    assert SECRET in alice.search("quadnong")[0].text
    assert describe_results(shared_memory) == describe_results(open_memory(embedder=None, background=False))


def test_export_round_trips_archives_documents_and_profile(open_memory, tmp_path):
    memory, copy = (open_memory(embedder=None, background=False) for _ in range(2))
    alice = add_statements(memory.user("alice"), "I live in Leeds.", "We moved to Bristol last month.")
    chat = add_secret_session(alice)
    chat.configure(layout="cache", tool_tokens=100, profile=False)
    chat.add(
        make_assistant_message("<think>Hm.</think>Yes.", reasoning_content="Hm.", extra_content={"a": 1})
    )
    alice.profile.delete(alice.profile.list()[-1].id)
    content = b'<h1 id="prices">Prices</h1><table><tr><th>Fruit<th>Price<tr><td>Fig<td>3</table>'
    alice.knowledge.add_file("prices.html", content=content, source="https://example.com/prices")
    records = list(export_records(memory, tenant="default"))
    write_export(records, tmp_path / "export.jsonl")
    assert not import_files(copy, [tmp_path / "export.jsonl"]).problems
    assert list(export_records(copy, tenant="default")) == records
    results = [
        (
            user.profile.list(include_superseded=True),
            [(hit.session, hit.text) for hit in user.search(SECRET)],
            [(hit.url, hit.text) for hit in user.knowledge.search("fig price")],
        )
        for user in (alice, copy.user("alice"))
    ]
    assert all(results[0])
    assert results[0] == results[1]
