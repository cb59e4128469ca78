"""Table definitions.

Any change requires a migration; a test compares the two. Where a column has a `key`, the key is its name in
Python and the first argument is its name in SQL.
"""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

FORMAT_VERSION = "2"
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class JsonText(TypeDecorator[Any]):
    """JSON stored as text, because PostgreSQL's jsonb rejects NUL characters and reorders keys."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else _JSON_ENCODER.encode(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


_ID_TYPE = BigInteger().with_variant(Integer, "sqlite")
sql_metadata = MetaData()


def _define_autoincrement_table(name: str, *items: Column[Any] | Index) -> Table:
    """Define a table that never reuses an id, so that a cached id cannot refer to a different row."""
    return Table(
        name, sql_metadata, Column("id", _ID_TYPE, primary_key=True), *items, sqlite_autoincrement=True
    )


def _define_foreign_key(name: str, table: str, *, nullable: bool = False) -> Column[int]:
    return Column(name, _ID_TYPE, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=nullable)


def _define_partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


meta = Table(
    "meta", sql_metadata, Column("key", Text, primary_key=True), Column("value", Text, nullable=False)
)

# The unit of search: a user's conversations, a user's documents, or a tenant's documents (user is "").
scopes = _define_autoincrement_table(
    "scopes",
    Column("tenant", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("settings", JsonText),
    Column("revision", BigInteger, nullable=False),  # incremented by every write
    Column("epoch", BigInteger, nullable=False),  # incremented by an edit or deletion; invalidates caches
    Column("facts_revision", BigInteger),  # `revision` at the last change to the explicit facts
    Column("embed_due", Double),
    Column("digest_due", Double),
    Column("erasure_count", BigInteger, nullable=False, server_default="0"),
    Index("scopes_by_name", "tenant", "user", "kind", unique=True),
    _define_partial_index("scopes_with_settings", "user", where="settings IS NOT NULL"),
    _define_partial_index("scopes_to_embed", "embed_due", where="embed_due IS NOT NULL"),
    _define_partial_index("scopes_to_digest", "digest_due", where="digest_due IS NOT NULL"),
)

# A session or a document.
sources = _define_autoincrement_table(
    "sources",
    _define_foreign_key("scope_id", "scopes"),
    Column("name", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("active_at", Double, nullable=False),
    Column("last_turn", Integer, nullable=False),
    Column("tags", JsonText),
    Column("policy", JsonText),
    Column("about", JsonText, key="attributes"),  # a document's title, source and metadata
    Column("summary", JsonText),
    Column("facts_through", Integer, nullable=False),
    Column("topic", Text, key="tracker_state"),  # serialized `EntityTracker` state
    Column("digest_version", BigInteger, key="checkpoint_version", nullable=False),
    Column("digest_due", Double),
    Column("profile_through", Integer, nullable=False, server_default="0"),  # the last classified turn
    # After an edit, the turns in this range are still classified, although `profile_through` precedes them.
    Column("profile_skip_after", Integer, nullable=False, server_default="0"),
    Column("profile_skip_through", Integer, nullable=False, server_default="0"),
    _define_partial_index("sources_to_profile", "scope_id", where="profile_through < last_turn"),
    Index("sources_by_name", "scope_id", "name", unique=True),
    Index("sources_by_revision", "scope_id", "revision"),
    _define_partial_index("sources_to_digest", "scope_id", "digest_due", where="digest_due IS NOT NULL"),
)

# A message, or a block of a document.
entries = _define_autoincrement_table(
    "entries",
    _define_foreign_key("source_id", "sources"),
    Column("turn", Integer, nullable=False),
    Column("key", Text, nullable=False),
    Column("voice", Text, key="effective_role", nullable=False),
    Column("speaker", Text),
    Column("at", Double, nullable=False),
    Column("stored_at", Double, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("anchor", Boolean, nullable=False),
    Column("place", JsonText),  # a block's headings and page
    Column("metadata", JsonText),
    Column("payload", JsonText, nullable=False),
    Column("fingerprint", BigInteger),  # of the content; NULL until history matching reads the session
    Column("reply_hash", BigInteger),  # of the response id, if history matching stored the message as a reply
    _define_partial_index("entries_by_fingerprint", "fingerprint", "id", where="fingerprint IS NOT NULL"),
    _define_partial_index("entries_by_reply_hash", "reply_hash", "id", where="reply_hash IS NOT NULL"),
    Index("entries_by_turn", "source_id", "turn", unique=True),
    Index("entries_by_key", "source_id", "key", unique=True),
    Index("entries_by_voice", "source_id", "effective_role", "anchor", "turn"),
)

passages = _define_autoincrement_table(
    "passages",
    Column("scope_id", _ID_TYPE, nullable=False),
    _define_foreign_key("source_id", "sources"),
    Column("entry_id", _ID_TYPE, nullable=False),
    Column("position", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("digest", BigInteger, key="content_hash", nullable=False),  # the key into `vectors`
    Column("chunk", _ID_TYPE),  # the id of the chunk's first passage; NULL until it has been embedded
    Column("text", Text, nullable=False),
    Index("passages_in_order", "source_id", "entry_id", "position"),
    Index("passages_by_revision", "scope_id", "revision"),
    Index("passages_by_digest", "scope_id", "content_hash"),
    Index("passages_by_scope", "scope_id", "id", "chunk"),
    _define_partial_index("passages_by_chunk", "chunk", where="chunk IS NOT NULL"),
    _define_partial_index(
        "passages_to_embed", "scope_id", "source_id", "entry_id", "position", where="chunk IS NULL"
    ),
)

# The packed index of the passages of a scope with ids from `first_id` to `last_id`.
segments = _define_autoincrement_table(
    "segments",
    _define_foreign_key("scope_id", "scopes"),
    *(Column(name, _ID_TYPE, nullable=False) for name in ("first_id", "last_id", "generation", "version")),
    Column("speakers", JsonText),
    *(
        Column(name, LargeBinary)
        for name in "records term_hashes term_offsets postings date_mentions texts chunk_vectors".split()
    ),
    Index("segments_by_scope", "scope_id", "last_id"),
    Index("segments_by_version", "version"),
    _define_partial_index("segments_without_vectors", "id", where="chunk_vectors IS NULL"),
)

deletion_log = Table(
    "deletion_log",
    sql_metadata,
    _define_foreign_key("scope_id", "scopes"),
    Column("revision", BigInteger, nullable=False),
    Column("source_id", _ID_TYPE),
    Column("entry_id", _ID_TYPE),
    Index("deletion_log_by_revision", "scope_id", "revision"),
)

# One float16 vector per distinct text in a scope. `vector` is empty if embedding the text failed.
vectors = Table(
    "vectors",
    sql_metadata,
    _define_foreign_key("scope_id", "scopes"),
    Column("digest", BigInteger, key="content_hash", nullable=False),
    Column("vector", LargeBinary, nullable=False),
    Index("vectors_by_digest", "scope_id", "content_hash", unique=True),
)

# Changed or deleted chunks that are not yet synchronized to Chroma.
index_queue = _define_autoincrement_table(
    "index_queue",
    Column("scope_id", _ID_TYPE, nullable=False),  # no foreign key: rows must outlive a deleted scope
    Column("chunk", _ID_TYPE, nullable=False),
    Index("index_queue_by_scope", "scope_id"),
)

# `source_id` is NULL for an explicit fact (one added with `user.facts.add`).
facts = _define_autoincrement_table(
    "facts",
    _define_foreign_key("scope_id", "scopes"),
    _define_foreign_key("source_id", "sources", nullable=True),
    Column("turn", Integer),
    Column("at", Double, nullable=False),
    Column("statement", JsonText, nullable=False),
    Column("personal_key", Text),  # the attribute key, if it applies across sessions
    _define_partial_index(
        "facts_by_personal_key", "scope_id", "personal_key", where="personal_key IS NOT NULL"
    ),
    Index("facts_by_scope", "scope_id", "source_id"),
    Index("facts_by_source", "source_id", "id"),
    Index("facts_by_turn", "source_id", "turn"),
)

# A durable statement in a user message. `key` is the public id of the profile entry.
profile_statements = _define_autoincrement_table(
    "profile_statements",
    Column("scope_id", _ID_TYPE, nullable=False),
    _define_foreign_key("entry_id", "entries"),
    Column("key", Text, nullable=False),
    Column("attributes", JsonText, nullable=False),  # the text, and its location in the message
    Column("scores", LargeBinary, nullable=False),  # float16 label probabilities
    Column("vector", LargeBinary, nullable=False),
    Column("links", JsonText, nullable=False),  # [id, P(replaces), P(repeats)] for rows with a smaller id
    Index("profile_statements_by_scope", "scope_id", "id"),
    Index("profile_statements_by_entry", "entry_id"),
)

# A deleted profile entry, which must not be detected again.
profile_deletions = Table(
    "profile_deletions",
    sql_metadata,
    Column("scope_id", _ID_TYPE, nullable=False),
    _define_foreign_key("entry_id", "entries"),
    Column("key", Text, nullable=False),
    Index("profile_deletions_by_key", "scope_id", "key", unique=True),
    Index("profile_deletions_by_entry", "entry_id"),
)

# The parts of a session's prompt that later prompts must repeat. See `services.prompt_pins`.
prompt_pins = Table(
    "prompt_pins",
    sql_metadata,
    _define_foreign_key("scope_id", "scopes"),
    _define_foreign_key("source_id", "sources"),
    Column("kind", Text, nullable=False),
    Column("turn", Integer, nullable=False),
    Column("header", JsonText, nullable=False),
    Column("body", JsonText),
    Index("prompt_pins_by_source", "source_id", "kind", unique=True),
    Index("prompt_pins_by_scope", "scope_id"),
)

keys = Table(
    "keys",
    sql_metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text),  # NULL once revoked
    Column("name", Text, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("user", Text),
    Column("read_only", Boolean, nullable=False),
    Column("created", Double, nullable=False),
    Index("keys_by_hash", "hash", unique=True),
)
