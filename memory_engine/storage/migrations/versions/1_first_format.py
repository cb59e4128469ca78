"""Create the format 1 schema."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "index_queue",
        sa.Column("id", ID, nullable=False),
        sa.Column("scope_id", ID, nullable=False),
        sa.Column("chunk", ID, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("index_queue_by_scope", "index_queue", ["scope_id"], unique=False)
    op.create_table(
        "keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("hash", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=True),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("keys_by_hash", "keys", ["hash"], unique=True)
    op.create_table(
        "meta",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "scopes",
        sa.Column("id", ID, nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("facts_revision", sa.BigInteger(), nullable=True),
        sa.Column("embed_due", sa.Double(), nullable=True),
        sa.Column("digest_due", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("scopes_by_name", "scopes", ["tenant", "user", "kind"], unique=True)
    op.create_index(
        "scopes_to_digest",
        "scopes",
        ["digest_due"],
        unique=False,
        sqlite_where=sa.text("digest_due IS NOT NULL"),
        postgresql_where=sa.text("digest_due IS NOT NULL"),
    )
    op.create_index(
        "scopes_to_embed",
        "scopes",
        ["embed_due"],
        unique=False,
        sqlite_where=sa.text("embed_due IS NOT NULL"),
        postgresql_where=sa.text("embed_due IS NOT NULL"),
    )
    op.create_index(
        "scopes_with_settings",
        "scopes",
        ["user"],
        unique=False,
        sqlite_where=sa.text("settings IS NOT NULL"),
        postgresql_where=sa.text("settings IS NOT NULL"),
    )
    op.create_table(
        "sources",
        sa.Column("id", ID, nullable=False),
        sa.Column("scope_id", ID, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("active_at", sa.Double(), nullable=False),
        sa.Column("last_turn", sa.Integer(), nullable=False),
        sa.Column("tags", sa.Text(), nullable=True),
        sa.Column("policy", sa.Text(), nullable=True),
        sa.Column("about", sa.Text(), nullable=True),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.Column("facts_through", sa.Integer(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=True),
        sa.Column("digest_version", sa.BigInteger(), nullable=False),
        sa.Column("digest_due", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["scope_id"], ["scopes.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("sources_by_name", "sources", ["scope_id", "name"], unique=True)
    op.create_index("sources_by_revision", "sources", ["scope_id", "revision"], unique=False)
    op.create_index(
        "sources_to_digest",
        "sources",
        ["scope_id", "digest_due"],
        unique=False,
        sqlite_where=sa.text("digest_due IS NOT NULL"),
        postgresql_where=sa.text("digest_due IS NOT NULL"),
    )
    op.create_table(
        "vectors",
        sa.Column("scope_id", ID, nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["scope_id"], ["scopes.id"], ondelete="CASCADE"),
    )
    op.create_index("vectors_by_digest", "vectors", ["scope_id", "digest"], unique=True)
    op.create_table(
        "entries",
        sa.Column("id", ID, nullable=False),
        sa.Column("source_id", ID, nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("voice", sa.Text(), nullable=False),
        sa.Column("speaker", sa.Text(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("stored_at", sa.Double(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("anchor", sa.Boolean(), nullable=False),
        sa.Column("place", sa.Text(), nullable=True),
        sa.Column("metadata", sa.Text(), nullable=True),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("entries_by_key", "entries", ["source_id", "key"], unique=True)
    op.create_index("entries_by_turn", "entries", ["source_id", "turn"], unique=True)
    op.create_index("entries_by_voice", "entries", ["source_id", "voice", "anchor", "turn"], unique=False)
    op.create_table(
        "facts",
        sa.Column("id", ID, nullable=False),
        sa.Column("scope_id", ID, nullable=False),
        sa.Column("source_id", ID, nullable=True),
        sa.Column("turn", sa.Integer(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("statement", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["scope_id"], ["scopes.id"], ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("facts_by_scope", "facts", ["scope_id", "source_id"], unique=False)
    op.create_index("facts_by_source", "facts", ["source_id", "id"], unique=False)
    op.create_table(
        "passages",
        sa.Column("id", ID, nullable=False),
        sa.Column("scope_id", ID, nullable=False),
        sa.Column("source_id", ID, nullable=False),
        sa.Column("entry_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("chunk", ID, nullable=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "passages_by_chunk",
        "passages",
        ["chunk"],
        unique=False,
        sqlite_where=sa.text("chunk IS NOT NULL"),
        postgresql_where=sa.text("chunk IS NOT NULL"),
    )
    op.create_index("passages_by_digest", "passages", ["scope_id", "digest"], unique=False)
    op.create_index("passages_by_revision", "passages", ["scope_id", "revision"], unique=False)
    op.create_index("passages_in_order", "passages", ["source_id", "entry_id", "position"], unique=False)
    op.create_index(
        "passages_to_embed",
        "passages",
        ["scope_id", "source_id", "entry_id", "position"],
        unique=False,
        sqlite_where=sa.text("chunk IS NULL"),
        postgresql_where=sa.text("chunk IS NULL"),
    )
