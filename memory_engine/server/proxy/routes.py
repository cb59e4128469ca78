"""The proxy's routes: OpenAI's under `/v1`, and Anthropic's under `/anthropic/v1`."""

import asyncio
import logging
from urllib.parse import quote

import httpx
from fastapi import APIRouter, HTTPException, Request, Response

from memory_engine import StoreError
from memory_engine.integrations.formats.content import Json
from memory_engine.integrations.model_call import ModelCall
from memory_engine.server.access import Access, ReadAccess
from memory_engine.server.proxy.apis import (
    AnthropicRequest,
    CompletionRequest,
    ModelRequest,
    ResponsesRequest,
)
from memory_engine.server.proxy.identity import (
    REQUEST_HEADERS,
    SESSION_HEADER,
    resolve_memory_use,
    resolve_owner,
)
from memory_engine.server.proxy.options import ProxyOptions
from memory_engine.server.proxy.relay import DEGRADED_HEADER, ReplyRecorder, relay_response
from memory_engine.server.upstream import Upstream

logger = logging.getLogger(__name__)
router = APIRouter(tags=["proxy"])

_ANTHROPIC_PREFIX = "/anthropic/v1"
_FORWARDED_PARAMETERS = frozenset({"beta", "limit", "after_id", "before_id"})
_FORWARDED_ANTHROPIC_HEADERS = ("anthropic-version", "anthropic-beta")
# The routes read the headers by name, since `ProxyOptions` can replace them.
_OPENAPI_HEADERS = {
    "parameters": [
        {"name": name.lower(), "in": "header", "schema": {"type": "string"}} for name in REQUEST_HEADERS
    ]
}


@router.post("/v1/chat/completions", openapi_extra=_OPENAPI_HEADERS)
async def create_completion(access: ReadAccess, body: CompletionRequest, request: Request) -> Response:
    """Add memory to a Chat Completions request, forward it, and store the messages and the reply."""
    return await _proxy_model_call(access, body, request)


@router.post("/v1/responses", openapi_extra=_OPENAPI_HEADERS)
async def create_response(access: ReadAccess, body: ResponsesRequest, request: Request) -> Response:
    """Add memory to a Responses request, forward it, and store the input and the output."""
    return await _proxy_model_call(access, body, request)


@router.post(f"{_ANTHROPIC_PREFIX}/messages", openapi_extra=_OPENAPI_HEADERS)
async def create_anthropic_message(access: ReadAccess, body: AnthropicRequest, request: Request) -> Response:
    """Add memory to an Anthropic Messages request, forward it, and store the messages and the reply."""
    return await _proxy_model_call(access, body, request)


@router.post(f"{_ANTHROPIC_PREFIX}/messages/count_tokens")
async def count_anthropic_tokens(body: AnthropicRequest, request: Request) -> Response:
    """Return the upstream's token count for the request, without memory."""
    return await relay_response(await _send_upstream(request, "messages/count_tokens", body.to_body()), None)


@router.get("/v1/models")
@router.get(f"{_ANTHROPIC_PREFIX}/models")
async def list_models(request: Request) -> Response:
    """Return the upstream's list of models."""
    return await relay_response(await _send_upstream(request, "models", None), None)


async def _proxy_model_call(access: Access, body: ModelRequest, request: Request) -> Response:
    _get_upstream(request)  # fails before anything is stored
    recorder, forwarded_body, headers = None, body.to_body(), {}
    if (use := resolve_memory_use(body, request.headers, request.app.state.proxy_options)) != "off":
        store = use == "on" and not access.key.read_only
        try:
            call, forwarded_body = await asyncio.to_thread(_add_memory, access, body, request, store=store)
        except StoreError as error:
            logger.error("A request is forwarded without memory: %s", error)
            headers[DEGRADED_HEADER] = "memory"
        else:
            recorder = ReplyRecorder(call, type(body).create_reader())
            headers[SESSION_HEADER] = quote(call.history.session.id, safe="")
    response = await relay_response(await _send_upstream(request, body.path, forwarded_body), recorder)
    response.headers.update(headers)
    return response


def _add_memory(
    access: Access, body: ModelRequest, request: Request, *, store: bool
) -> tuple[ModelCall[Json], Json]:
    """Match the request's history, and return the call and the body to forward."""
    options: ProxyOptions = request.app.state.proxy_options
    is_complete = body.memory.complete_history
    call = ModelCall(
        resolve_owner(access, body, request.headers, options),
        body.list_messages(),
        body.message_format,
        store=store,
        is_complete=options.complete_history or options.open_webui if is_complete is None else is_complete,
        previous_reply_id=body.get_previous_reply_id(),
    )
    return call, body.replace_messages(
        *call.build_messages(**body.memory.to_kwargs("use", "complete_history"))
    )


def _get_upstream(request: Request) -> Upstream:
    upstream: Upstream | None = request.app.state.upstream
    if upstream is None:
        raise HTTPException(404, "This service has no upstream. Start it with --upstream URL.")
    return upstream


async def _send_upstream(request: Request, path: str, body: Json | None) -> httpx.Response:
    headers = {
        name: request.headers[name] for name in _FORWARDED_ANTHROPIC_HEADERS if name in request.headers
    }
    return await _get_upstream(request).send_request(
        path,
        body,
        params={name: value for name, value in request.query_params.items() if name in _FORWARDED_PARAMETERS},
        anthropic_headers=headers if request.scope["route"].path.startswith(_ANTHROPIC_PREFIX) else None,
    )
