"""Replacing the passages that store format 1 split from raw text instead of searchable text.

The `resplit_through` meta key holds the highest entry id that has not been checked.
"""

from sqlalchemy import Connection

from memory_engine.core.messages import Message
from memory_engine.services import source_writes
from memory_engine.storage import entries, meta, passages, scopes, sources
from memory_engine.storage.database import Database
from memory_engine.storage.entries import StoredEntry
from memory_engine.text.block_passages import split_block_passages
from memory_engine.text.passages import split_passages
from memory_engine.text.searchable import extract_searchable_text, replace_binary_data

_IDS_PER_BATCH = 1000


def list_upgrade_batches(connection: Connection) -> set[int]:
    """Return a negative id for each batch that remains."""
    return set(range(-1, -1 - int(meta.get_value(connection, "resplit_through") or 0), -_IDS_PER_BATCH))


def upgrade_next_batch(database: Database) -> bool:
    """Check the next range of entries, newest first. Return False if none remains."""
    with database.connect_autocommit() as connection:
        if (cursor := meta.get_value(connection, "resplit_through")) is None:
            return False
        next_cursor = int(cursor) - _IDS_PER_BATCH
        batch = entries.list_id_range(connection, next_cursor + 1, int(cursor))
    for entry in batch:
        if _split_if_changed(entry) is not None:
            with database.write_transaction() as connection:
                _replace_passages(connection, entry.scope_id, entry.id)
    with database.write_transaction() as connection:
        if next_cursor > 0:
            meta.compare_and_swap(connection, "resplit_through", cursor, str(next_cursor))
        else:
            meta.delete_value(connection, "resplit_through")
    return True


def _split_if_changed(entry: StoredEntry) -> list[str] | None:
    """Return the passages of `entry`, or None if they are those of its raw text."""
    if isinstance(entry.payload, str):
        texts = split_block_passages(replace_binary_data(entry.payload))
        return None if texts == split_passages(entry.payload) else texts
    message = Message.model_validate(entry.payload)
    text = extract_searchable_text(message)
    return None if text == message.text else split_passages(text)


def _replace_passages(connection: Connection, scope_id: int, entry_id: int) -> None:
    """Lock the scope, and replace the passages of the entry if it still has outdated ones."""
    if scopes.increment_revision(connection, scope_id) is None:
        return
    for entry in entries.list_id_range(connection, entry_id, entry_id):
        stored_texts = passages.list_entry_texts(connection, entry.source_id, entry.id)
        if stored_texts and (texts := _split_if_changed(entry)) is not None and texts != stored_texts:
            scope = scopes.begin_change(connection, scopes.get_scope_name(connection, scope_id))
            source = sources.get_by_ids(connection, [entry.source_id])[entry.source_id]
            source_writes.replace_passages(connection, scope, source, entry, texts)
