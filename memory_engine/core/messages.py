"""The `Message` model, and validation of input messages."""

from collections.abc import Iterable, Mapping
from datetime import datetime, tzinfo
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from memory_engine.core import validation
from memory_engine.core.content_parts import Part, ToolResultPart, extract_text, parse_parts
from memory_engine.core.errors import InputError, InputErrorMetaclass, as_input_error
from memory_engine.core.times import parse_time

Role = Literal["system", "developer", "user", "assistant", "tool", "function"]
MessageLike = Mapping[str, Any] | BaseModel

_MAX_INPUT_TURN = 10**9  # leaves room for later turns in a 32-bit column
_STORE_ASSIGNED_FIELDS = frozenset({"session", "turn", "seq", "tokens"})
_NON_PAYLOAD_FIELDS = _STORE_ASSIGNED_FIELDS | {"id", "at", "anchor", "metadata"}


class Message(BaseModel, metaclass=InputErrorMetaclass):
    """One message, in the OpenAI or Anthropic format. Unknown fields are preserved.

    Attributes:
        id: Identifies the message within its session. Adding a stored id again has no effect.
        at: The time of the message.
        anchor: Whether the message stays in the prompt after it leaves the window.
        metadata: JSON values that `where` filters match.
        session: The session id.
        turn: The position in the session, starting at 1.
        seq: An id that is unique in the store and increases in insertion order.
        tokens: The token count.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    role: Role
    content: SkipValidation[str | list[Any] | None] = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None

    id: str = ""
    if TYPE_CHECKING:
        at: datetime = Field(default_factory=datetime.now)
    else:  # optional and unparsed on input, because only `add` knows the time zone
        at: Any = None
    anchor: bool = False
    metadata: dict[str, Any] = Field(default_factory=dict)

    # Assigned by the store.
    session: str = ""
    turn: int = Field(default=0, ge=0)
    seq: int = 0
    tokens: int = 0

    def to_payload(self) -> dict[str, Any]:
        """Return the provider's fields, unchanged."""
        extra = self.model_extra or {}
        declared_fields = sorted(self.model_fields_set - _NON_PAYLOAD_FIELDS - extra.keys())
        return {"role": self.role} | {name: getattr(self, name) for name in declared_fields} | extra

    def to_dict(self) -> dict[str, Any]:
        """Return the message as JSON values that `Session.add` accepts."""
        engine_fields = self.model_dump(mode="json", include=set(_NON_PAYLOAD_FIELDS), exclude_unset=True)
        return self.to_payload() | engine_fields

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return parse_parts(self.to_payload())

    @cached_property
    def text(self) -> str:
        """The searchable text: text, tool calls and tool results, without media or reasoning."""
        return extract_text(self.parts)

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")

    @property
    def effective_role(self) -> Literal["system", "user", "assistant", "tool"]:
        """The normalized role. It is `tool` for tool results, which Anthropic sends in the `user` role."""
        if any(isinstance(part, ToolResultPart) for part in self.parts):
            return "tool"
        return "system" if self.is_system else "user" if self.role == "user" else "assistant"


class AddedMessages(list[Message]):
    """The stored form of each message passed to `add`. `new` excludes those that were already stored."""

    def __init__(self, messages: Iterable[Message] = (), new: Iterable[Message] = ()) -> None:
        super().__init__(messages)
        self.new = tuple(new)


def parse_messages(
    value: MessageLike | Iterable[MessageLike], timezone: tzinfo, field: str, *, keep_turns: bool = False
) -> list[Message]:
    """Validate and copy one message or an iterable of messages. Errors name `field` and the index."""
    if isinstance(value, Mapping | BaseModel | str | bytes) or not isinstance(value, Iterable):
        return [parse_message(value, timezone, field.removesuffix("s"), keep_turn=keep_turns)]
    batch = list(islice(value, validation.MAX_BATCH_MESSAGES + 1))
    validation.check_size(
        field, len(batch), validation.MAX_BATCH_MESSAGES, "messages", "Add them in several calls."
    )
    return [
        parse_message(item, timezone, f"{field}[{i}]", keep_turn=keep_turns) for i, item in enumerate(batch)
    ]


def parse_message(value: object, timezone: tzinfo, field: str, *, keep_turn: bool = False) -> Message:
    """Validate and copy one message.

    Args:
        value: A mapping or a pydantic model.
        timezone: The time zone of an `at` that has no UTC offset.
        field: The parameter name to use in error messages.
        keep_turn: Whether to preserve the input's `turn`.

    Raises:
        InputError: The message is malformed or exceeds a size limit.
    """
    if isinstance(value, Message):
        value = {name: getattr(value, name) for name in value.model_fields_set} | value.to_payload()
    elif isinstance(value, BaseModel):
        value = value.model_dump(mode="json", exclude_unset=True)
    if not isinstance(value, Mapping):
        raise InputError(
            f"{field}: expected a message such as {{'role': 'user', 'content': '...'}}, "
            f"got {type(value).__name__}."
        )
    fields = validation.to_json_value(field, {k: v for k, v in value.items() if k not in _NON_PAYLOAD_FIELDS})
    validation.check_json_size(field, fields, validation.MAX_MESSAGE_BYTES, "Link to large media by URL.")
    if (message_id := value.get("id")) is not None:
        fields["id"] = validation.check_id(
            f"{field}.id", str(message_id) if type(message_id) is int else message_id
        )
    if value.get("at") is not None:
        fields["at"] = parse_time(f"{field}.at", value["at"], timezone)
    if value.get("anchor") is not None:
        fields["anchor"] = value["anchor"]
    if keep_turn and value.get("turn") is not None:
        fields["turn"] = value["turn"]
    fields["metadata"] = parse_metadata(f"{field}.metadata", value.get("metadata"))
    with as_input_error(f"{field}."):
        message = Message.model_validate(fields)
    if message.turn >= _MAX_INPUT_TURN:
        raise InputError(f"{field}.turn: must be less than {_MAX_INPUT_TURN:,}, got {message.turn:,}.")
    if message.name:
        validation.check_id(f"{field}.name", message.name)
    try:
        parts = message.parts
    except InputError as error:
        raise InputError(f"{field}.{error}") from None
    if message.content is None and not parts:
        raise InputError(f"{field}.content: missing. Pass text or a list of parts, or give tool_calls.")
    hint = "Split it, or store it with knowledge.add."
    validation.check_size(
        f"{field}.content", len(message.text), validation.MAX_MESSAGE_CHARS, "characters", hint
    )
    return message


def parse_metadata(field: str, value: object) -> dict[str, Any]:
    """Return a validated JSON copy of `value`, or an empty dict for None."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{field}: expected a dict, got {type(value).__name__}.")
    metadata: dict[str, Any] = validation.to_json_value(field, value)
    validation.check_json_size(
        field, metadata, validation.MAX_METADATA_BYTES, "Keep long text in the content."
    )
    return metadata
