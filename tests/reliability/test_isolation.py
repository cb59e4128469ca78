"""Tenant and user isolation of text, vectors and scoring statistics."""

import itertools
import os
import sqlite3
import sys
from contextlib import closing

import chromadb
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.support.messages import make_user_message

NOW = "2026-03-02T12:00:00Z"
TENANTS = ["a", "a:b", "A"]
USERS = ["b:c", "c", "../'用户%"]
tenants, users, sessions = st.sampled_from(TENANTS), st.sampled_from(USERS), st.sampled_from(["s", "c/s"])
sentences = st.lists(st.sampled_from(["refund", "parcel", "late", "退款", "A8812-X"]), min_size=1, max_size=4)


class IsolationStateMachine(RuleBasedStateMachine):
    """Compare the store with a reference model. Texts are unique, and a mutation must not change other users' scores."""

    def __init__(self, memory):
        super().__init__()
        self.memory, self.numbers = memory, itertools.count()
        self.chats, self.documents, self.scores = {}, {}, {}
        for tenant in memory.tenants():
            memory.tenant(tenant).forget()
        for tenant, user in itertools.product(TENANTS, USERS[:2]):
            self.add(tenant, user, "s", [["refund"], ["parcel", "late"]])

    def make_unique_text(self, words):
        return f"{' '.join(words)} #{next(self.numbers)}#"

    def get_user_for_mutation(self, tenant, user):
        """Discard the user's recorded scores and return the user's handle."""
        self.scores.pop((tenant, user), None)
        return self.memory.tenant(tenant).user(user)

    @rule(tenant=tenants, user=users, session=sessions, batch=st.lists(sentences, min_size=1, max_size=3))
    def add(self, tenant, user, session, batch):
        texts = [self.make_unique_text(words) for words in batch]
        self.get_user_for_mutation(tenant, user).session(session).add(
            make_user_message(text, at=NOW) for text in texts
        )
        self.chats.setdefault((tenant, user, session), []).extend(texts)

    @rule(tenant=tenants, user=users, session=sessions, words=st.none() | sentences)
    def edit_or_forget_first_message(self, tenant, user, session, words):
        if texts := self.chats.get((tenant, user, session)):
            chat = self.get_user_for_mutation(tenant, user).session(session)
            if words:
                texts[0] = chat.edit(chat.messages()[0].id, self.make_unique_text(words)).text
            else:
                chat.forget_message(chat.messages()[0].id)
                del texts[0]

    @rule(tenant=tenants, words=sentences)
    def replace_document(self, tenant, words):
        self.documents[tenant] = self.make_unique_text(words)
        self.memory.tenant(tenant).knowledge.add(self.documents[tenant], id="policy")

    @rule(ids=st.tuples(tenants, users, sessions), depth=st.sampled_from([3, 2, 1]))
    def forget(self, ids, depth):
        tenant = self.memory.tenant(ids[0])
        (tenant, tenant.user(ids[1]), tenant.user(ids[1]).session(ids[2]))[depth - 1].forget()
        self.chats = {key: texts for key, texts in self.chats.items() if key[:depth] != ids[:depth]}
        self.scores = {
            key: scores for key, scores in self.scores.items() if key[:depth] != ids[: min(depth, 2)]
        }
        if depth == 1:
            self.documents.pop(ids[0], None)

    @rule(tenant=tenants, user=users, session=sessions)
    def check_prompt_isolation(self, tenant, user, session):
        chat = self.memory.tenant(tenant).user(user).session(session)
        assert [message.text for message in chat.messages()] == self.chats.get((tenant, user, session), [])
        prompt = chat.context("refund parcel late", threshold=0).to_text()
        visible = " ".join([*self.get_expected_texts(tenant, user), self.documents.get(tenant, "")])
        for marker in (f"#{number}#" for number in range(next(self.numbers))):
            assert marker in visible or marker not in prompt

    @invariant()
    def check_search_isolation(self):
        assert self.memory.flush() == ()
        for tenant in TENANTS:
            hits = self.memory.tenant(tenant).knowledge.search("refund", threshold=0)
            assert [hit.text for hit in hits] == (
                [self.documents[tenant]] if tenant in self.documents else []
            )
        for tenant, user in itertools.product(TENANTS, USERS):
            search = self.memory.tenant(tenant).user(user).search
            hits = search("late refund", limit=99, threshold=0, unit="message", now=NOW)
            assert sorted(hit.text for hit in hits) == sorted(self.get_expected_texts(tenant, user))
            scores = {hit.text: hit.score for hit in hits}
            assert scores == pytest.approx(self.scores.setdefault((tenant, user), scores), abs=1e-5)

    def get_expected_texts(self, tenant, user):
        return [text for key, texts in self.chats.items() if key[:2] == (tenant, user) for text in texts]


@pytest.mark.parametrize(("vector_search", "example_count"), [("auto", 4), ("chroma", 2)])
def test_random_operations_preserve_isolation(store, vector_search, example_count):
    memory = store.open(vector_search=vector_search, background=False)
    run_state_machine_as_test(
        lambda: IsolationStateMachine(memory),
        settings=settings(max_examples=example_count, stateful_step_count=12),
    )


def test_random_operations_preserve_isolation_in_memory(open_memory):
    memory = open_memory(background=False)
    run_state_machine_as_test(
        lambda: IsolationStateMachine(memory), settings=settings(max_examples=12, stateful_step_count=20)
    )


def test_chroma_hit_ownership_is_verified_against_database(server_store, chroma):
    client = chromadb.HttpClient(chroma.get_url(), settings=chromadb.Settings(anonymized_telemetry=False))
    existing_names = {collection.name for collection in client.list_collections()}
    memory = server_store.open(vector_search="chroma")
    for user in ("alice", "bob"):
        memory.user(user).session("chat").add(make_user_message(f"{user}'s parcel"))
    memory.flush()
    shards = [
        collection
        for collection in client.list_collections()
        if collection.name not in existing_names and collection.count()
    ]
    alice_shard, bob_shard = sorted(shards, key=lambda shard: shard.name)
    bob_entries = bob_shard.get(include=["embeddings"])
    assert bob_shard.get()["documents"] == [None]
    alice_shard.add(bob_entries["ids"], bob_entries["embeddings"], alice_shard.get()["metadatas"])
    hits = memory.user("alice").search("bob's parcel", threshold=0)
    assert ([hit.text for hit in hits], hits.route) == (["alice's parcel"], "chroma")


def test_chroma_stores_no_text_or_ids(local_store):
    with local_store.open() as memory:
        memory.tenant("TENANT-ID").user("USER-ID").session("SESSION-ID").add(
            make_user_message("THE-TEXT", id="MESSAGE-ID")
        )
        memory.flush()
    with closing(sqlite3.connect(local_store.path / "chroma" / "chroma.sqlite3")) as index:
        assert index.execute("SELECT count(*) FROM embeddings").fetchone() == (1,)
    for needle in ("TENANT-ID", "USER-ID", "SESSION-ID", "MESSAGE-ID", "THE-TEXT"):
        assert local_store.find_files_containing(needle) == ["record.sqlite3"]


def run_lifecycle_without_network(store):
    attempts = []

    def block_socket_events(event, arguments):
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
            attempts.append(arguments)
            raise OSError("this test allows no network")

    sys.addaudithook(block_socket_events)
    os.environ.update(ANONYMIZED_TELEMETRY="True", CHROMA_API_IMPL="chromadb.api.fastapi.FastAPI")
    with store.open() as memory:
        alice = memory.user("alice")
        alice.session("chat").add(make_user_message("a parcel"))
        assert (memory.flush(), alice.search("parcel").route) == ((), "chroma")
        alice.session("chat").context("Where is it?")
        alice.forget()
        assert (memory.flush(), memory.doctor()) == ((), [])
    assert attempts == []


def test_lifecycle_opens_no_network_connection(local_store):
    local_store.start_process(run_lifecycle_without_network)
    local_store.join_processes()
