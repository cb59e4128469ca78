"""Application of a tenant's redaction policy to text, JSON values and messages."""

import base64
import json
import mimetypes
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from memory_engine.core.errors import InputError
from memory_engine.core.messages import Message
from memory_engine.core.policy import Redaction

_PLACEHOLDER = "[REDACTED]"
_STRUCTURAL_KEYS = frozenset(
    {"role", "type", "id", "tool_call_id", "tool_use_id", "signature", "media_type", "format"}
)
_MEDIA_KEYS = ("url", "image_url", "file_data", "file_url")
_MEDIA_TYPE_KEYS = ("media_type", "mime_type", "mimeType")
_BASE64_KEYS = ("data", "base64", "file_data")
_WRAPPER_KEYS = ("value", "values", "number", "key", "default")  # the enclosing key is their label
_TEXT_MEDIA_TYPE = re.compile(
    r"(?i)text/|message/|application/(?:[\w.-]+\+|x-(?:nd)?)?(?:json|xml|yaml|csv|sql)"
)


class Redactor:
    """Redacts values. If `redaction` is None, every method returns its argument itself."""

    def __init__(self, redaction: Redaction | None) -> None:
        self._redaction = redaction
        self._field_names = {name.casefold() for name in redaction.metadata_fields} if redaction else set()

    def redact_text(self, text: str) -> str:
        """Return `text` with each match of the presets and patterns replaced."""
        if self._redaction is None:
            return text
        from memory_engine.extraction.redaction import redact

        return redact(text, self._redaction.presets, self._redaction.patterns)

    def redact_json(self, value: Any) -> Any:
        """Redact a JSON value, such as metadata or tool arguments, including its keys and integers."""
        if self._redaction is None:
            return value
        match value:
            case Mapping():
                return {self.redact_text(key): self._redact_field(key, item) for key, item in value.items()}
            case list() | tuple():
                return [self.redact_json(item) for item in value]
            case str():
                return self.redact_text(value)
            case int() if (redacted := self.redact_text(str(value))) != str(value):
                return redacted
        return value

    def redact_message(self, message: Message) -> Message:
        """Return `message` with its payload and metadata redacted."""
        if self._redaction is None:
            return message
        fields = {name: getattr(message, name) for name in ("id", "at", "anchor", "turn")}
        fields["metadata"] = self.redact_json(message.metadata)
        return Message.model_validate(self.redact_payload(message.to_payload()) | fields)

    def redact_payload(self, value: Any) -> Any:
        """Redact a provider's message or content part, except for its structural keys and media."""
        if self._redaction is None:
            return value
        match value:
            case Mapping() if (data_key := _find_base64_key(value)) is not None:
                media_type = _get_media_type(value)
                fields = {key: item for key, item in value.items() if key != data_key}
                data = self._redact_encoded_file(value[data_key], media_type)
                return {**value, **self.redact_payload(fields), data_key: data}
            case {"type": "input_audio"} | {"type": "redacted_thinking"}:
                return value
            case {"type": "thinking", "thinking": str(thinking)}:
                # The signature also encodes the text, and is invalid once the text changes.
                redacted = self.redact_text(thinking)
                return value if redacted == thinking else {"type": "thinking", "thinking": redacted}
            case Mapping():
                is_provider_object = not value.keys().isdisjoint(("role", "type", "function"))
                skipped_keys = _STRUCTURAL_KEYS if is_provider_object else frozenset()
                return {
                    key: item if key in skipped_keys else self._redact_payload_field(key, item)
                    for key, item in value.items()
                }
            case list():
                return [self.redact_payload(item) for item in value]
            case str():
                return self._redact_text_or_json(value)
        return self.redact_json(value)

    def _redact_payload_field(self, key: str, value: Any) -> Any:
        if key in _MEDIA_KEYS and isinstance(value, str) and value.startswith("data:"):
            header, comma, data = value.partition(",")
            media_type = header.removeprefix("data:")
            if header.endswith(";base64"):
                return header + comma + self._redact_encoded_file(data, media_type)
            return header + comma + self.redact_text(data)
        return self.redact_json(value) if key == "input" else self.redact_payload(value)

    def _redact_encoded_file(self, data: str, media_type: str) -> str:
        """Redact the base64 `data` of a text file. A file that changes is encoded again as UTF-8."""
        if not _TEXT_MEDIA_TYPE.match(media_type or "text/plain"):
            return data
        from memory_engine.documents.decoding import decode_text

        try:
            text = decode_text(base64.b64decode(data + "==", altchars=b"-_"), name="content")
        except (ValueError, InputError) as error:
            if not media_type:
                return data
            raise InputError(
                f"content: a {media_type} part cannot be redacted. Send it as base64 of UTF-8 text."
            ) from error
        redacted = self._redact_text_or_json(text)
        return data if redacted == text else base64.b64encode(redacted.encode()).decode()

    def _redact_field(self, key: str, value: Any) -> Any:
        """Redact `value` with `key` as its prefix, since a key such as "api_key" identifies a secret."""
        if key.casefold() in self._field_names:
            return _PLACEHOLDER
        if isinstance(value, list | tuple):
            return [self._redact_field(key, item) for item in value]
        if isinstance(value, Mapping):
            return {
                self.redact_text(name): self._redact_field(
                    key if name in _WRAPPER_KEYS and name not in self._field_names else name, item
                )
                for name, item in value.items()
            }
        if isinstance(value, str | int) and not isinstance(value, bool):
            prefix = f"{key}: "
            if (redacted := self.redact_text(f"{prefix}{value}")).startswith(prefix):
                return value if redacted == f"{prefix}{value}" else redacted.removeprefix(prefix)
        return self.redact_json(value)

    def _redact_text_or_json(self, text: str) -> str:
        """Redact `text`. JSON is parsed first, so that it stays valid and escapes cannot mask a match."""
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text)
                if (redacted := self.redact_json(parsed)) != parsed:
                    text = json.dumps(redacted, ensure_ascii=False).encode(errors="replace").decode()
        return self.redact_text(text)


def _get_media_type(part: Mapping[str, Any]) -> str:
    declared_type = next(filter(None, map(part.get, _MEDIA_TYPE_KEYS)), None)
    return str(declared_type or mimetypes.guess_file_type(str(part.get("filename")))[0] or "")


def _find_base64_key(part: Mapping[str, Any]) -> str | None:
    """Return the key of the base64 file content in `part`, unless the content is text or a data URL."""
    encoding = part.get("source_type", part.get("type"))
    if encoding == "text" or not (encoding == "base64" or "file_data" in part or _get_media_type(part)):
        return None
    return next(
        (key for key in _BASE64_KEYS if isinstance(part.get(key), str) and not part[key].startswith("data:")),
        None,
    )
