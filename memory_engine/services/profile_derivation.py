"""Derivation of profile statements from pending messages, shared by the embedding job and by reads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from sqlalchemy import Connection

from memory_engine.core.messages import Message
from memory_engine.core.tags import NOTES_TAG
from memory_engine.extraction.classifier_loading import load_classifier
from memory_engine.extraction.profile.detection import StatementDetector
from memory_engine.extraction.profile.index import ProfileIndex
from memory_engine.extraction.profile.linking import link_statements
from memory_engine.extraction.profile.notes import is_about_user
from memory_engine.extraction.profile.statement import Statement
from memory_engine.models.embedder import Embedder
from memory_engine.services.source_writes import ARCHIVE_TAG
from memory_engine.storage import passages, profile
from memory_engine.storage.database import Database
from memory_engine.storage.entries import Transcript
from memory_engine.storage.passages import Vector
from memory_engine.storage.profile import PendingSession


@dataclass(frozen=True)
class MessageBatch:
    """Pending messages of one scope.

    Attributes:
        findings: What an LLM extracted from each message, by `seq`.
        preceding_replies: The assistant message directly before each message, by the `seq` of the latter.
        progress: The last turn that the batch covers in each session.
        is_complete: Whether the batch covers every session that was passed to `read_message_batch`.
    """

    messages: list[Message]
    findings: dict[int, list[str]]
    preceding_replies: dict[int, Message]
    deleted_ids: Collection[str]
    progress: dict[PendingSession, int]
    is_complete: bool


def read_message_batch(
    connection: Connection, start_turns: Mapping[PendingSession, int], limit: int
) -> MessageBatch:
    """Read up to `limit` messages, from each session in order, after its turn in `start_turns`."""
    messages: list[Message] = []
    findings: dict[int, list[str]] = {}
    preceding_replies: dict[int, Message] = {}
    progress = dict(start_turns)
    for session, after_turn in start_turns.items():
        if after_turn >= session.last_turn or not (remaining_count := limit - len(messages)):
            continue
        transcript = Transcript(connection, session.id, session.name)
        page = transcript.list_oldest(remaining_count, after_turn=after_turn)
        starts_with_user = after_turn and page and page[0].effective_role == "user"
        earlier = transcript.list_newest(1, max_turn=after_turn) if starts_with_user else []
        for previous, message in pairwise([*earlier, *page]):
            if previous.effective_role == "assistant":
                preceding_replies[message.seq] = previous
        progress[session] = page[-1].turn if len(page) == remaining_count else session.last_turn
        messages += [] if ARCHIVE_TAG in session.tags else page
        if session.facts_through > after_turn:
            findings |= profile.list_llm_findings(connection, session.id, after_turn, progress[session])
    deleted_ids = profile.list_deleted_keys(connection, [message.seq for message in messages])
    is_complete = all(turn >= session.last_turn for session, turn in progress.items())
    return MessageBatch(messages, findings, preceding_replies, deleted_ids, progress, is_complete)


class ProfileDeriver:
    """Detects and links statements, and stores nothing. It runs the embedder, so call it outside a transaction."""

    def __init__(self, database: Database, cache_directory: Path) -> None:
        self._database = database
        self._cache_directory = cache_directory

    def derive_statements(
        self, scope_id: int, known: Sequence[Statement], batch: MessageBatch, embedder: Embedder | None
    ) -> list[Statement]:
        """Return the statements of `batch` that are neither in `known` nor deleted, with their links.

        Raises:
            ModelError: The embedder failed.
        """
        if not any(message.effective_role == "user" for message in batch.messages):
            return []
        embed = partial(self._embed_sentences, embedder, scope_id) if embedder else None
        detector = StatementDetector(load_classifier(embedder, self._cache_directory), embed)
        if not (
            statements := detector.detect_statements(batch.messages, batch.findings, batch.preceding_replies)
        ):
            return []
        skipped_ids = {*batch.deleted_ids, *(statement.entry.id for statement in known)}
        statements = [statement for statement in statements if statement.entry.id not in skipped_ids]
        note_sessions = {session.name for session in batch.progress if NOTES_TAG in session.tags}
        statements = [
            item for item in statements if item.entry.session not in note_sessions or is_about_user(item)
        ]
        calibration = embedder.passage_calibration if embedder else None
        link_statements(ProfileIndex([*known, *statements]), len(known), calibration)
        return statements

    def _embed_sentences(self, embedder: Embedder, scope_id: int, texts: Sequence[str]) -> list[Vector]:
        """Return a vector per text. A text that is a whole stored passage is not embedded again."""
        hashes = [passages.compute_content_hash(text) for text in texts]
        with self._database.connect_autocommit() as connection:
            vectors = passages.read_vectors(connection, scope_id, hashes)
        if missing := {
            key: text for key, text in zip(hashes, texts, strict=True) if not len(vectors.get(key, ()))
        }:
            new_vectors = embedder.embed_passages_cached(scope_id, list(missing.values()))
            vectors.update(zip(missing, new_vectors, strict=True))
        return [vectors[key] for key in hashes]
