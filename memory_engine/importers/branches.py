"""Comparison of a stored session with the edit tree in a newer or older export of it."""

from collections.abc import Iterable, Sequence, Set

from memory_engine import Message
from memory_engine.importers.conversation import EditTree, SourceMessage


def get_node_id(message_id: str) -> str:
    """Return the id of the node that a message came from. One node may be split into several messages."""
    return message_id.partition("#")[0]


def has_newer_messages(
    stored_messages: Sequence[Message], entries: Sequence[SourceMessage], file_ids: Set[str]
) -> bool:
    """Return whether an earlier import stored a message that is newer than `entries` and not in the file."""
    latest_timestamp = max((at.timestamp() for _, message in entries if (at := message["at"])), default=0)
    return any(
        _is_imported(message)
        and get_node_id(message.id) not in file_ids
        and message.at.timestamp() > latest_timestamp
        for message in stored_messages
    )


def find_replaced_ids(
    stored_messages: Sequence[Message], tree: EditTree, *, has_new_entries: bool
) -> list[str]:
    """Return the ids of the imported messages that the active branch of `tree` does not include.

    The branch before a gap is inferred, so messages there stay. So does a message that is merely absent from
    the file, unless the active branch continues from an earlier message.
    """
    imported = [(message.id, get_node_id(message.id)) for message in stored_messages if _is_imported(message)]
    verified_ids = set(tree.verified_ids)
    shared_indices = [index for index, (_, node_id) in enumerate(imported) if node_id in verified_ids]
    start = 0
    if not tree.gap_ids.isdisjoint(verified_ids):
        start = min(shared_indices, default=len(imported))
    fork_index = max(shared_indices, default=-1)
    return [
        message_id
        for index, (message_id, node_id) in enumerate(imported[start:], start)
        if node_id in tree.abandoned_ids or (has_new_entries and index > fork_index)
    ]


def select_entries_to_append(
    entries: Sequence[SourceMessage],
    tree: EditTree,
    stored_ids: Set[str],
    archived_messages: Iterable[Message],
) -> list[SourceMessage]:
    """Return the unstored `entries` to append. An archived version is preferred, since it may be edited.

    An entry before a gap is omitted if the store contradicts the inferred branch: the entry is archived, or
    the session already continues after the gap.
    """
    archived_by_id = {message.id: message for message in archived_messages}
    verified_ids = set(tree.verified_ids)
    continues_after_gap = not verified_ids.isdisjoint(stored_ids)
    selected_entries = []
    for entry in entries:
        archived = archived_by_id.get(entry.message["id"])
        if get_node_id(entry.message["id"]) in verified_ids or not (archived or continues_after_gap):
            selected_entries.append(
                entry._replace(message=archived.to_dict() | {"turn": None}) if archived else entry
            )
    return selected_entries


def _is_imported(message: Message) -> bool:
    return "imported_from" in message.metadata
