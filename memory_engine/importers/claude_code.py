"""Parser for Claude Code's transcripts: one JSON Lines record for each prompt, content block or event."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from memory_engine.core.errors import as_input_error
from memory_engine.importers.claude import ContentBlock, extract_result_text
from memory_engine.importers.conversation import (
    Conversation,
    EditTree,
    SourceMessage,
    describe_gap,
    get_path_from_root,
)
from memory_engine.importers.report import ImportReport

# The elements in which the program adds its own text to a user message.
_GENERATED_ELEMENT = re.compile(
    r"(?:^[ \t]*|(?<=>))<(system-reminder|task-notification|ide_\w+|(?:local-command|bash|user-prompt)-[\w-]+)>"
    r".*?(?:</\1>|\Z)",
    re.DOTALL | re.MULTILINE,
)
_COMMAND_ELEMENT = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)
_INTERRUPTION_PREFIX = "[Request interrupted by user"
_TITLE_KEYS = ("summary", "aiTitle", "customTitle")  # in increasing precedence


class _Message(BaseModel):
    content: str | list[ContentBlock]
    model: str | None = None


class _Record(BaseModel, alias_generator=to_camel):
    type: str
    uuid: str
    session_id: str
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # set instead of `parent_uuid` after a compaction
    timestamp: datetime | None = None
    is_sidechain: bool = False
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    cwd: str | None = None
    git_branch: str | None = None
    message: _Message | None = None
    attachment: dict[str, Any] | None = None


def is_transcript_record(record: object) -> bool:
    """Return whether `record` is a node of a Claude Code transcript."""
    return isinstance(record, dict) and record.keys() >= {"type", "uuid", "parentUuid", "sessionId"}


def parse_transcript(records: Iterable[tuple[str, Any]], report: ImportReport) -> Iterator[Conversation]:
    """Yield the active branch of each session in one file. Invalid records are added to `report`."""
    nodes_by_session: defaultdict[str, dict[str, tuple[str, _Record]]] = defaultdict(dict)
    titles: dict[str, str] = {}
    for location, fields in records:
        if isinstance(fields, dict) and not fields.keys() & {"uuid", "message"}:  # not a node of the tree
            titles |= {key: fields[key] for key in _TITLE_KEYS if isinstance(fields.get(key), str)}
            continue
        with report.catch_record_error(location), as_input_error():
            record = _Record.model_validate(fields)
            if not record.is_sidechain:
                nodes_by_session[record.session_id].setdefault(record.uuid, (location, record))
            elif record.message:
                report.skipped["a subagent's conversation"] += 1
    title = next((titles[key] for key in reversed(_TITLE_KEYS) if key in titles), None)
    for session_id, nodes in nodes_by_session.items():
        yield _build_conversation(session_id, title, nodes, report)


def _build_conversation(
    session_id: str, title: str | None, nodes: Mapping[str, tuple[str, _Record]], report: ImportReport
) -> Conversation:
    tree = _build_tree(nodes, report)
    entries: list[SourceMessage] = []
    at = None
    for uuid in tree.active_ids:
        location, record = nodes[uuid]
        at = record.timestamp or at
        if content := _extract_content(record, report):
            attributes = {"title": title, "cwd": record.cwd, "git_branch": record.git_branch}
            metadata = {"imported_from": "claude-code"} | {
                key: value for key, value in attributes.items() if value
            }
            role = "assistant" if record.type == "assistant" else "user"
            message = {"id": uuid, "role": role, "content": content, "at": at, "metadata": metadata}
            entries.append(SourceMessage(location, message))
    return Conversation(next(iter(nodes.values()))[0], session_id, _order_tool_results(entries), tree)


def _build_tree(nodes: Mapping[str, tuple[str, _Record]], report: ImportReport) -> EditTree:
    """Return the branches. A rewind abandons a prompt with its descendants.

    Parallel tool calls also fork the tree, so other nodes off the path to the last record are still active.
    """
    parents: dict[str, str | None] = {}
    gap_ids, previous_id = set(), None
    for uuid, (location, record) in nodes.items():
        parent_id = record.parent_uuid or record.logical_parent_uuid
        if parent_id not in parents and (parent_id or not _is_prompt(record)):
            if previous_id and record.parent_uuid and parent_id not in nodes:
                gap_ids.add(uuid)
                report.add_problem(location, describe_gap(uuid, parent_id))
            parent_id = previous_id
        parents[uuid], previous_id = parent_id, uuid
    last_id = next((uuid for uuid in reversed(parents) if nodes[uuid][1].message), previous_id or "")
    path_ids, abandoned_ids = set(get_path_from_root(last_id, parents)), set[str]()
    for uuid, parent_id in parents.items():
        if uuid not in path_ids and (_is_prompt(nodes[uuid][1]) or parent_id in abandoned_ids):
            abandoned_ids.add(uuid)
    active_ids = [uuid for uuid in nodes if uuid not in abandoned_ids]
    return EditTree(
        active_ids, frozenset(uuid for uuid in abandoned_ids if nodes[uuid][1].message), frozenset(gap_ids)
    )


def _is_prompt(record: _Record) -> bool:
    if record.type != "user" or record.message is None or record.is_meta or record.is_compact_summary:
        return False
    content = record.message.content
    return isinstance(content, str) or all(block.get("type") != "tool_result" for block in content)


def _extract_content(record: _Record, report: ImportReport) -> str | list[ContentBlock] | None:
    """Return the content of `record` as a message. One that has none is counted in `report.skipped`."""
    message = record.message
    match record.attachment:
        case {
            "type": "queued_command",
            "prompt": str() | list() as prompt,
        }:  # typed while the model was working
            message = _Message.model_construct(content=prompt)
    if message is None:
        return None
    if (
        record.is_meta
        or record.is_compact_summary
        or record.is_api_error_message
        or message.model == "<synthetic>"
    ):
        report.skipped["generated by Claude Code"] += 1
        return None
    raw_blocks = [{"text": message.content}] if isinstance(message.content, str) else message.content
    is_user = record.type != "assistant"
    blocks = [converted for block in raw_blocks if (converted := _convert_block(block, is_user=is_user))]
    if not blocks:
        report.skipped["generated by Claude Code" if is_user else "empty, or only the model's reasoning"] += 1
    if all(block["type"] == "text" for block in blocks):
        return "\n\n".join(block["text"] for block in blocks)
    return blocks


def _convert_block(block: ContentBlock, *, is_user: bool) -> ContentBlock | None:
    match block:
        case {"type": "tool_use", "id": str(call_id), "name": name}:
            return {"type": "tool_use", "id": call_id, "name": name, "input": block.get("input") or {}}
        case {"type": "tool_result", "tool_use_id": str(call_id)}:
            text, is_error = extract_result_text(block.get("content")), bool(block.get("is_error"))
            return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
        case {"type": "image" | "document" as media_type}:
            return {"type": "text", "text": f"[{media_type}]"}
        case {"text": str(raw_text)} if text := (
            _extract_typed_text(raw_text) if is_user else raw_text.strip()
        ):
            return {"type": "text", "text": text}
    return None


def _extract_typed_text(text: str) -> str:
    """Return the part of a user message that the user typed. A slash command counts if it has arguments."""
    if text.startswith(_INTERRUPTION_PREFIX):
        return ""
    if text.lstrip().startswith("<command-"):
        command = dict(_COMMAND_ELEMENT.findall(text))
        return (
            f"{command.get('name', '')} {command['args']}".strip() if command.get("args", "").strip() else ""
        )
    return _GENERATED_ELEMENT.sub("", text).strip()


def _order_tool_results(entries: list[SourceMessage]) -> list[SourceMessage]:
    """Move each tool result directly after its call. Parallel calls are separate, consecutive records."""
    index_by_call_id: dict[str, int] = {}
    sort_keys = []
    for index, (_, message) in enumerate(entries):
        blocks = [] if isinstance(message["content"], str) else message["content"]
        index_by_call_id |= {block["id"]: index for block in blocks if block["type"] == "tool_use"}
        call_indices = (index_by_call_id.get(block.get("tool_use_id"), index) for block in blocks)
        sort_keys.append((min(call_indices, default=index), index))
    return [entries[index] for _, index in sorted(sort_keys)]
