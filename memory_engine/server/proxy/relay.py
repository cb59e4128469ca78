"""Relaying the upstream's response to the client. No fault in reading or storing it reaches the client."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import httpx
from fastapi import HTTPException, Response
from fastapi.responses import StreamingResponse

from memory_engine.integrations.formats.content import Json
from memory_engine.integrations.model_call import ModelCall
from memory_engine.server.proxy.replies import ReplyReader
from memory_engine.server.upstream import is_event_stream

logger = logging.getLogger(__name__)

DEGRADED_HEADER = "x-memory-degraded"

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_RELAYED_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-request-id", "request-id")
_ERROR = {"message": "The upstream's stream was interrupted. See the service's log.", "type": "api_error"}
_ERROR_EVENT = f"event: error\ndata: {json.dumps({'type': 'error', 'error': _ERROR})}\n\n".encode()


class ReplyRecorder:
    """Reads one response and stores it once, with the round that it answers."""

    def __init__(self, call: ModelCall[Json], reader: ReplyReader) -> None:
        self._call = call
        self._reader = reader
        self._is_stored = False

    async def record_body(self, response: httpx.Response) -> bool:
        """Store a whole response, and return whether that succeeded."""
        with suppress(ValueError):
            if self._reader.read_body(response.json()):
                return await self.store_round()
        raise HTTPException(502, "The upstream's response is not in this API's format. Check --upstream.")

    async def record_event(self, event: bytes) -> None:
        """Read `event`. The reply is stored before its last event is sent, so the next request finds it."""
        try:
            self._reader.read_event(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            # The event has an unforeseen shape, which the client may still accept.
            logger.error("A stream event is unreadable, so the reply is not stored: %s", type(error).__name__)
            self._reader.has_failed = True
        if self._reader.is_ended:
            await self.store_round()

    async def store_round(self) -> bool:
        """Store the client's messages, and the reply if it is complete. Return false if that failed."""
        if self._is_stored:
            return True
        self._is_stored = True
        try:
            await asyncio.to_thread(
                self._call.store_replies, self._reader.list_replies(), self._reader.reply_id
            )
        except Exception:  # the client must get the reply that it paid for
            logger.exception("A proxied reply was not stored")
            return False
        return True


async def relay_response(upstream_response: httpx.Response, recorder: ReplyRecorder | None) -> Response:
    """Return `upstream_response` unchanged, and pass a successful one to `recorder`."""
    headers = {name: value for name in _RELAYED_HEADERS if (value := upstream_response.headers.get(name))}
    if is_event_stream(upstream_response):
        return StreamingResponse(_relay_events(upstream_response, recorder), headers=headers)
    if recorder and upstream_response.is_success and not await recorder.record_body(upstream_response):
        headers[DEGRADED_HEADER] = "store"
    return Response(upstream_response.content, upstream_response.status_code, headers)


async def _relay_events(response: httpx.Response, recorder: ReplyRecorder | None) -> AsyncIterator[bytes]:
    async def record_events(events: list[bytes]) -> bytes:
        if recorder:
            for event in events:
                await recorder.record_event(event)
        return b"".join(events)

    remainder = b""
    try:
        async for received in response.aiter_bytes():
            *events, remainder = _EVENT_END.split(remainder + received)
            yield await record_events(events)
        last_bytes = await record_events([remainder])
    except httpx.HTTPError as error:
        logger.error("The upstream's stream was interrupted: %r", error)
        last_bytes = _ERROR_EVENT
    finally:
        with anyio.CancelScope(shield=True):  # a client that disconnects cancels this task
            await response.aclose()
            if recorder:
                await recorder.store_round()
    yield last_bytes
