"""JSON responses. Errors use OpenAI's format, so that OpenAI clients can parse the proxy's errors."""

import json
import logging
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from memory_engine import InputError, MemoryEngineError, NotFoundError
from memory_engine.core.errors import parse_field_path

logger = logging.getLogger(__name__)


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = Field(description="The invalid field.")


class ErrorResponse(BaseModel):
    error: ErrorDetail


def build_json_response(value: Any) -> Response:
    """Serialize `value` directly, which skips FastAPI's response validation and its thread switch."""
    return Response(to_json(value), media_type="application/json")


def build_error_response(
    status: int, message: str, headers: Any = None, *, field: str | None = None
) -> Response:
    """Return an error response whose `param` is `field`."""
    detail = {"message": message, "type": HTTPStatus(status).name.lower(), "param": field}
    # `json.dumps`, because `message` may contain a lone surrogate, which `to_json` rejects.
    return Response(json.dumps({"error": detail}), status, headers, "application/json")


async def handle_exception(request: Request, error: Exception) -> Response:
    """Convert `error` to an error response. The details of a server-side error go only to the log."""
    match error:
        case HTTPException():
            return build_error_response(
                error.status_code, error.detail, error.headers, field=parse_field_path(error.detail)
            )
        case RequestValidationError():
            message = "; ".join(map(_format_validation_error, error.errors()[:10]))
            return await handle_exception(request, InputError(message))
        case InputError():
            return build_error_response(
                404 if isinstance(error, NotFoundError) else 400, str(error), field=error.field
            )
        case MemoryEngineError():
            logger.error("%s failed: %s", request.url.path, error)  # may contain paths and hosts
            return build_error_response(503, "The store or a model is unavailable. See the service's log.")
    return build_error_response(500, "Internal error. See the service's log.")


def _format_validation_error(detail: dict[str, Any]) -> str:
    if detail["type"] == "json_invalid":
        return f"body: not valid JSON at character {detail['loc'][-1]}"
    if isinstance(detail.get("input"), bytes):
        return "Content-Type: send application/json"
    return f"{'.'.join(map(str, detail['loc'][1:] or detail['loc']))}: {detail['msg']}"
