"""Run the examples of the proxy guide through a proxy in front of loopback providers."""

import httpx
from fastapi import FastAPI, Request, Response

from memory_engine.server import Upstream, create_app
from tests.docs.test_manual import EXAMPLE_PATTERN, PAGES
from tests.support.http import serve_app
from tests.support.providers import StrictAnthropic, StrictOpenAI
from tests.support.responses_api import StrictResponses


def test_proxy_guide_examples_run(memory, monkeypatch):
    with StrictOpenAI() as chat, StrictResponses() as responses, StrictAnthropic() as anthropic:
        providers, gateway = (
            {"chat/completions": chat, "responses": responses, "messages": anthropic},
            FastAPI(),
        )

        @gateway.post("/{path:path}")
        async def forward_request(path: str, request: Request):
            response = httpx.post(providers[path].url, content=await request.body(), verify=False)
            return Response(response.content, response.status_code, media_type="application/json")

        with serve_app(gateway) as gateway_url, serve_app(create_app(memory, Upstream(gateway_url))) as url:
            monkeypatch.setenv("MEMORY_URL", url)
            monkeypatch.setenv("MEMORY_KEY", memory.keys.add("default")[1])
            exec(compile("\n".join(EXAMPLE_PATTERN.findall(PAGES["proxy.md"])), "proxy.md", "exec"), {})
            assert [info.messages for info in memory.user("alice").sessions()] == [2, 2, 2]
    assert "blue teapot" in str(responses.requests) and "blue teapot" in str(anthropic.requests)
