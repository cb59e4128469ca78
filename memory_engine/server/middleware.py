"""Authentication and the request size limit."""

from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memory_engine import Memory, StoreError
from memory_engine.server.access import Access
from memory_engine.server.responses import handle_exception

MAX_BODY_BYTES = 32_000_000
MAX_UPLOAD_BYTES = 201_000_000  # the largest file that a reader accepts, and the form around it

_PUBLIC_PATHS = frozenset({"/", "/health", "/ready", "/openapi.json"})


class AuthMiddleware:
    """Checks the API key before the request body is read, and limits the body to `MAX_BODY_BYTES`."""

    def __init__(self, app: ASGIApp, memory: Memory) -> None:
        self._app = app
        self._memory = memory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] != "http"
            or scope["path"] in _PUBLIC_PATHS
            or scope["path"].startswith("/inspector/")
        ):
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            scope["access"] = await self._authenticate_request(request)
        except (HTTPException, StoreError) as error:
            response: Response = await handle_exception(request, error)
            await response(scope, receive, send)
        else:
            await self._app(scope, _limit_body_size(receive, scope["path"]), send)

    async def _authenticate_request(self, request: Request) -> Access:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if not secret and request.scope["path"].startswith("/anthropic/"):  # as Anthropic's clients send it
            scheme, secret = "bearer", request.headers.get("x-api-key", "")
        key = await run_in_threadpool(self._memory.keys.find_by_secret, secret.strip())
        if key is None or scheme.lower() != "bearer":
            message = "Authorization: send a valid key as 'Bearer KEY'. `memory-engine keys add` creates one."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        _check_body_size(int(request.headers.get("content-length", 0)), request.scope["path"])
        return Access(self._memory, key)


def _check_body_size(byte_count: int, path: str) -> None:
    max_bytes = MAX_UPLOAD_BYTES if path == "/v1/documents/files" else MAX_BODY_BYTES
    if byte_count > max_bytes:
        raise HTTPException(413, f"body: it is over the limit of {max_bytes:,} bytes. Send it in parts.")


def _limit_body_size(receive: Receive, path: str) -> Receive:
    """Wrap `receive` to enforce `MAX_BODY_BYTES` on chunked bodies, which have no Content-Length."""
    received_bytes = 0

    async def receive_with_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        _check_body_size(received_bytes, path)
        return message

    return receive_with_limit
