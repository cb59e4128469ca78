"""A session for the OpenAI Agents SDK, with recall from the user's other sessions and documents."""

import asyncio
from typing import Any

from memory_engine import Session
from memory_engine.core.extras import require_extra
from memory_engine.integrations.formats.responses import ResponsesFormat
from memory_engine.integrations.model_call import ModelCall

with require_extra("agents"):
    from agents import SessionSettings, TResponseInputItem
    from agents.run_config import CallModelData, ModelInputData

_FORMAT = ResponsesFormat()


class MemorySession:
    """Pass it as `session=`, and its `recall` method as `call_model_input_filter`.

    Args:
        chat: The session that stores the items.
        **options: Keywords of `Session.context`.
    """

    session_settings: SessionSettings | None = None

    def __init__(self, chat: Session, **options: Any) -> None:
        self.session_id = chat.id
        self._session = chat
        self._options = options

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the latest `limit` items, oldest first."""
        return list(map(_FORMAT.restore_message, await asyncio.to_thread(self._session.messages, last=limit)))

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Store each item as one message."""
        await asyncio.to_thread(self._session.add, [_FORMAT.to_payload(dict(item)) for item in items])

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete and return the last item, or return None if there is none."""
        message = await asyncio.to_thread(self._session.undo)
        return _FORMAT.restore_message(message) if message else None

    async def clear_session(self) -> None:
        """Permanently delete the session."""
        await asyncio.to_thread(self._session.forget)

    async def recall(self, call: CallModelData[Any]) -> ModelInputData:
        """Add memory to the model's input, and cut earlier rounds if a budget is set. Nothing is stored."""
        items = await asyncio.to_thread(self._add_memory, call.model_data.input)
        return ModelInputData(items, call.model_data.instructions)

    def _add_memory(self, items: list[Any]) -> list[Any]:
        return ModelCall(self._session, items, _FORMAT, store=False).build_messages(**self._options)[0]
