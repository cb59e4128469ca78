"""What differs between the three provider APIs that the proxy serves."""

from collections.abc import Callable
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from memory_engine.integrations.formats.anthropic import AnthropicFormat, add_cache_mark
from memory_engine.integrations.formats.chat_completions import ChatCompletionsFormat
from memory_engine.integrations.formats.content import Json
from memory_engine.integrations.formats.responses import ResponsesFormat
from memory_engine.integrations.model_call import MessageFormat
from memory_engine.server.proxy import replies
from memory_engine.server.proxy.options import MemoryOptions

_MAX_MESSAGES = 10_000


class ModelRequest(BaseModel):
    """A request for a reply. All fields except `memory` and the messages are forwarded unchanged."""

    model_config = ConfigDict(extra="allow")

    path: ClassVar[str]
    message_format: ClassVar[MessageFormat[Json]]
    create_reader: ClassVar[Callable[[], replies.ReplyReader]]

    memory: MemoryOptions = MemoryOptions()

    def to_body(self) -> Json:
        """Return the fields to forward."""
        return {name: value for name, value in self if name in self.model_fields_set and name != "memory"}

    def list_messages(self) -> list[Json]:
        """Return the client's messages."""
        messages: list[Json] = self.to_body()["messages"]
        return messages

    def replace_messages(self, messages: list[Json], round_start: int) -> Json:
        """Return the fields to forward, with `messages`, whose current round starts at `round_start`."""
        return self.to_body() | {"messages": messages}

    def get_user_id(self) -> str | None:
        """Return the user that the provider's own fields name."""
        return None

    def get_session_id(self) -> str | None:
        """Return the conversation that the provider's own fields name."""
        return None

    def get_previous_reply_id(self) -> str | None:
        """Return the id under which the provider keeps the earlier messages, if it does."""
        return None


class _OpenAIRequest(ModelRequest):
    user: str | None = None
    safety_identifier: str | None = None

    def get_user_id(self) -> str | None:
        return self.safety_identifier if self.user is None else self.user


class CompletionRequest(_OpenAIRequest):
    """A request to OpenAI's Chat Completions API."""

    path = "chat/completions"
    message_format = ChatCompletionsFormat()
    create_reader = replies.ChatCompletionReader

    messages: list[Json] = Field(min_length=1, max_length=_MAX_MESSAGES)


class ResponsesRequest(_OpenAIRequest):
    """A request to OpenAI's Responses API."""

    path = "responses"
    message_format = ResponsesFormat()
    create_reader = replies.ResponseReader

    input: str | list[Json] | None = None
    previous_response_id: str | None = None
    conversation: str | dict[str, str] | None = None

    def list_messages(self) -> list[Json]:
        return [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input or []

    def replace_messages(self, messages: list[Json], round_start: int) -> Json:
        return self.to_body() | ({"input": messages} if messages else {})

    def get_session_id(self) -> str | None:
        return self.conversation.get("id") if isinstance(self.conversation, dict) else self.conversation

    def get_previous_reply_id(self) -> str | None:
        return self.previous_response_id or self.get_session_id()


class AnthropicRequest(ModelRequest):
    """A request to Anthropic's Messages API."""

    path = "messages"
    message_format = AnthropicFormat()
    create_reader = replies.AnthropicReader

    messages: list[Json] = Field(min_length=1, max_length=_MAX_MESSAGES)
    metadata: Json | None = None

    def replace_messages(self, messages: list[Json], round_start: int) -> Json:
        return add_cache_mark(super().replace_messages(messages, round_start), round_start)

    def get_user_id(self) -> str | None:
        return (self.metadata or {}).get("user_id")
