"""A store records its embedder, and never mixes vectors of different embedders."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from memory_engine import ModelError
from memory_engine.core.settings import DEFAULT_EMBEDDER
from memory_engine.models.spec import EmbedderSpec
from tests.support.embedders import fake_embedder
from tests.support.messages import make_user_message

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXT = "The spare key is under the blue flowerpot."


def make_embedder(shift):
    """Return a lambda whose name and code are the same for every `shift`, but whose vectors differ."""
    return lambda texts: np.roll(fake_embedder(texts), shift, axis=1)


def populate_store(memory):
    memory.user("alice").session("chat").add(make_user_message(TEXT))
    assert memory.flush() == ()
    memory.close()


def get_cosine(memory):
    hits = memory.user("alice").search(TEXT, threshold=0)
    assert hits.degraded == ()
    return hits[0].signals["cosine"]


@pytest.fixture
def execute_sql(tmp_path):
    def execute(statement, *parameters):
        with closing(sqlite3.connect(tmp_path / "store" / "record.sqlite3")) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    return execute


@pytest.fixture
def read_spec(execute_sql):
    return lambda: EmbedderSpec.parse_stored(
        execute_sql("SELECT value FROM meta WHERE key = 'embedder'")[0][0]
    )


def test_new_store_records_complete_default_spec(open_memory, read_spec):
    populate_store(open_memory("store", real=True))
    spec = read_spec()
    assert (spec.name, len(spec.revision), spec.dimension) == (DEFAULT_EMBEDDER, 40, 384)
    assert open_memory("store", real=True).embedder == DEFAULT_EMBEDDER


def test_different_lambda_raises_error_naming_both(open_memory, execute_sql):
    populate_store(open_memory("store", embedder=make_embedder(0)))
    memory = open_memory("store", embedder=make_embedder(1))
    session = memory.user("alice").session("other")
    session.add(make_user_message("Another message."))
    for call in (memory.warmup, lambda: get_cosine(memory), lambda: session.context("Where is the key?")):
        with pytest.raises(ModelError, match=r"<lambda>.*fingerprint=('\w+').*<lambda>.*fingerprint=(?!\1)"):
            call()
    assert memory.flush() == ("embedder",)
    assert execute_sql("SELECT count(*) FROM vectors") == [(1,)]


def test_nondeterministic_function_is_accepted(open_memory):
    rng = np.random.default_rng(0)

    def embed_with_noise(texts):
        return fake_embedder(texts) + rng.normal(scale=0.01, size=(len(texts), 64))

    populate_store(open_memory("store", embedder=embed_with_noise))
    assert get_cosine(open_memory("store", embedder=embed_with_noise)) > 0.99


@pytest.mark.parametrize("field", ["query_prefix", "passage_prefix"])
def test_changed_prefix_raises_until_reindex(open_memory, read_spec, field):
    populate_store(open_memory("store", **{field: "old: "}))
    memory = open_memory("store", **{field: "new: "})
    with pytest.raises(ModelError, match=f"{field}='old: '.*{field}='new: '"):
        get_cosine(memory)
    memory.reindex()
    assert (memory.flush(), getattr(read_spec(), field)) == ((), "new: ")
    assert get_cosine(memory) > 0.8


def test_unset_prefix_defaults_to_stored_prefix(open_memory):
    populate_store(open_memory("store", real=True, query_prefix="note: ", passage_prefix="note: "))
    assert get_cosine(open_memory("store", real=True)) > 0.999


@pytest.mark.parametrize("is_passed_to_reindex", [False, True])
def test_reindex_switches_to_function(open_memory, is_passed_to_reindex):
    populate_store(open_memory("store", embedder=make_embedder(0)))
    replacement = make_embedder(1)
    if is_passed_to_reindex:
        (memory := open_memory("store", real=True)).reindex(replacement)
    else:
        (memory := open_memory("store", embedder=replacement)).reindex()
    assert memory.flush() == ()
    assert get_cosine(memory) > 0.999
    with pytest.raises(ModelError, match="fingerprint"):
        get_cosine(open_memory("store", embedder=make_embedder(0)))


def test_format_1_store_keeps_its_model_until_reindex(open_memory, execute_sql, read_spec):
    populate_store(open_memory("store", embedder=MINILM))
    execute_sql("UPDATE meta SET value = ? WHERE key = 'embedder'", MINILM)
    memory = open_memory("store", real=True)
    assert (memory.embedder, get_cosine(memory) > 0.999) == (MINILM, True)

    memory.user("alice").session("chat").add(make_user_message("A later message."))
    assert (memory.flush(), read_spec().name, read_spec().dimension) == ((), MINILM, 384)

    memory.reindex(DEFAULT_EMBEDDER)
    assert (memory.flush(), memory.embedder, get_cosine(memory) > 0.999) == ((), DEFAULT_EMBEDDER, True)


def test_specs_with_different_revisions_are_incompatible():
    first, second = (EmbedderSpec(name="acme/model", revision=revision) for revision in "ab")
    assert not first.is_compatible_with(second)
