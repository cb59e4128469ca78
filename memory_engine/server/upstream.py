"""The model provider that the proxy forwards to."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import httpx
from fastapi import HTTPException

logger = logging.getLogger(__name__)

_DEFAULT_ANTHROPIC_VERSION = "2023-06-01"


class Upstream:
    """A provider with OpenAI's or Anthropic's API.

    Args:
        url: The base URL including the version, as in "https://api.openai.com/v1".
        key: The operator's API key.
        model: Replaces the model of every request.
    """

    def __init__(self, url: str, key: str | None = None, model: str | None = None) -> None:
        self._base_url = httpx.URL(url)
        self._key = key
        self._overrides = {"model": model} if model else {}
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(600, connect=10), limits=httpx.Limits(max_connections=None)
        )

    async def send_request(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        *,
        params: Mapping[str, str],
        anthropic_headers: Mapping[str, str] | None,
    ) -> httpx.Response:
        """POST `body`, or GET if it is None. An event stream is returned open, and any other response read.

        Args:
            path: The path under the base URL.
            body: The JSON body.
            params: Query parameters.
            anthropic_headers: The client's `anthropic-*` headers, or None for OpenAI's API.
        """
        if anthropic_headers is None:
            headers = {"authorization": f"Bearer {self._key}"} if self._key else {}
        else:
            headers = {"anthropic-version": _DEFAULT_ANTHROPIC_VERSION, **anthropic_headers}
            headers |= {"x-api-key": self._key} if self._key else {}
        url = self._base_url.copy_with(path=f"{self._base_url.path.rstrip('/')}/{path}")
        request = self._client.build_request(
            "GET" if body is None else "POST",
            url.copy_merge_params(params) if params else url,
            content=None if body is None else json.dumps({**body, **self._overrides}),
            headers=headers | {"content-type": "application/json"},
        )
        # The client's cookie jar would otherwise carry the upstream's cookies from one user to another.
        request.headers.pop("cookie", None)
        try:
            response = await self._client.send(request, stream=True)
            if not is_event_stream(response):
                await response.aread()
        except httpx.HTTPError as error:
            logger.error("The upstream request failed: %r", error)
            raise HTTPException(502, "The upstream did not respond. See the service's log.") from None
        if response.status_code == httpx.codes.UNAUTHORIZED:  # its message may quote the operator's key
            raise HTTPException(502, "The upstream rejected the key in MEMORY_ENGINE_UPSTREAM_KEY.")
        return response

    async def close(self) -> None:
        """Close the connection pool."""
        await self._client.aclose()


def is_event_stream(response: httpx.Response) -> bool:
    """Return whether `response` is a successful stream of server-sent events."""
    return response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")
