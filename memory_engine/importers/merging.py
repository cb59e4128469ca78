"""Assignment of imported conversations to sessions, and deduplication of their messages."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import time
from itertools import count

from memory_engine import Message, Session, User
from memory_engine.importers.branches import (
    find_replaced_ids,
    get_node_id,
    has_newer_messages,
    select_entries_to_append,
)
from memory_engine.importers.conversation import Conversation, EditTree, SourceMessage
from memory_engine.importers.exporting import iter_messages
from memory_engine.importers.report import ImportReport

_FINGERPRINT_PREFIX = "imp_"
_CONTENT_KEYS = ("content", "tool_calls", "function_call")

type WriteMessages = Callable[[Session, Sequence[SourceMessage]], None]


class ConversationMerger:
    """Merges conversations into one user's sessions.

    Conversations with the same name, or unnamed ones with the same first message, share a base name. Their
    sessions are `name`, `name~2` and so on. A conversation is merged into the session that it extends or that
    extends it. Otherwise it starts a new session.
    """

    def __init__(self, user: User, report: ImportReport, write_messages: WriteMessages) -> None:
        self._user = user
        self._report = report
        self._write_messages = write_messages
        self._sessions_by_base_name: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._unmatched_fingerprints: dict[str, dict[str, list[str]]] = {}
        for info in user.sessions():
            base_name, _, number = info.id.rpartition("~")
            if info.messages:
                self._sessions_by_base_name[info.id][info.id] = None
            if info.messages and number.isdigit():
                self._sessions_by_base_name[base_name][info.id] = None

    def start_file(self) -> None:
        """Reset matching. A session is matched once per file, so duplicates within a file stay separate."""
        self._unmatched_fingerprints.clear()

    def merge(self, conversation: Conversation, default_name: str | None) -> None:
        """Store the new messages of `conversation`, under `default_name` if it has no name."""
        if conversation.tree and conversation.tree.abandoned_ids:
            self._report.skipped["on a branch that the user left"] += len(conversation.tree.abandoned_ids)
        if not conversation.entries:
            return
        name = conversation.name or default_name
        if conversation.tree is None:
            self._merge_log(name, conversation.entries)
        else:
            self._merge_tree(name, conversation.entries, conversation.tree)

    def _merge_log(self, name: str | None, entries: list[SourceMessage]) -> None:
        """Merge a linear conversation, identifying its messages by fingerprint."""
        fingerprints = list(_compute_fingerprints(entries))
        base_name = name or _derive_name(entries, fingerprints)
        session = self._match_session(base_name, fingerprints)
        session = session or self._allocate_session(base_name, is_named=name is not None)
        stored_messages = (
            list(iter_messages(session)) if session.id in self._sessions_by_base_name[base_name] else []
        )
        stored_fingerprints = set(map(_get_fingerprint, stored_messages))
        used_ids = {message.id for message in stored_messages}
        new_entries: list[SourceMessage] = []
        is_out_of_order = False
        for fingerprint, entry in zip(fingerprints, entries, strict=True):
            message = entry.message
            if fingerprint in stored_fingerprints:
                self._report.already_stored += 1
                is_out_of_order = is_out_of_order or bool(new_entries)
                continue
            if message["id"] and message["id"] not in used_ids:
                message["metadata"]["fingerprint"] = fingerprint
            else:
                message["id"] = fingerprint
            used_ids.add(message["id"])
            new_entries.append(entry)
        if is_out_of_order:
            self._report.notes["sessions gained earlier messages, which stand at their end"] += 1
        self._append_messages(base_name, session, new_entries)

    def _match_session(self, base_name: str, fingerprints: list[str]) -> Session | None:
        """Return the best unmatched session for `fingerprints`, or None, and mark it as matched.

        One side must contain the other's last message, so that a shared greeting is not a match.
        """
        if base_name not in self._unmatched_fingerprints:
            self._unmatched_fingerprints[base_name] = {
                name: [
                    fingerprint
                    for message in iter_messages(self._user.session(name))
                    if (fingerprint := _get_fingerprint(message))
                ]
                for name in self._sessions_by_base_name[base_name]
            }
        candidates, imported_fingerprints = self._unmatched_fingerprints[base_name], set(fingerprints)
        best_name, best_score = None, (False, 0)
        for name, stored_fingerprints in candidates.items():
            if stored_fingerprints and (
                stored_fingerprints[-1] in imported_fingerprints or fingerprints[-1] in stored_fingerprints
            ):
                score = (
                    stored_fingerprints[-1] == fingerprints[-1],
                    len(imported_fingerprints.intersection(stored_fingerprints)),
                )
                best_name, best_score = (name, score) if score > best_score else (best_name, best_score)
                if score[0]:
                    break
        if best_name is None:
            return None
        del candidates[best_name]
        return self._user.session(best_name)

    def _merge_tree(self, name: str | None, entries: list[SourceMessage], tree: EditTree) -> None:
        """Switch the session to the active branch. The messages of another branch move to its archive."""
        base_name = name or f"chat-{entries[0].message['id']}"
        file_ids = tree.abandoned_ids.union(tree.active_ids)
        for session_name in self._sessions_by_base_name[base_name]:
            session = self._user.session(session_name)
            stored_messages = list(iter_messages(session))
            if any(get_node_id(message.id) in file_ids for message in stored_messages):
                break
        else:
            session, stored_messages = self._allocate_session(base_name, is_named=True), []
        stored_ids = {message.id for message in stored_messages}
        new_entries = [entry for entry in entries if entry.message["id"] not in stored_ids]
        self._report.already_stored += len(entries) - len(new_entries)
        if has_newer_messages(stored_messages, entries, file_ids):
            self._report.skipped.update("older than the export that is stored" for _ in new_entries)
            return
        if stored_messages and new_entries:
            new_entries = select_entries_to_append(
                new_entries, tree, stored_ids, iter_messages(session.archive)
            )
        replaced_ids = find_replaced_ids(stored_messages, tree, has_new_entries=bool(new_entries))
        session.archive_messages(replaced_ids)
        self._report.replaced += len(replaced_ids)
        self._append_messages(base_name, session, new_entries)

    def _allocate_session(self, base_name: str, *, is_named: bool) -> Session:
        """Return the session `base_name`, or the next unused `base_name~N`."""
        session_names = self._sessions_by_base_name[base_name]
        if base_name not in session_names:
            return self._user.session(base_name)
        if is_named:
            self._report.notes["conversations got a name ending in ~2 or so, as another had theirs"] += 1
        names = (f"{base_name}~{number}" for number in count(len(session_names) + 1))
        return self._user.session(next(name for name in names if name not in session_names))

    def _append_messages(self, base_name: str, session: Session, entries: list[SourceMessage]) -> None:
        for name in (base_name, session.id):
            self._sessions_by_base_name[name][session.id] = None
        if untimed_count := sum(entry.message["at"] is None for entry in entries):
            self._report.notes["messages had no time, and were given that of the import"] += untimed_count
        self._write_messages(session, entries)


def _compute_fingerprints(entries: list[SourceMessage]) -> Iterator[str]:
    """Yield a hash of each message's content and time.

    A message without a time of day is chained to the previous fingerprint. Duplicates get a numeric suffix.
    """
    occurrence_counts, fingerprint = Counter[str](), ""
    for _, message in entries:
        content = [message.get("name") or message["role"], *map(message.get, _CONTENT_KEYS)]
        at = message["at"]
        time_key = str(at) if at and at.time() != time.min else f"{at} after {fingerprint}"
        serialized = json.dumps([content, time_key], sort_keys=True)
        content_hash = hashlib.sha256(serialized.encode()).hexdigest()[:24]
        suffix = f"_{occurrence_counts[content_hash]}" if occurrence_counts[content_hash] else ""
        fingerprint = f"{_FINGERPRINT_PREFIX}{content_hash}{suffix}"
        occurrence_counts[content_hash] += 1
        yield fingerprint


def _derive_name(entries: list[SourceMessage], fingerprints: list[str]) -> str:
    """Return a session name based on the fingerprint of the first non-system message."""
    index = next((index for index, entry in enumerate(entries) if entry.message["role"] != "system"), 0)
    return f"chat-{fingerprints[index].removeprefix(_FINGERPRINT_PREFIX)[:12]}"


def _get_fingerprint(message: Message) -> str:
    """Return the fingerprint of a stored message, or "" if it was not imported."""
    return str(
        message.metadata.get("fingerprint")
        or (message.id if message.id.startswith(_FINGERPRINT_PREFIX) else "")
    )
