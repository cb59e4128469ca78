"""Readers that extract the messages to store from a provider's response, whole or streamed."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

from memory_engine.integrations.formats.content import Json, to_blocks

# Streams repeat these fields instead of sending them in fragments.
_REPEATED_KEYS = frozenset({"id", "type", "role", "name", "format"})


class ReplyReader(ABC):
    """Reads one response.

    Attributes:
        reply_id: The id by which a later request can refer to the response.
        is_ended: Whether the stream's final event was read.
        has_failed: Whether the stream reported an error.
    """

    def __init__(self) -> None:
        self.reply_id: str | None = None
        self.is_ended = False
        self.has_failed = False

    @abstractmethod
    def read_body(self, body: object) -> bool:
        """Read a whole response, and return whether it has the API's format."""

    @abstractmethod
    def list_replies(self) -> list[Json]:
        """Return the messages of the response, or none if it is incomplete."""

    @abstractmethod
    def _read_data(self, data: Json) -> None:
        """Read the JSON data of one event."""

    def read_event(self, event: bytes) -> None:
        """Read one server-sent event. Comments and data that is not JSON are ignored."""
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self.is_ended = True
        elif data.startswith(b"{"):
            fields = json.loads(data)
            self.has_failed |= bool(fields.get("error")) or fields.get("type") == "error"
            self._read_data(fields)


class ChatCompletionReader(ReplyReader):
    """Reads the first choice. Some gateways set `finish_reason` on every chunk, so it does not end a stream."""

    def __init__(self) -> None:
        super().__init__()
        self._message: Json = {}
        self._has_finish_reason = False

    def read_body(self, body: object) -> bool:
        match body:
            case {"choices": [{"message": dict(message)}, *_]}:
                self._message, self.is_ended = message, True
        return self.is_ended

    def list_replies(self) -> list[Json]:
        if self.has_failed or not (self.is_ended or self._has_finish_reason):
            return []
        fields = {name: value for name, value in self._message.items() if value and name != "annotations"}
        if "tool_calls" in fields:
            fields["tool_calls"] = [
                {"type": "function"} | {key: value for key, value in call.items() if key != "index"}
                for call in fields["tool_calls"]
            ]
        if "audio" in fields:  # a later request refers to the audio by its id
            fields["audio"] = {key: value for key, value in fields["audio"].items() if key != "data"}
        has_content = not fields.keys().isdisjoint(("tool_calls", "function_call", "refusal", "audio"))
        return [{"content": None if has_content else ""} | fields | {"role": "assistant"}]

    def _read_data(self, data: Json) -> None:
        for choice in data.get("choices") or ():
            if not choice.get("index"):
                _merge_delta(self._message, choice.get("delta") or {})
                self._has_finish_reason |= bool(choice.get("finish_reason"))


def _merge_delta(target: Json, delta: Json) -> None:
    """Add the fragments in `delta` to `target`, including those of fields that only one provider has."""
    for key, fragment in delta.items():
        current = target.get(key)
        if fragment is None or (fragment == "" and current is not None):
            continue
        if isinstance(fragment, dict):
            _merge_delta(target.setdefault(key, {}), fragment)
        elif isinstance(fragment, list) or isinstance(current, list):
            target[key] = to_blocks(current)
            for item in to_blocks(fragment):
                _merge_list_item(target[key], item)
        elif isinstance(fragment, str) and isinstance(current, str) and key not in _REPEATED_KEYS:
            target[key] = current + fragment
        else:
            target[key] = fragment


def _merge_list_item(items: list[Any], fragment: Any) -> None:
    """Merge `fragment` into the item that it continues, or append it."""
    if not isinstance(fragment, dict):
        items.append(fragment)
        return
    # Without an index, only the last item can be continued. Some providers give every tool call the index 0.
    is_indexed = fragment.get("index") is not None
    candidates = (item for item in reversed(items if is_indexed else items[-1:]) if isinstance(item, dict))
    item = next(
        (item for item in candidates if not is_indexed or item.get("index") == fragment["index"]), None
    )
    if item is None or any(
        fragment.get(k) and item.get(k) and fragment[k] != item[k] for k in ("id", "type")
    ):
        items.append(item := {})
    _merge_delta(item, fragment)


class ResponseReader(ReplyReader):
    """Reads the output items of a Responses API response."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def read_body(self, body: object) -> bool:
        match body:
            case {"id": str(reply_id), "output": list(items), **fields}:
                self.reply_id, self._items, self.is_ended = reply_id, items or self._items, True
                self.has_failed = bool(fields.get("error"))
        return self.is_ended

    def list_replies(self) -> list[Json]:
        return self._items if self.is_ended and not self.has_failed else []

    def _read_data(self, data: Json) -> None:
        match data:
            case {"type": "response.output_item.done", "item": dict(item)}:
                self._items.append(item)  # some gateways leave `output` empty in the final event
            case {"type": "response.completed" | "response.incomplete" | "response.failed"}:
                self.read_body(data.get("response"))


class AnthropicReader(ReplyReader):
    """Reads the content blocks of a Messages API response."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}
        self._input_json = defaultdict[int, str](str)

    def read_body(self, body: object) -> bool:
        match body:
            case {"role": "assistant", "content": list(blocks)}:
                self._blocks, self.is_ended = dict(enumerate(blocks)), True
        return self.is_ended

    def list_replies(self) -> list[Json]:
        if self.has_failed or not self.is_ended:
            return []
        for index, text in self._input_json.items():
            try:
                self._blocks[index]["input"] = json.loads(text or "{}")
            except ValueError:  # `max_tokens` ended the reply inside this call
                del self._blocks[index]
        self._input_json.clear()
        return [{"role": "assistant", "content": list(self._blocks.values())}]

    def _read_data(self, data: Json) -> None:
        match data:
            case {"type": "content_block_start", "index": int(index), "content_block": dict(block)}:
                self._blocks[index] = block
            case {"index": int(index), "delta": {"type": "input_json_delta", "partial_json": str(text)}}:
                self._input_json[index] += text
            case {"index": int(index), "delta": {"type": "citations_delta", "citation": citation}}:
                self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), citation]
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)}:
                _merge_delta(self._blocks[index], delta | {"type": None})
            case {"type": "message_stop"}:
                self.is_ended = True
