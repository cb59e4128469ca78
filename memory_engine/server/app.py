"""The application factory, and the health, metrics and inspector routes."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException as RoutingError

from memory_engine import Memory, MemoryEngineError, ModelError
from memory_engine.server import conversations, documents, profile
from memory_engine.server.access import MAX_CONCURRENT_WRITES, ReadAccess
from memory_engine.server.metrics import Metrics, TimingMiddleware
from memory_engine.server.middleware import AuthMiddleware
from memory_engine.server.proxy import routes as proxy
from memory_engine.server.proxy.options import ProxyOptions
from memory_engine.server.responses import ErrorResponse, handle_exception
from memory_engine.server.upstream import Upstream

logger = logging.getLogger(__name__)
router = APIRouter(tags=["operations"])

_INSPECTOR_DIRECTORY = Path(__file__).with_name("inspector")
_CONTENT_SECURITY_POLICY = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def create_app(
    memory: Memory, upstream: Upstream | None = None, proxy_options: ProxyOptions | None = None
) -> FastAPI:
    """Create the HTTP service for one store.

    Args:
        memory: The store to serve. It is closed when the application shuts down.
        upstream: The provider that the proxy forwards to. Without it, the proxy's routes respond with 404.
        proxy_options: How the proxy identifies users, sessions and auxiliary requests.

    Returns:
        An ASGI application.
    """
    app = FastAPI(
        title="memory-engine",
        version=version("memory-engine"),
        lifespan=_manage_lifespan,
        docs_url=None,  # both pages would load scripts from other hosts
        redoc_url=None,
        responses={"4XX": {"model": ErrorResponse}, "5XX": {"model": ErrorResponse}},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.memory, app.state.upstream, app.state.metrics = memory, upstream, Metrics()
    app.state.proxy_options = proxy_options or ProxyOptions()
    app.state.warmup_finished = threading.Event()
    app.state.write_semaphore = asyncio.Semaphore(MAX_CONCURRENT_WRITES)
    for included_router in (conversations.router, documents.router, profile.router, proxy.router, router):
        app.include_router(included_router)
    app.mount("/inspector", StaticFiles(directory=_INSPECTOR_DIRECTORY))
    for error_type in (RoutingError, RequestValidationError, MemoryEngineError, Exception):
        app.add_exception_handler(error_type, handle_exception)
    app.add_middleware(AuthMiddleware, memory=memory)
    app.add_middleware(TimingMiddleware, metrics=app.state.metrics)
    _add_security_scheme(app.openapi())
    return app


def _add_security_scheme(schema: dict[str, Any]) -> None:
    """Declare bearer authentication in `schema`. FastAPI cannot infer it from middleware."""
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    threading.Thread(
        target=_load_models, args=(app.state.memory, app.state.warmup_finished), daemon=True
    ).start()
    yield
    if app.state.upstream:
        await app.state.upstream.close()
    await asyncio.to_thread(app.state.memory.close)


def _load_models(memory: Memory, finished: threading.Event) -> None:
    try:
        memory.warmup()
    except ModelError as error:
        logger.warning("Model warmup failed; search falls back to keywords: %s", error)
    finally:
        finished.set()


@router.get("/health", openapi_extra={"security": []})
async def check_health() -> dict[str, str]:
    """Report that the process is running."""
    return {"status": "alive"}


@router.get("/ready", openapi_extra={"security": []})
def check_readiness(request: Request) -> dict[str, str]:
    """Report that model warmup has finished and the database responds."""
    if not request.app.state.warmup_finished.is_set():
        raise HTTPException(503, "The models are loading.")
    request.app.state.memory.keys.has_any_key()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
def get_metrics(access: ReadAccess, request: Request) -> Response:
    """Return Prometheus metrics for the key's tenant. They contain no tenant or user ids."""
    if access.key.user is not None:
        raise HTTPException(403, "Authorization: a key that is limited to one user cannot read metrics.")
    tenant = access.key.tenant
    body = request.app.state.metrics.render(tenant, access.memory.count_unembedded_passages(tenant))
    return Response(body, media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def get_inspector_page() -> Response:
    return FileResponse(
        _INSPECTOR_DIRECTORY / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    )
