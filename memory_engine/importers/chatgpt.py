"""Parser for conversations in ChatGPT's data export."""

import json
import re
from bisect import bisect_left
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from memory_engine.core.errors import as_input_error
from memory_engine.importers.conversation import (
    Conversation,
    EditTree,
    SourceMessage,
    build_tool_call,
    describe_gap,
    find_newest_branch,
    get_path_from_root,
)
from memory_engine.importers.fields import parse_role
from memory_engine.importers.report import ImportReport

_REASONING_TYPES = {"thoughts", "reasoning_recap"}
_HIDDEN_TYPES = {"user_editable_context", "model_editable_context", "app_pairing_content", "system_error"}
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_CITATION = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue200-\ue206]|【[\\d:]+†[^【】]*】")
_INVALID_TOOL_NAME_CHAR = re.compile(r"[^\w-]", re.ASCII)


class _Author(BaseModel):
    role: str


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[str | dict[str, Any] | None] | None = None
    text: str | None = None
    result: str | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content | None
    create_time: datetime | None = None
    recipient: str | None = None
    metadata: dict[str, Any] | None = None


class _Node(BaseModel):
    parent: str | None = None
    children: list[str] | None = None
    message: dict[str, Any] | None = None


class _Chat(BaseModel, coerce_numbers_to_str=True):
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: datetime | None = None
    current_node: str | None = None
    mapping: dict[str, _Node]


def parse_chatgpt_conversation(location: str, record: dict[str, Any], report: ImportReport) -> Conversation:
    """Return the active branch of a conversation. Invalid messages are added to `report` and skipped."""
    with as_input_error():
        chat = _Chat.model_validate(record)
    gap_ids = [
        node_id for node_id, node in chat.mapping.items() if node.parent and node.parent not in chat.mapping
    ]
    branch = _find_active_branch(chat, gap_ids)
    for node_id in gap_ids:
        report.add_problem(location, describe_gap(node_id, chat.mapping[node_id].parent))
    if chat.current_node and chat.current_node not in chat.mapping:
        report.add_problem(location, f"the last message, {chat.current_node!r}, is missing from the file.")
    metadata = {"imported_from": "chatgpt"} | ({"title": chat.title} if chat.title else {})
    entries: list[SourceMessage] = []
    at, call_id = chat.create_time, ""
    for node_id in branch:
        if (fields := chat.mapping[node_id].message) is None:
            continue
        with (
            report.catch_record_error(message_location := f"{location}, message {node_id}"),
            as_input_error(),
        ):
            parsed = _Message.model_validate(fields)
            at, text = parsed.create_time or at, _extract_text(parsed)
            if reason := _get_skip_reason(parsed, text):
                report.skipped[reason] += 1
                continue
            role = parse_role(parsed.author.role) or parsed.author.role
            message: dict[str, Any] = {"role": role, "content": text}
            if role == "tool":
                message["tool_call_id"] = call_id
            elif role == "assistant" and parsed.recipient and parsed.recipient != "all":
                call_id = f"call_{node_id}"[:40]
                tool_name = _INVALID_TOOL_NAME_CHAR.sub("_", parsed.recipient)
                arguments = json.dumps({"input": text}, ensure_ascii=False)
                message |= {"content": None, "tool_calls": [build_tool_call(call_id, tool_name, arguments)]}
            entries.append(
                SourceMessage(message_location, message | {"id": node_id, "at": at, "metadata": metadata})
            )
    abandoned_ids = frozenset(
        node_id for node_id in chat.mapping.keys() - branch if chat.mapping[node_id].message
    )
    tree = EditTree(branch, abandoned_ids, frozenset(gap_ids))
    return Conversation(location, chat.conversation_id or chat.id, entries, tree)


def _find_active_branch(chat: _Chat, gap_ids: list[str]) -> list[str]:
    """Return the node ids from the root to `current_node`, or to the newest leaf if it is missing.

    A node in `gap_ids` is attached to the node that lists its missing parent as a child, or else to the
    newest earlier node.
    """
    parents = {node_id: node.parent for node_id, node in chat.mapping.items()}
    raw_times = {node_id: (node.message or {}).get("create_time") for node_id, node in chat.mapping.items()}
    times = {node_id: at if isinstance(at, int | float) else 0 for node_id, at in raw_times.items()}
    parent_by_child = {
        child_id: node_id for node_id, node in chat.mapping.items() for child_id in node.children or ()
    }
    ids_by_time = sorted(filter(times.get, times), key=times.__getitem__)
    for node_id in gap_ids:
        index = bisect_left(ids_by_time, times[node_id], key=times.__getitem__)
        inferred_id = parent_by_child.get(parents[node_id] or "") or (
            ids_by_time[index - 1] if index else None
        )
        # Timestamps are not always monotonic, so the inferred parent may be a descendant.
        is_cyclic = inferred_id is not None and node_id in get_path_from_root(inferred_id, parents)
        parents[node_id] = None if is_cyclic else inferred_id
    leaf_id = (
        chat.current_node if chat.current_node in parents else parent_by_child.get(chat.current_node or "")
    )
    return get_path_from_root(leaf_id, parents) if leaf_id else find_newest_branch(parents, times)


def _get_skip_reason(message: _Message, text: str) -> str | None:
    content_type = message.content and message.content.content_type
    if content_type in _REASONING_TYPES:
        return "the model's reasoning"
    if content_type in _HIDDEN_TYPES or (message.metadata or {}).get("is_visually_hidden_from_conversation"):
        return "hidden from the user"
    return None if text.strip() else "empty"


def _extract_text(message: _Message) -> str:
    """Return the text of `message`, without citation markers unless the user wrote it."""
    if (content := message.content) is None:
        return ""
    text = "\n".join(
        filter(None, [*map(_extract_part_text, content.parts or ()), content.text, content.result])
    )
    return text if message.author.role == "user" else _CITATION.sub("", _ENTITY.sub(r"\1", text))


def _extract_part_text(part: str | dict[str, Any] | None) -> str:
    match part:
        case str(text) | {"text": str(text)}:
            return text
        case {"content_type": "image_asset_pointer"}:
            return "[image]"
    return ""
