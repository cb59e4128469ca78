"""Parser for conversations in Claude's data export."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from memory_engine.core.errors import as_input_error
from memory_engine.importers.conversation import (
    Conversation,
    EditTree,
    SourceMessage,
    describe_gap,
    find_newest_branch,
)
from memory_engine.importers.fields import parse_role
from memory_engine.importers.report import ImportReport

type ContentBlock = dict[str, Any]


class _File(BaseModel):
    file_name: str | None = None
    extracted_content: str | None = None


class _Node(BaseModel):
    uuid: str
    parent_message_uuid: str | None = None
    created_at: datetime | None = None


class _Message(BaseModel):
    sender: str
    text: str | None = None
    content: list[ContentBlock] | None = None
    attachments: list[_File] | None = None
    files: list[_File | str] | None = None


class _Chat(BaseModel):
    uuid: str | None = None
    name: str | None = None
    created_at: datetime | None = None
    chat_messages: list[Any]


def parse_claude_conversation(location: str, record: dict[str, Any], report: ImportReport) -> Conversation:
    """Return the active branch of a conversation. Invalid messages are added to `report` and skipped."""
    with as_input_error():
        chat = _Chat.model_validate(record)
    nodes: dict[str, _Node] = {}
    records: dict[str, SourceMessage] = {}
    for number, fields in enumerate(chat.chat_messages, 1):
        with report.catch_record_error(message_location := f"{location}, message {number}"), as_input_error():
            node = _Node.model_validate(fields)
            nodes[node.uuid], records[node.uuid] = node, SourceMessage(message_location, fields)
    branch, gap_ids = _find_active_branch(nodes)
    for uuid in gap_ids:
        report.add_problem(records[uuid].location, describe_gap(uuid, nodes[uuid].parent_message_uuid))
    metadata = {"imported_from": "claude"} | ({"title": chat.name} if chat.name else {})
    entries: list[SourceMessage] = []
    at = chat.created_at
    for uuid in branch:
        message_location, fields = records[uuid]
        at = nodes[uuid].created_at or at
        with report.catch_record_error(message_location), as_input_error():
            messages = list(_split_message(uuid, _Message.model_validate(fields)))
            entries += [
                SourceMessage(message_location, message | {"at": at, "metadata": metadata})
                for message in messages
            ]
            if not messages:
                report.skipped["empty, or only the model's reasoning"] += 1
    return Conversation(
        location, chat.uuid, entries, EditTree(branch, frozenset(nodes.keys() - branch), frozenset(gap_ids))
    )


def _find_active_branch(nodes: dict[str, _Node]) -> tuple[list[str], list[str]]:
    """Return the message ids on the newest branch, and those whose parent is missing from the file.

    Older exports have no parent ids and are linear. A missing parent is replaced by the preceding message.
    """
    root = next((node.parent_message_uuid for node in nodes.values()), None)
    if not any(node.parent_message_uuid for node in nodes.values()):
        return list(nodes), []
    parents: dict[str, str | None] = {}
    for previous_id, (uuid, node) in zip([None, *nodes], nodes.items(), strict=False):
        parent = node.parent_message_uuid
        parents[uuid] = parent if parent in nodes or parent == root or root in nodes else previous_id
    times = {uuid: node.created_at.timestamp() if node.created_at else 0 for uuid, node in nodes.items()}
    gap_ids = [uuid for uuid, node in nodes.items() if node.parent_message_uuid not in (None, parents[uuid])]
    return find_newest_branch(parents, times), gap_ids


def _split_message(uuid: str, message: _Message) -> Iterator[dict[str, Any]]:
    """Split an exported message at its tool results, which the Messages API requires in separate messages."""
    role = parse_role(message.sender) or message.sender
    runs = groupby(_iter_content_blocks(uuid, message), lambda block: block["type"] == "tool_result")
    for number, (is_result, run) in enumerate(runs):
        blocks = list(run)
        is_text = all(block["type"] == "text" for block in blocks)
        yield {
            "id": f"{uuid}#{number}" if number else uuid,
            "role": "user" if is_result else role,
            "content": "\n\n".join(block["text"] for block in blocks) if is_text else blocks,
        }


def _iter_content_blocks(uuid: str, message: _Message) -> Iterator[ContentBlock]:
    """Yield the content blocks of `message` in Messages API format, then a text block for each file."""
    call_id = ""
    for number, block in enumerate(message.content or [{"type": "text", "text": message.text}]):
        match block:
            case {"type": "tool_use", "name": name}:
                call_id = block.get("id") or f"toolu_{uuid}_{number}"
                yield {"type": "tool_use", "id": call_id, "name": name, "input": block.get("input") or {}}
            case {"type": "tool_result"}:
                yield {
                    "type": "tool_result",
                    "tool_use_id": block.get("tool_use_id") or call_id,
                    "content": extract_result_text(block.get("content")),
                    "is_error": bool(block.get("is_error")),
                }
            case {"text": str(text)} | {"type": "voice_note", "transcript": str(text)} if text.strip():
                yield {"type": "text", "text": text}
    attachments = message.attachments or []
    linked_files = [_File(file_name=file) if isinstance(file, str) else file for file in message.files or ()]
    attachment_names = {file.file_name for file in attachments}
    for file in attachments + [file for file in linked_files if file.file_name not in attachment_names]:
        label = f"[file: {file.file_name}]" if file.file_name else "[file]"
        yield {"type": "text", "text": f"{label}\n{file.extracted_content or ''}".rstrip()}


def extract_result_text(content: object) -> str:
    """Return the text of a tool result's `content`."""
    match content:
        case str(text) | {"text": str(text)} | {"title": str(text)}:
            return text
        case list():
            return "\n".join(filter(None, map(extract_result_text, content)))
    return ""
