"""Upgrade format 1 to format 2."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    _add_history_columns()
    _add_index_tables()
    _add_profile_tables()
    _add_prompt_pins()
    _reset_facts()


def _add_history_columns() -> None:
    """Add the columns of history matching, which fills them when it first reads a session."""
    for column in ("fingerprint", "reply_hash"):
        condition = sa.text(f"{column} IS NOT NULL")
        op.add_column("entries", sa.Column(column, sa.BigInteger(), nullable=True))
        op.create_index(
            f"entries_by_{column}",
            "entries",
            [column, "id"],
            sqlite_where=condition,
            postgresql_where=condition,
        )


def _add_index_tables() -> None:
    """Add the segments and the deletion log. A job builds the segments and splits changed entries again."""
    id_type, has_no_vectors = (
        sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
        sa.text("chunk_vectors IS NULL"),
    )
    blob_names = "records term_hashes term_offsets postings date_mentions texts chunk_vectors".split()
    op.create_index("passages_by_scope", "passages", ["scope_id", "id", "chunk"])
    op.create_table(
        "segments",
        sa.Column("id", id_type, primary_key=True),
        sa.Column("scope_id", id_type, sa.ForeignKey("scopes.id", ondelete="CASCADE"), nullable=False),
        *(
            sa.Column(name, id_type, nullable=False)
            for name in ("first_id", "last_id", "generation", "version")
        ),
        sa.Column("speakers", sa.Text()),
        *(sa.Column(name, sa.LargeBinary()) for name in blob_names),
        sqlite_autoincrement=True,
    )
    op.create_index("segments_by_scope", "segments", ["scope_id", "last_id"])
    op.create_index("segments_by_version", "segments", ["version"])
    op.create_index(
        "segments_without_vectors",
        "segments",
        ["id"],
        sqlite_where=has_no_vectors,
        postgresql_where=has_no_vectors,
    )
    op.create_table(
        "deletion_log",
        sa.Column("scope_id", id_type, sa.ForeignKey("scopes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("source_id", id_type),
        sa.Column("entry_id", id_type),
    )
    op.create_index("deletion_log_by_revision", "deletion_log", ["scope_id", "revision"])
    op.execute("""
        INSERT INTO segments (scope_id, first_id, last_id, generation, version)
        SELECT scope_id, min(id), max(id), 0, 0
        FROM (
            SELECT scope_id, id, (row_number() OVER (PARTITION BY scope_id ORDER BY id) - 1) / 2048 AS segment
            FROM passages
        ) AS numbered
        GROUP BY scope_id, segment HAVING count(*) = 2048
    """)
    op.execute("""
        INSERT INTO meta (key, value)
        SELECT 'resplit_through', CAST(id AS TEXT) FROM entries ORDER BY id DESC LIMIT 1
    """)


def _add_profile_tables() -> None:
    """Add the profile's tables, and make the embedding job due so that it classifies the stored messages."""
    id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    for name in ("profile_through", "profile_skip_after", "profile_skip_through"):
        op.add_column("sources", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
    is_pending = sa.text("profile_through < last_turn")
    op.create_index(
        "sources_to_profile", "sources", ["scope_id"], sqlite_where=is_pending, postgresql_where=is_pending
    )
    op.create_table(
        "profile_statements",
        sa.Column("id", id_type, primary_key=True),
        sa.Column("scope_id", id_type, nullable=False),
        sa.Column("entry_id", id_type, sa.ForeignKey("entries.id", ondelete="CASCADE"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("attributes", sa.Text(), nullable=False),
        sa.Column("scores", sa.LargeBinary(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("links", sa.Text(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("profile_statements_by_scope", "profile_statements", ["scope_id", "id"])
    op.create_index("profile_statements_by_entry", "profile_statements", ["entry_id"])
    op.create_table(
        "profile_deletions",
        sa.Column("scope_id", id_type, nullable=False),
        sa.Column("entry_id", id_type, sa.ForeignKey("entries.id", ondelete="CASCADE"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
    )
    op.create_index("profile_deletions_by_key", "profile_deletions", ["scope_id", "key"], unique=True)
    op.create_index("profile_deletions_by_entry", "profile_deletions", ["entry_id"])
    op.execute("UPDATE scopes SET embed_due = 0 WHERE kind = 'chat' AND embed_due IS NULL")


def _add_prompt_pins() -> None:
    """Add the table for the parts of a prompt that later prompts repeat."""
    id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("scopes", sa.Column("erasure_count", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "prompt_pins",
        sa.Column("scope_id", id_type, sa.ForeignKey("scopes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("source_id", id_type, sa.ForeignKey("sources.id", ondelete="CASCADE"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("header", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=True),
    )
    op.create_index("prompt_pins_by_source", "prompt_pins", ["source_id", "kind"], unique=True)
    op.create_index("prompt_pins_by_scope", "prompt_pins", ["scope_id"])


def _reset_facts() -> None:
    """Make the session job extract facts again, except in sessions that have an LLM's. Summaries are kept."""
    op.add_column("facts", sa.Column("personal_key", sa.Text(), nullable=True))
    has_key = sa.text("personal_key IS NOT NULL")
    op.create_index(
        "facts_by_personal_key",
        "facts",
        ["scope_id", "personal_key"],
        sqlite_where=has_key,
        postgresql_where=has_key,
    )
    op.create_index("facts_by_turn", "facts", ["source_id", "turn"])
    # In this pattern "_" matches the colon, which would otherwise start a bind parameter.
    op.execute("""
        UPDATE sources SET facts_through = 0, topic = NULL
        WHERE id NOT IN (SELECT source_id FROM facts WHERE source_id IS NOT NULL AND statement LIKE '{"kind"_"llm"%')
    """)
    op.execute("DELETE FROM facts WHERE source_id IN (SELECT id FROM sources WHERE facts_through = 0)")
    op.execute("""
        UPDATE sources SET digest_due = active_at, digest_version = digest_version + 1
        WHERE last_turn > 0 AND scope_id IN (SELECT id FROM scopes WHERE kind = 'chat')
    """)
    op.execute("UPDATE scopes SET digest_due = 0 WHERE kind = 'chat' AND digest_due IS NULL")
