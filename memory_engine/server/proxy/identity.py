"""Which user and session a proxied request belongs to, and whether it uses memory."""

import re
from typing import get_args
from urllib.parse import unquote

from starlette.datastructures import Headers

from memory_engine import InputError, Session, User
from memory_engine.server.access import Access
from memory_engine.server.proxy.apis import AnthropicRequest, ModelRequest
from memory_engine.server.proxy.options import MemoryUse, ProxyOptions

SESSION_HEADER = "X-Memory-Session"

_USER_HEADER = "X-Memory-User"
_USE_HEADER = "X-Memory-Use"
_TASK_HEADER = "X-Memory-Task"
REQUEST_HEADERS = (_USER_HEADER, SESSION_HEADER, _USE_HEADER, _TASK_HEADER)
_OPEN_WEBUI_USER_HEADER = "X-OpenWebUI-User-Id"
_OPEN_WEBUI_SESSION_HEADER = "X-OpenWebUI-Chat-Id"
_OPEN_WEBUI_TEMPORARY_PREFIXES = ("temporary:", "local:")
# How the default templates of its auxiliary requests start. Its retrieval template starts with "### Task:" too.
_OPEN_WEBUI_TASK_PATTERN = re.compile(
    r"### Task:(?!\s*Respond to the user query)|Available Tools: |Your task is to reflect the speaker's"
    r"|You have been provided with a set of responses"
)


def resolve_memory_use(body: ModelRequest, headers: Headers, options: ProxyOptions) -> str:
    """Return the request's `MemoryUse`."""
    use = body.memory.use or headers.get(_USE_HEADER, "on")
    if use not in get_args(MemoryUse):
        raise InputError(f"{_USE_HEADER}: expected one of {', '.join(get_args(MemoryUse))}, got {use!r}.")
    is_task = headers.get(_TASK_HEADER) or (options.open_webui and _is_open_webui_task(body))
    if is_task or body.to_body().get("model") in options.passthrough_models:
        return "off"
    chat_id = headers.get(_OPEN_WEBUI_SESSION_HEADER, "") if options.open_webui else ""
    return "no-store" if use == "on" and chat_id.startswith(_OPEN_WEBUI_TEMPORARY_PREFIXES) else use


def resolve_owner(
    access: Access, body: ModelRequest, headers: Headers, options: ProxyOptions
) -> User | Session:
    """Return the request's session, or its user if it names no session."""
    if user_header := options.user_header or (options.open_webui and _OPEN_WEBUI_USER_HEADER):
        # The people who use a chat UI can often set body fields, but not the headers that it adds.
        if (user_id := _read_header(headers, user_header)) is None and access.key.user is None:
            raise InputError(f"{user_header}: missing. The proxy is configured to take the user from it.")
    else:
        # Coding agents put a device id in Anthropic's `metadata.user_id`.
        is_body_id_ignored = isinstance(body, AnthropicRequest) and access.key.user is not None
        body_id = None if is_body_id_ignored else body.get_user_id()
        user_id = _get_first(body.memory.user, _read_header(headers, _USER_HEADER), body_id)
    session_header = options.session_header or (
        _OPEN_WEBUI_SESSION_HEADER if options.open_webui else SESSION_HEADER
    )
    session_id = _get_first(
        body.memory.session, _read_header(headers, session_header) or None, body.get_session_id()
    )
    user = access.get_user(user_id)
    return user if session_id is None else user.session(session_id)


def _is_open_webui_task(body: ModelRequest) -> bool:
    """Return whether `body` asks for a title, tags or the like, with one of Open WebUI's default templates."""
    match body.list_messages():
        case ([_] | [{"role": "system"}, _]) as messages:
            return any(_OPEN_WEBUI_TASK_PATTERN.match(str(message.get("content"))) for message in messages)
    return False


def _read_header(headers: Headers, name: str) -> str | None:
    return None if (value := headers.get(name)) is None else unquote(value)


def _get_first(*values: str | None) -> str | None:
    return next((value for value in values if value is not None), None)
