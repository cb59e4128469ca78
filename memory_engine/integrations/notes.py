"""A user's notes, profile and conversations as one project sees them. This is the model behind the MCP tools.

A note is a message in a session with the tag `mcp-notes`. A session tagged `mcp-project:NAME` is visible only in
that project. All of it belongs to one user, so `User.forget` and exports cover it.
"""

import hashlib
import unicodedata
from collections.abc import Sequence
from itertools import count
from typing import Any

import regex

from memory_engine import Context, Hits, InputError, Message, NotFoundError, ProfileEntry, Session, User
from memory_engine.core.tags import NOTES_TAG
from memory_engine.core.validation import check_id

_PROJECT_PREFIX = "mcp-project:"
_ANY_PROJECT_TAG = "mcp-project"
_MAX_RELATED_HITS = 3

# Only prose punctuation matches, so that "C++" and "C", or "1.5" and "15", stay different.
_PROSE_PUNCTUATION = regex.compile(
    r"""(?<!\d)["'`‘’“”「」『』]|["'`‘’“”「」『』](?!\w)"""
    r"""|(?<=\S)[.,;:!?]+(?=[\s"'’”\p{Han}]|$)|(?<=\p{Han})[.,;:!?。、]+|[。、](?!\d)"""
)
_WORD_SEPARATOR = regex.compile(r"(?<=\p{L})-(?=\p{L})|\s+(?:[–—]\s+)?")
_SPACE_BESIDE_HAN = regex.compile(r" (?=\p{Han})|(?<=\p{Han}) ")


def normalize_note(text: str) -> str:
    """Return `text` without differences of case, character width, spacing and prose punctuation."""
    text = _PROSE_PUNCTUATION.sub("", unicodedata.normalize("NFKC", text).casefold())
    return _SPACE_BESIDE_HAN.sub("", _WORD_SEPARATOR.sub(" ", text)).strip()


class NoteStore:
    """Reads and changes the personal memory of `user`, and that of `project` if one is given.

    Args:
        session: The session for personal notes.
    """

    def __init__(self, user: User, session: str, project: str | None = None) -> None:
        self._user = user
        self._personal_session = user.session(session)
        self._project_tag = None if project is None else _PROJECT_PREFIX + check_id("project", project)
        # Nothing is stored in this session, so a context for it has no recent window and no summary.
        self._empty_session = user.session(f"{session}~context")
        if (info := self._personal_session.info()) and NOTES_TAG not in info.tags:
            self._personal_session.tag(NOTES_TAG)

    def add_note(self, text: str, role: str, *, in_project: bool = False) -> tuple[Message, bool]:
        """Store a note unless its session has the same one. Return the stored note, and whether it is new.

        If a later message may have replaced the stored note, it is stored again as the latest.
        """
        session = self._prepare_session(in_project=in_project)
        (message,) = session.preview({"role": role, "content": _check_not_blank(text)})
        key, notes = normalize_note(message.text), session.messages()
        duplicates = [note for note in notes if normalize_note(note.text) == key]
        if duplicates and not self._may_be_outdated(duplicates[-1]):
            return duplicates[-1], False
        note_id = _compute_note_id(key, notes)
        try:
            added = session.add({"id": note_id, "role": role, "content": text})
        except InputError:  # another process may have stored a variant of `text` under the same id
            if note := next((note for note in session.messages() if note.id == note_id), None):
                return note, False
            raise
        for duplicate in duplicates if added.new else ():
            session.forget_message(duplicate.id)
        return added[0], bool(added.new) and not duplicates

    def list_notes(self) -> list[Message]:
        """Return the visible notes, newest first."""
        excluded_tags = set(self._list_excluded_tags())
        sessions = [
            self._user.session(info.id)
            for info in self._user.sessions()
            if NOTES_TAG in info.tags and excluded_tags.isdisjoint(info.tags)
        ]
        notes = [note for session in sessions for note in session.messages()]
        return sorted(notes, key=lambda note: (note.at, note.seq), reverse=True)

    def list_profile(self, *, include_superseded: bool = False) -> list[ProfileEntry]:
        """Return the visible profile entries, oldest first."""
        return self._user.profile.list(
            include_superseded=include_superseded, exclude_tags=self._list_excluded_tags()
        )

    def search_messages(self, query: str, **options: Any) -> Hits:
        """Return the visible messages that match `query`. `options` are keywords of `User.search`."""
        return self._user.search(query, unit="message", exclude_tags=self._list_excluded_tags(), **options)

    def build_context(self, query: str, **options: Any) -> Context:
        """Return the visible memory for `query`. `options` are keywords of `Session.context`."""
        options = {"mode": "retrieval", "recall_from": "user", "tool_tokens": 0, **options}
        return self._empty_session.context(
            query, system="", exclude_tags=self._list_excluded_tags(), **options
        )

    def correct_message(self, session: str, message_id: str, text: str) -> None:
        self._get_visible_session(session).edit(message_id, _check_not_blank(text))

    def forget_message(self, session: str, message_id: str) -> None:
        self._get_visible_session(session).forget_message(message_id)

    def replace_profile_entry(self, entry_id: str, text: str | None) -> None:
        """Delete a profile entry, and replace its quotation in the source message with `text`.

        With None, the quotation is removed, and a message that has nothing else is deleted.
        """
        entries = self.list_profile(include_superseded=True)
        if (entry := next((entry for entry in entries if entry.id == entry_id), None)) is None:
            raise NotFoundError(f"id: there is no profile entry {entry_id!r}.")
        # A deletion record would also hide the sentence in a correction that contains it.
        is_retained = text is not None and entry.text in _check_not_blank(text)
        session = self._user.session(entry.session)
        (message,) = session.messages(after_turn=entry.turn - 1, limit=1)
        content = _replace_text(message.content, entry.text, text or "")
        if text is not None and content == message.content and text != entry.text:
            raise InputError(
                f"id: entry {entry_id!r} is not a literal quotation. Correct its message instead: "
                f"session {entry.session!r}, id {entry.message_id!r}."
            )
        if not is_retained:
            self._user.profile.delete(entry_id, exclude_tags=self._list_excluded_tags())
        if content:
            session.edit(message.id, content)
        else:
            session.forget_message(message.id)

    def _prepare_session(self, *, in_project: bool) -> Session:
        """Return the session for a new note. It is tagged first, so that no other project can read the note."""
        session, tags = self._personal_session, {NOTES_TAG}
        if in_project and self._project_tag:
            session = self._user.session(self._project_tag)
            tags |= {_ANY_PROJECT_TAG, self._project_tag}
        if (info := session.info()) is None or not tags <= info.tags:
            session.tag(*tags)
        return session

    def _may_be_outdated(self, note: Message) -> bool:
        """Return whether a later message supersedes `note` or has the same subject."""
        source = (note.session, note.id)
        return any(
            entry.superseded_by and (entry.session, entry.message_id) == source
            for entry in self.list_profile(include_superseded=True)
        ) or any(
            hit.start > note.at and normalize_note(hit.text) != normalize_note(note.text)
            for hit in self.search_messages(note.text, limit=_MAX_RELATED_HITS)
        )

    def _list_excluded_tags(self) -> tuple[str, ...]:
        """Return the tags of the other projects, and those that the policy excludes."""
        tags = {tag for tag in self._user.tags() if tag.startswith(_PROJECT_PREFIX)}
        tags.update(self._empty_session.policy().exclude_tags)
        return tuple(sorted(tags - {self._project_tag, _ANY_PROJECT_TAG}))

    def _get_visible_session(self, session_id: str) -> Session:
        session = self._user.session(session_id)
        if (info := session.info()) is None or not info.tags.isdisjoint(self._list_excluded_tags()):
            raise NotFoundError(f"session: there is no session {session_id!r}.")
        return session


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise InputError("text: it is empty.")
    return text


def _compute_note_id(key: str, notes: Sequence[Message]) -> str:
    """Return an unused id that concurrent processes agree on, so that only one of them inserts the note."""
    used_ids = {note.id for note in notes}
    ids = (f"note_{hashlib.sha256(f'{index} {key}'.encode()).hexdigest()[:16]}" for index in count())
    return next(note_id for note_id in ids if note_id not in used_ids)


def _replace_text(content: Any, old: str, new: str) -> Any:
    """Return a message's content with `old` replaced in its text. Blocks that become blank are removed."""
    match content:
        case str() if old in content:
            return content.replace(old, new).strip()
        case list():
            return [block for item in content if (block := _replace_text(item, old, new))]
        case {"text": str(text), **fields}:
            new_text = _replace_text(text, old, new)
            return {**fields, "text": new_text} if new_text else None
    return content
