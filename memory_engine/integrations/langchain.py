"""A LangChain retriever, and middleware that gives an agent memory."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import Field

from memory_engine import Knowledge, Session, User
from memory_engine.core.extras import require_extra
from memory_engine.integrations.model_call import ModelCall

with require_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.callbacks import CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.messages import BaseMessage
    from langchain_core.retrievers import BaseRetriever
    from langgraph.runtime import Runtime

    from memory_engine.integrations.langchain_messages import LangChainFormat


class MemoryRetriever(BaseRetriever):
    """Searches a user, a session or a knowledge base. `options` are keywords of `search`."""

    source: User | Session | Knowledge
    options: dict[str, Any] = Field(default_factory=dict)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun
    ) -> list[Document]:
        hits = [hit.to_dict() for hit in self.source.search(query, **self.options)]
        return [Document(hit.pop("text"), metadata=hit) for hit in hits]


class MemoryMiddleware(AgentMiddleware[Any, Any]):
    """Adds memory to each model call, and stores the messages and the reply. The agent's state is unchanged.

    Args:
        chat: The session, or a function that returns one for a run. With a user instead of a session, the
            session is found by the content of the history.
        **options: Keywords of `Session.context`.
    """

    def __init__(
        self, chat: Session | User | Callable[[Runtime[Any]], Session | User], **options: Any
    ) -> None:
        self._owner = chat
        self._options = options

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        call, request = self._add_memory(request)
        response = handler(request)
        call.store_replies(response.result)
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        call, request = await asyncio.to_thread(self._add_memory, request)
        response = await handler(request)
        await asyncio.to_thread(call.store_replies, response.result)
        return response

    def _add_memory(self, request: ModelRequest[Any]) -> tuple[ModelCall[BaseMessage], ModelRequest[Any]]:
        owner = self._owner if isinstance(self._owner, Session | User) else self._owner(request.runtime)
        call = ModelCall(owner, request.messages, LangChainFormat())
        messages: list[Any] = call.build_messages(**self._options)[0]
        return call, request.override(messages=messages)
