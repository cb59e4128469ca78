"""The archive of a session: a second session for replaced messages, which are kept but never recalled."""

import hashlib
import re
import uuid
from collections.abc import Sequence

from memory_engine.core.messages import Message
from memory_engine.core.validation import MAX_ID_BYTES
from memory_engine.services import source_writes
from memory_engine.services.session_transactions import LockedSession
from memory_engine.services.source_writes import ARCHIVE_TAG, PreparedMessage
from memory_engine.storage import sources
from memory_engine.storage.entries import Transcript

_MAX_UNHASHED_ID_CHARS = MAX_ID_BYTES // 5  # leaves room for the suffix at four bytes per character


def get_archive_id(session_id: str) -> str:
    """Return the session id of the archive of `session_id`."""
    if len(session_id) > _MAX_UNHASHED_ID_CHARS:
        session_id = hashlib.sha256(session_id.encode()).hexdigest()
    return f"{session_id}~replaced"


def copy_to_archive(session: LockedSession, messages: Sequence[Message]) -> None:
    """Append `messages` to the archive of `session`. One that is already there unchanged is skipped."""
    connection, scope, name = session.connection, session.scope, get_archive_id(session.source.name)
    archive = sources.find_source(connection, scope, name) or sources.create_source(connection, scope, name)
    archive = archive._replace(tags=sorted({*(archive.tags or ()), ARCHIVE_TAG}))
    sources.update_source(connection, scope, archive.id, tags=archive.tags)
    archived_by_id = Transcript(connection, archive.id, name).get_by_ids([message.id for message in messages])

    def prepare_copy(message: Message) -> PreparedMessage:
        archived = archived_by_id.get(message.id, message)
        suffix = "" if archived.to_payload() == message.to_payload() else f"#{uuid.uuid4().hex[:8]}"
        copy = message.model_copy(update={"id": message.id + suffix, "turn": 0})
        return PreparedMessage(copy, lambda _: message.tokens)

    source_writes.append_messages(connection, scope, archive, list(map(prepare_copy, messages)))


def list_archived_versions(archive: Transcript, message_id: str) -> list[Message]:
    """Return every version of the message `message_id` in `archive`."""
    version_id = re.compile(rf"{re.escape(message_id)}(?:#[0-9a-f]{{8}})?")
    return [message for message in archive.list_oldest() if version_id.fullmatch(message.id)]


def move_to_archive(session: LockedSession, messages: Sequence[Message]) -> None:
    """Move `messages`, which are in turn order, from `session` to its archive."""
    if messages:
        copy_to_archive(session, messages)
        source_writes.delete_messages(session.connection, session.scope, session.source, messages)
