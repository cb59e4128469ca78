"""Access to the scope index, patches of its limits, and random text to index."""

from contextlib import contextmanager

import numpy as np

from memory_engine.extraction.profile.detection import StatementDetector
from memory_engine.index import index_updates, passage_table
from memory_engine.index.scope_cache import CachedScope
from memory_engine.storage import deletion_log, scopes, segments
from memory_engine.text.terms import extract_terms
from tests.support.internals import get_scope_cache

WORDS = "kettle refund parcel garden violin ticket yesterday invoice 退款 昨天 INC-40417-B Friday".split()


def generate_text(rng):
    sentence_count = rng.choice([1, 1, 1, 20])
    return " ".join(" ".join(rng.choices(WORDS, k=rng.randint(1, 8))) + "." for _ in range(sentence_count))


def set_index_limits(monkeypatch, segment_size, retained_revisions=deletion_log.RETAINED_REVISIONS):
    monkeypatch.setattr(segments, "SEGMENT_SIZE", segment_size)
    monkeypatch.setattr(deletion_log, "RETAINED_REVISIONS", retained_revisions)


@contextmanager
def hide_segments(monkeypatch):
    """Make scopes load from the `passages` and `vectors` tables alone."""
    with monkeypatch.context() as patch:
        patch.setattr(segments, "read_segments", lambda *_: [])
        yield


def record_tokenized_texts(monkeypatch):
    """Return a list that receives every passage text that a scope index tokenizes."""
    texts = []
    for module in (index_updates, passage_table):
        monkeypatch.setattr(module, "extract_terms", lambda text: texts.append(text) or extract_terms(text))
    return texts


def record_classified_turns(monkeypatch):
    """Return a list that receives the turn of every message that is searched for profile statements."""
    turns, detect_statements = [], StatementDetector.detect_statements

    def record_turns(detector, messages, *arguments):
        turns.extend(message.turn for message in messages)
        return detect_statements(detector, messages, *arguments)

    monkeypatch.setattr(StatementDetector, "detect_statements", record_turns)
    return turns


def describe_scope_index(memory, user, terms, timezone, query_vector, *, use_cache):
    """Return everything that retrieval reads from the cached or a newly loaded index of a user's chats."""
    database = memory._runtime.graph.retriever._database
    with database.connect_autocommit() as connection:
        scope = scopes.load_scope_snapshot(connection, "default", user).scopes[user, "chat"]
    with get_scope_cache(memory).use_scope(scope.id) as cached:
        cached = cached if use_cache else CachedScope(scope.id)
        cached.refresh_to_revision(database, scope)
        index, keywords = cached.index, cached.index.keyword_index
        rows, speaker_by_id = (
            np.arange(len(index)),
            {id: name for name, id in index.speaker_id_by_name.items()},
        )
        columns = ("previous_rows", "next_rows", "turns", "role_ids", "timestamps")
        description = {
            "passages": [passage._replace(chunk=None) for passage in index.passages],
            "sources": index.sources,
            "first_rows": index.first_row_by_source_name,
            "pending_rows": index.pending_rows,
            "speakers": (
                set(speaker_by_id.values()),
                [speaker_by_id.get(id) for id in index.speaker_ids.values],
            ),
            "scores": keywords.search(dict.fromkeys(terms, 1.0)).scores,
            "frequencies": keywords.get_document_frequencies(terms),
            "term_rows": [keywords.find_rows(term).tolist() for term in terms],
            "cues": index.get_cue_flags(rows),
            "dates": sorted(index.get_date_mentions(timezone).tolist()),
            **{name: getattr(index, name).values.tolist() for name in columns},
            **{level: ids.values.tolist() for level, ids in index.group_ids.items()},
            **{f"{level}_lengths": index.get_group_lengths(level)[0] for level in index.group_ids},
        }
        if cached.dimension:
            vectors = cached.load_vector_index(database)
            description["vectors"] = vectors.get_vectors(rows)
            chunk_rows = np.sort(vectors.find_nearest_chunks(query_vector, len(index), None))
            description["chunks"] = chunk_rows.tolist()
            description["chunk_vectors"] = vectors._chunk_vectors.get_vectors(index.slots.values[chunk_rows])
        return description


def assert_same_index(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        if isinstance(values, np.ndarray):
            np.testing.assert_allclose(actual[name], values, atol=2e-3, err_msg=name)
        else:
            assert actual[name] == values, name
