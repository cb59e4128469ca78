"""Writes to sessions and documents, each with the dependent updates, in the caller's transaction."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from memory_engine.core.errors import InputError
from memory_engine.core.messages import AddedMessages, Message
from memory_engine.core.results import Block, Summary
from memory_engine.core.times import convert_from_epoch
from memory_engine.models.counters import TokenCounter
from memory_engine.storage import entries, facts, passages, profile, scopes, sources
from memory_engine.storage.entries import StoredEntry, Transcript
from memory_engine.storage.scopes import Scope
from memory_engine.storage.sources import Source, SummaryCheckpoint
from memory_engine.text.block_passages import split_block_passages
from memory_engine.text.passages import split_passages
from memory_engine.text.searchable import extract_searchable_text, replace_binary_data
from memory_engine.text.titles import prepend_heading_path

type HashedPassages = list[tuple[str, int]]

ARCHIVE_TAG = "replaced-turns"  # messages that are added to a session with this tag are not indexed
_MAX_INTERACTIVE_MESSAGES = 16  # a larger write is scheduled as a bulk import


class PreparedMessage:
    """A message with its token count and passages computed, so that the transaction stays short."""

    def __init__(self, message: Message, count_tokens: TokenCounter) -> None:
        self.message = message
        self.token_count = count_tokens(message.text)
        # A system prompt is the application's text, so it is not indexed.
        texts = [] if message.is_system else split_passages(extract_searchable_text(message))
        self.passages = _hash_passages(texts)


class PreparedDocument:
    """A document with its rows and passages computed, so that the transaction stays short."""

    def __init__(
        self, blocks: Sequence[Block], attributes: dict[str, Any], count_tokens: TokenCounter
    ) -> None:
        self.attributes = attributes
        self.rows = [
            entries.build_block_row(block, turn, attributes["at"], count_tokens(block.text))
            for turn, block in enumerate(blocks, 1)
        ]
        self.passages = [
            _hash_passages(
                split_block_passages(replace_binary_data(row["payload"])), attributes["title"], row["place"]
            )
            for row in self.rows
        ]


def append_messages(
    connection: Connection, scope: Scope, source: Source, prepared_messages: Sequence[PreparedMessage]
) -> AddedMessages:
    """Insert the messages whose ids are not in the session yet, and return all of them as stored."""
    ids = [prepared.message.id for prepared in prepared_messages if prepared.message.id]
    message_by_id = Transcript(connection, source.id, source.name).get_by_ids(ids) if source.last_turn else {}
    now, turn, is_archive = time.time(), source.last_turn, _is_archive(source)
    ordered_ids: list[str] = []
    new_messages: list[Message] = []
    new_passages: list[HashedPassages] = []
    for index, prepared in enumerate(prepared_messages):
        message = prepared.message
        if message.id not in message_by_id:
            turn = max(turn + 1, message.turn)
            message = message.model_copy(
                update={
                    "id": message.id or f"msg_{uuid.uuid4().hex[:20]}",
                    "at": message.at or convert_from_epoch(now),
                    "anchor": message.anchor,
                    "session": source.name,
                    "turn": turn,
                    "tokens": prepared.token_count,
                }
            )
            message_by_id[message.id] = message
            new_messages.append(message)
            new_passages.append([] if is_archive else prepared.passages)
        elif not _has_same_content(message_by_id[message.id], message):
            raise InputError(
                f"messages[{index}].id: {message.id!r} is already in this session, with different content. "
                "Use a new id, or call edit() to change the stored message."
            )
        ordered_ids.append(message.id)
    if new_messages:
        rows = [entries.build_message_row(message) for message in new_messages]
        entry_ids = entries.insert_entries(connection, source.id, rows)
        passages.insert_passages(
            connection, scope, source.id, dict(zip(entry_ids, new_passages, strict=True))
        )
        due = None if is_archive else now  # nothing is derived from an archive
        sources.update_source(connection, scope, source.id, last_turn=turn, active_at=now, digest_due=due)
        for entry_id, message in zip(entry_ids, new_messages, strict=True):
            message_by_id[message.id] = message.model_copy(update={"seq": entry_id})
    if len(new_messages) > _MAX_INTERACTIVE_MESSAGES:
        scopes.deprioritize_jobs(connection, scope)
    return AddedMessages(
        (message_by_id[message_id] for message_id in ordered_ids),
        new=(message_by_id[message.id] for message in new_messages),
    )


def replace_message(
    connection: Connection, scope: Scope, source: Source, original: Message, replacement: PreparedMessage
) -> Message:
    """Replace the content of `original`, invalidate what was derived from it, and return the result."""
    content_hashes = _remove_passages(connection, scope, source, original.seq)
    fields = {name: getattr(original, name) for name in ("id", "at", "anchor", "session", "turn", "seq")}
    message = replacement.message.model_copy(update=fields | {"tokens": replacement.token_count})
    entries.replace_message(connection, message)
    profile.delete_message_statements(connection, original.seq)
    if not _is_archive(source):
        passages.insert_passages(connection, scope, source.id, {original.seq: replacement.passages})
    passages.delete_unused_vectors(connection, scope, content_hashes)
    _invalidate_turns(connection, scope, source, original.turn, original.turn)
    return message


def replace_passages(
    connection: Connection, scope: Scope, source: Source, entry: StoredEntry, texts: Sequence[str]
) -> None:
    """Replace the passages of `entry`, and invalidate what was derived from it. Its expiry is unchanged."""
    content_hashes = _remove_passages(connection, scope, source, entry.id)
    new_passages = _hash_passages(texts, (source.attributes or {}).get("title"), entry.block_location)
    passages.insert_passages(connection, scope, source.id, {entry.id: new_passages})
    passages.delete_unused_vectors(connection, scope, content_hashes)
    if source.attributes is None:
        active_at = sources.get_last_active_time(connection, source.id)
        _invalidate_turns(connection, scope, source, entry.turn, entry.turn)
        sources.update_source(connection, scope, source.id, active_at=active_at)


def delete_message(connection: Connection, scope: Scope, source: Source, message: Message) -> None:
    """Delete `message` and invalidate what was derived from it."""
    delete_messages(connection, scope, source, [message])


def delete_messages(
    connection: Connection, scope: Scope, source: Source, messages: Sequence[Message]
) -> None:
    """Delete `messages`, which are in turn order, and invalidate what was derived from them."""
    content_hashes: set[int] = set()
    for message in reversed(messages):
        content_hashes |= _remove_passages(connection, scope, source, message.seq)
        entries.delete_message(connection, message)
    passages.delete_unused_vectors(connection, scope, content_hashes)
    _invalidate_turns(connection, scope, source, messages[0].turn, messages[-1].turn)


def delete_source(connection: Connection, scope: Scope, source: Source) -> None:
    """Delete a session or document, and the vectors that no other passage uses."""
    content_hashes = _remove_passages(connection, scope, source)
    sources.delete_source(connection, source.id)
    passages.delete_unused_vectors(connection, scope, content_hashes)


def upsert_document(
    connection: Connection, scope: Scope, document_id: str, document: PreparedDocument
) -> None:
    """Insert or replace a document. Unchanged passages keep their vectors."""
    content_hashes: set[int] = set()
    if previous_source := sources.find_source(connection, scope, document_id):
        content_hashes = _remove_passages(connection, scope, previous_source)
        sources.delete_source(connection, previous_source.id)
    source = sources.create_source(connection, scope, document_id, document.attributes)
    entry_ids = entries.insert_entries(connection, source.id, document.rows)
    passages.insert_passages(
        connection, scope, source.id, dict(zip(entry_ids, document.passages, strict=True))
    )
    passages.delete_unused_vectors(connection, scope, content_hashes)
    scopes.deprioritize_jobs(connection, scope)


def _hash_passages(
    texts: Sequence[str], title: str | None = None, block_location: dict[str, Any] | None = None
) -> HashedPassages:
    """Pair each text with the hash of what is embedded for it."""
    return [
        (text, passages.compute_content_hash(prepend_heading_path(text, title, block_location).strip()))
        for text in texts
    ]


def _is_archive(source: Source) -> bool:
    return ARCHIVE_TAG in (source.tags or ())


def _has_same_content(stored: Message, incoming: Message) -> bool:
    return (stored.role, stored.name, stored.parts) == (incoming.role, incoming.name, incoming.parts)


def _remove_passages(
    connection: Connection, scope: Scope, source: Source, entry_id: int | None = None
) -> set[int]:
    """Delete the passages of `entry_id` (default: of every entry), and return their content hashes."""
    scopes.increment_revision(connection, scope.id, invalidate_caches=True)
    return passages.delete_passages(connection, scope, source.id, entry_id)


def _invalidate_turns(
    connection: Connection, scope: Scope, source: Source, turn: int, last_changed_turn: int
) -> None:
    """Discard what depends on the turns from `turn` to `last_changed_turn`, and queue the session again.

    Facts and the summary depend on all earlier turns. A profile statement depends on the preceding message.
    """
    facts.delete_from_turn(connection, source.id, turn)
    if checkpoint := sources.read_checkpoint(connection, source.id):
        summary = checkpoint.summary if checkpoint.summary.through < turn else Summary()
        rewound = SummaryCheckpoint(
            summary, min(checkpoint.last_extracted_turn, turn - 1), None, checkpoint.version
        )
        sources.save_checkpoint(connection, source.id, rewound)
    now, last_turn = time.time(), entries.get_last_turn(connection, source.id)
    next_messages = Transcript(connection, source.id, source.name).list_oldest(
        1, after_turn=last_changed_turn
    )
    next_turn = next_messages[0].turn if next_messages else None
    profile.requeue_from_turn(connection, scope.id, source.id, min(turn, last_turn + 1), next_turn)
    if _is_archive(source):  # nothing is derived from it, and it must not expire later than its session
        sources.update_source(connection, scope, source.id, last_turn=last_turn)
    else:
        sources.update_source(
            connection, scope, source.id, last_turn=last_turn, active_at=now, digest_due=now
        )
