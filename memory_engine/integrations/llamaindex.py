"""A LlamaIndex retriever, and a memory for its agents and chat engines."""

import asyncio
from typing import Any, Self

from pydantic import PrivateAttr

from memory_engine import Knowledge, Message, ResentHistory, Session, User
from memory_engine.core.extras import require_extra
from memory_engine.integrations.model_call import ModelCall

with require_extra("llamaindex"):
    from llama_index.core.base.base_retriever import BaseRetriever
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import BaseMemory
    from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

    from memory_engine.integrations.llamaindex_messages import LlamaIndexFormat

_FORMAT = LlamaIndexFormat()
_PROMPT_METADATA_KEYS = ("title", "headings", "page", "start")


class MemoryRetriever(BaseRetriever):
    """Searches a user, a session or a knowledge base. `options` are keywords of `search`."""

    def __init__(self, source: User | Session | Knowledge, **options: Any) -> None:
        super().__init__()
        self._source = source
        self._options = options

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        nodes = []
        for hit in self._source.search(query_bundle.query_str, **self._options):
            metadata = hit.to_dict()
            hidden_keys = [key for key in metadata if key not in _PROMPT_METADATA_KEYS or not metadata[key]]
            node = TextNode(
                text=metadata.pop("text"),
                metadata=metadata,
                excluded_llm_metadata_keys=hidden_keys,
                excluded_embed_metadata_keys=hidden_keys,
            )
            nodes.append(NodeWithScore(node=node, score=hit.score))
        return nodes

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class SessionMemory(BaseMemory):
    """Stores a conversation in a session, and returns its recent rounds with the recalled memory.

    Args:
        chat: The session.
        **options: Keywords of `Session.context`.
    """

    _session: Session = PrivateAttr()
    _options: dict[str, Any] = PrivateAttr()
    _system_messages: list[ChatMessage] = PrivateAttr(default_factory=list)

    def __init__(self, chat: Session, **options: Any) -> None:
        super().__init__()
        self._session = chat
        self._options = options

    @classmethod
    def class_name(cls) -> str:
        return "SessionMemory"

    @classmethod
    def from_defaults(cls, **kwargs: Any) -> Self:
        return cls(**kwargs)

    def get(self, input: str | None = None, **kwargs: Any) -> list[ChatMessage]:
        """Return the messages for the model.

        Agents store the question before this call, and the result then contains it. Most chat engines pass it
        as `input` and append it themselves, so it is left out.
        """
        last_round = self._read_last_round()
        is_unanswered = bool(last_round) and last_round[-1].effective_role != "assistant"
        if is_unanswered and (not input or input == _FORMAT.restore_message(last_round[0]).content):
            return self._build_messages([_FORMAT.restore_message(message) for message in last_round])
        # Without `input`, the last question selects what is recalled.
        query = input or (last_round[0].text if last_round else "")
        if not query.strip():
            return self.get_all()
        *messages, question = self._build_messages([ChatMessage(query)])
        memory_blocks = question.blocks[:-1]
        return [*messages, ChatMessage(memory_blocks)] if memory_blocks else messages

    def get_all(self) -> list[ChatMessage]:
        """Return the whole conversation, without recalled memory."""
        return [*self._system_messages, *map(_FORMAT.restore_message, self._session.messages())]

    def put(self, message: ChatMessage) -> None:
        self.put_messages([message])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Store `messages` atomically. System messages are kept only in this object."""
        payloads = [_FORMAT.to_payload(message) for message in messages if not _is_system(message)]
        self._session.add(payloads)
        self._system_messages += filter(_is_system, messages)

    def set(self, messages: list[ChatMessage]) -> None:
        """Make `messages` the conversation. The stored messages that it replaces are archived."""
        if payloads := [_FORMAT.to_payload(message) for message in messages if not _is_system(message)]:
            ResentHistory(self._session, payloads, is_complete=True).store_replies([])
        else:
            self._session.archive_messages(message.id for message in self._session.messages())
        self._system_messages = list(filter(_is_system, messages))

    def reset(self) -> None:
        """Permanently delete the session."""
        self._session.forget()
        self._system_messages = []

    def _build_messages(self, current_round: list[ChatMessage]) -> list[ChatMessage]:
        call = ModelCall(self._session, [*self._system_messages, *current_round], _FORMAT, store=False)
        return call.build_messages(**self._options)[0]

    def _read_last_round(self) -> list[Message]:
        """Return the stored messages from the last user message on, or an empty list if there is none."""
        count = 8
        while True:
            messages = self._session.messages(last=count)
            if starts := [index for index, item in enumerate(messages) if item.effective_role == "user"]:
                return messages[starts[-1] :]
            if len(messages) < count:
                return []
            count *= 8


def _is_system(message: ChatMessage) -> bool:
    return message.role in ("system", "developer")
