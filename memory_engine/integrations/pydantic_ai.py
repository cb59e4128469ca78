"""A capability that gives a Pydantic AI agent memory."""

import asyncio
import os
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self

from memory_engine import Session, User
from memory_engine.core.extras import require_extra
from memory_engine.integrations.model_call import ModelCall

with require_extra("pydantic-ai"):
    from pydantic_ai import RunContext
    from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
    from pydantic_ai.messages import ModelMessage, ModelResponse
    from pydantic_ai.models import ModelRequestContext

    from memory_engine.integrations.pydantic_ai_messages import (
        PydanticAiFormat,
        join_requests,
        split_requests,
    )


class MemoryCapability(AbstractCapability[Any]):
    """Adds memory to each model request, and stores the messages and the reply. The run's history is unchanged.

    Args:
        chat: The session, or a function that returns one for a run. With a user instead of a session, the
            session is found by the content of the history.
        **options: Keywords of `Session.context`.
    """

    def __init__(
        self, chat: Session | User | Callable[[RunContext[Any]], Session | User], **options: Any
    ) -> None:
        # Otherwise the first run of an agent contacts Pydantic's server once a day.
        os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
        self._owner = chat
        self._options = options
        self._call: ModelCall[ModelMessage] | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        """Return None, because an agent spec cannot describe a session."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """Return a copy, so that concurrent runs do not share `_call`."""
        return copy(self)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        messages = await asyncio.to_thread(self._add_memory, ctx, request_context.messages)
        return replace(request_context, messages=messages)

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        """Store the accepted response. Unlike `after_model_request`, this hook skips rejected attempts."""
        self._call = None
        response = await handler(request_context)  # runs `before_model_request`
        if self._call is not None:
            await asyncio.to_thread(self._call.store_replies, [response])
        return response

    def _add_memory(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        owner = self._owner if isinstance(self._owner, Session | User) else self._owner(ctx)
        self._call = ModelCall(owner, split_requests(messages), PydanticAiFormat())
        return join_requests(self._call.build_messages(**self._options)[0])
