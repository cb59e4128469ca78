"""Parser for linear chat logs: OpenAI and Anthropic message lists, ShareGPT, and table rows."""

import json
import pickle
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any

from memory_engine import InputError
from memory_engine.importers.conversation import Conversation, SourceMessage, build_tool_call
from memory_engine.importers.fields import ColumnMapping, normalize_label, parse_role
from memory_engine.importers.report import AmbiguousFileError, ImportReport
from memory_engine.importers.timestamps import TimestampParser

type Record = dict[str, Any]

_MESSAGE_LIST_KEYS = (
    "messages",
    "conversations",
    "conversation",
    "dialogue",
    "dialog",
    "history",
    "消息",
    "对话",
)
_PASSTHROUGH_KEYS = ("tool_calls", "tool_call_id", "function_call", "refusal", "audio", "anchor")
_STRICT_ROLE_KEYS = ("role", "角色")  # a column such as "sender" may contain personal names instead
_UNKNOWN_ROLE_ERROR = "the role '{0}' is unknown. Pass --role '{0}=user' or --role '{0}=assistant'."
_ENDS_WITHOUT_ZONE = re.compile(r"[ T]\d\d?:[\d:.]+( ?[AP]M)?$", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"\D*\d\d?[:时点]")
_ZONE_IN_HEADING = re.compile(r"(?<![a-z])(UTC|GMT)([+-][\d:]+)?(?![a-z])", re.IGNORECASE)


class LogReader:
    """Parses one file. Standalone messages are buffered on disk, since their sessions may interleave."""

    def __init__(
        self, column_mapping: ColumnMapping, timestamp_parser: TimestampParser, report: ImportReport
    ) -> None:
        self._column_mapping = column_mapping
        self._timestamp_parser = timestamp_parser
        self._report = report
        self._session_indices: dict[str | None, int] = {}
        self._unknown_roles: dict[str, str] = {}
        self._buffer = sqlite3.connect("")  # a temporary file that no other process can open
        self._buffer.execute("CREATE TABLE buffer (session, record)")

    def close(self) -> None:
        self._buffer.close()

    def parse_record(self, location: str, record: object) -> Conversation | None:
        """Return the conversation in `record`, or buffer a standalone message and return None."""
        if isinstance(record, list):
            return self._parse_message_list(location, {}, record)
        if not isinstance(record, dict):
            raise InputError(f"expected a conversation or a message, got {json.dumps(record)[:40]}.")
        if "role" not in self._column_mapping.resolve_keys(record):
            for key, value in record.items():
                if isinstance(value, list) and normalize_label(key) in _MESSAGE_LIST_KEYS:
                    return self._parse_message_list(location, record, value)
            self._convert_to_chat_message(record)
        self._buffer_record(location, record)
        return None

    def iter_buffered_conversations(self) -> Iterator[Conversation]:
        """Yield the buffered messages as one conversation for each session."""
        self._timestamp_parser.check_unambiguous()
        session_names = list(self._session_indices)
        rows = self._buffer.execute("SELECT session, record FROM buffer ORDER BY session, rowid")
        for session_index, session_rows in groupby(rows, lambda row: row[0]):
            records = [pickle.loads(record) for _, record in session_rows]
            entries = _sort_chronologically(self._parse_messages(records, {}))
            yield Conversation(
                records[0][0], session_names[session_index], _fill_missing_fields(entries, None)
            )

    def _buffer_record(self, location: str, record: object) -> None:
        self._check_ambiguity(location, record)
        session_index = self._session_indices.setdefault(
            self._get_session_name(record), len(self._session_indices)
        )
        self._buffer.execute(
            "INSERT INTO buffer VALUES (?, ?)", (session_index, pickle.dumps((location, record)))
        )

    def _get_session_name(self, record: object) -> str | None:
        if not isinstance(record, dict):
            return None
        return _normalize_scalar(record.get(self._column_mapping.resolve_keys(record).get("session", "")))

    def _parse_message_list(
        self, location: str, attributes: Record, messages: list[Any]
    ) -> Conversation | None:
        """Return `messages` as a conversation, or buffer them and return None if they span sessions."""
        records = [(f"{location}, message {number}", record) for number, record in enumerate(messages, 1)]
        sessions = set(map(self._get_session_name, messages)) - {None}
        if len(sessions) > 1:
            for message_location, record in records:
                self._buffer_record(message_location, record)
            return None
        normalized_attributes = {normalize_label(key): value for key, value in attributes.items()}
        if system := normalized_attributes.get("system"):
            records.insert(0, (f"{location}, system", {"role": "system", "content": system}))
        for message_location, record in [(location, attributes), *records]:
            self._check_ambiguity(message_location, record)
        start_time = self._timestamp_parser.parse(location, self._get_timestamp_text(attributes))
        name = (
            self._get_session_name(attributes)
            or _normalize_scalar(normalized_attributes.get("id"))
            or next(iter(sessions), None)
        )
        metadata = {"title": normalized_attributes["title"]} if normalized_attributes.get("title") else {}
        return Conversation(
            location, name, _fill_missing_fields(self._parse_messages(records, metadata), start_time)
        )

    def _check_ambiguity(self, location: str, record: object) -> None:
        """Raise `AmbiguousFileError` for an inconsistent date order or a repeated unknown role.

        This runs before storing: messages that were skipped and imported later would be out of order.
        """
        if not isinstance(record, dict):
            return
        self._timestamp_parser.observe(location, self._get_timestamp_text(record))
        key = self._column_mapping.resolve_keys(record).get("role", "")
        label = _normalize_scalar(record.get(key))
        if (
            not label
            or normalize_label(key) not in _STRICT_ROLE_KEYS
            or self._column_mapping.resolve_role(label)
        ):
            return
        if (first_location := self._unknown_roles.setdefault(label, location)) != location:
            raise AmbiguousFileError(f"{first_location}: {_UNKNOWN_ROLE_ERROR.format(label)}")

    def _parse_messages(self, records: Sequence[tuple[str, object]], metadata: Record) -> list[SourceMessage]:
        entries = []
        for location, record in records:
            with self._report.catch_record_error(location):
                if not isinstance(record, dict):
                    raise InputError(f"expected a message, got {json.dumps(record)[:40]}.")
                if message := self._parse_message(location, self._convert_to_chat_message(record), metadata):
                    entries.append(SourceMessage(location, message))
                else:
                    self._report.skipped["empty, or only the model's reasoning"] += 1
        return entries

    def _convert_to_chat_message(self, record: Record) -> Record:
        """Convert an OpenAI Responses API item, which has no role, to a chat message."""
        match record:
            case {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}:
                call = build_tool_call(call_id, name, arguments)
                return {"role": "assistant", "content": None, "tool_calls": [call]}
            case {"type": "function_call_output", "call_id": call_id, "output": output}:
                return {"role": "tool", "tool_call_id": call_id, "content": output}
            case {"type": "reasoning"}:
                return {"role": "assistant", "content": ""}
        if "role" not in self._resolve_keys(record):
            raise InputError(
                f"found neither a role nor a list of messages among the keys {', '.join(record)[:200]}. "
                "If a key contains the role, specify it with --role-column."
            )
        return record

    def _resolve_keys(self, record: Record) -> Mapping[str, str]:
        """Return the key of each field. Synthesized messages use `role` and `content` under any mapping."""
        keys = self._column_mapping.resolve_keys(record)
        return {key: key for key in ("role", "content") if key in record} | dict(keys)

    def _parse_message(self, location: str, record: Record, metadata: Record) -> Record | None:
        """Return `record` as a message with its unmapped keys as metadata, or None if it is empty."""
        keys = self._resolve_keys(record)
        fields = {field: record[key] for field, key in keys.items()}
        unmapped = {
            key: value for key, value in record.items() if key not in keys.values() and value is not None
        }
        message = {key: unmapped.pop(key) for key in _PASSTHROUGH_KEYS if unmapped.get(key)}
        content = fields.get("content")
        if "content" not in fields and not message:
            raise InputError("found no content. If a key contains it, specify the key with --content-column.")
        if not message and (content in (None, []) or (isinstance(content, str) and not content.strip())):
            return None
        message["content"] = str(content) if isinstance(content, int | float) else content
        message |= self._resolve_speaker(keys["role"], _normalize_scalar(fields["role"]))
        if name := _normalize_scalar(fields.get("name")):
            message["name"] = name
        if message["role"] == "function_call":
            message |= _parse_sharegpt_calls(content)
        record_metadata = unmapped.pop("metadata") if isinstance(unmapped.get("metadata"), dict) else {}
        extra_metadata = {
            key: value for key, value in unmapped.items() if value != "" and key not in _PASSTHROUGH_KEYS
        }
        at = self._timestamp_parser.parse(location, self._get_timestamp_text(record))
        return message | {
            "id": _normalize_scalar(fields.get("id")),
            "at": at,
            "metadata": metadata | extra_metadata | record_metadata,
        }

    def _resolve_speaker(self, key: str, label: str | None) -> Record:
        if label is None:
            raise InputError(f"the speaker is unknown, since {key!r} is empty.")
        if role := self._column_mapping.resolve_role(label):
            return {"role": role} if parse_role(label) else {"role": role, "name": label}
        if normalize_label(key) in _STRICT_ROLE_KEYS:
            raise InputError(_UNKNOWN_ROLE_ERROR.format(label))
        self._report.notes["messages by named people were given the role user, as no --role named them"] += 1
        return {"role": "user", "name": label}

    def _get_timestamp_text(self, record: Record) -> str | None:
        """Return the unparsed timestamp, combined from the date and time columns and the heading's zone."""
        keys = self._column_mapping.resolve_keys(record)
        heading = keys.get("time", "")
        time = _normalize_scalar(record.get(heading))
        date = _normalize_scalar(record.get(keys.get("date", "")))
        if date and (time is None or _TIME_OF_DAY.match(time)):
            time = f"{date.removesuffix(' 00:00:00')} {time or ''}"
        if time and (zone := _ZONE_IN_HEADING.search(heading)) and _ENDS_WITHOUT_ZONE.search(time):
            return f"{time} {zone[0].upper()}"
        return time


def _normalize_scalar(value: object) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def _parse_sharegpt_calls(content: Any) -> Record:
    """Return the message fields for ShareGPT's JSON-encoded tool calls. Other content stays text."""
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        parsed = json.loads(content) if isinstance(content, str) else content
        calls = []
        for call in parsed if isinstance(parsed, list) else [parsed]:
            name, arguments = call["name"], call.get("arguments", {})
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            calls.append(build_tool_call("", name, text))
        return {"role": "assistant", "content": None, "tool_calls": calls}
    return {"role": "assistant"}


def _sort_chronologically(entries: list[SourceMessage]) -> list[SourceMessage]:
    """Sort `entries` by time, if all times are comparable.

    A newest-first list is reversed before the stable sort, to order messages with equal times.
    """
    times = [entry.message["at"] for entry in entries]
    if None in times or len({at.tzinfo is None for at in times}) != 1:
        return entries
    if times[0] > times[-1] and all(current >= following for current, following in pairwise(times)):
        entries = entries[::-1]
    return sorted(entries, key=lambda entry: entry.message["at"])


def _fill_missing_fields(entries: list[SourceMessage], start_time: object) -> list[SourceMessage]:
    """Fill missing timestamps from adjacent messages, and link tool results without an id to their calls."""
    at = start_time or next((message["at"] for _, message in entries if message["at"]), None)
    pending_call_ids: list[str] = []
    for message_number, (_, message) in enumerate(entries, 1):
        at = message["at"] = message["at"] or at
        if message["role"] == "tool" and pending_call_ids:
            message.setdefault("tool_call_id", pending_call_ids.pop(0))
        elif isinstance(calls := message.get("tool_calls"), list):
            calls_without_id = [call for call in calls if isinstance(call, dict) and not call.get("id")]
            for call_number, call in enumerate(calls_without_id, 1):
                call["id"] = f"call_{message_number}_{call_number}"
            pending_call_ids = [call["id"] for call in calls_without_id]
    return entries
