"""How the proxy identifies users and chats, opts out of memory, and reads unusual streams."""

import json
from contextlib import ExitStack

import httpx
import pytest
from fastapi import FastAPI, Request, Response

from memory_engine import StoreError
from memory_engine.server import ProxyOptions, Upstream, create_app
from memory_engine.services.history import HistoryService
from tests.support.http import serve_app
from tests.support.messages import make_dialogue, make_user_message
from tests.support.proxy import list_texts

COMPLETION = {"choices": [{"message": {"role": "assistant", "content": "OK"}}]}
QUESTION = make_dialogue("What does parcel PX-4471 hold?")
OPEN_WEBUI_HEADERS = {"X-OpenWebUI-User-Id": "alice", "X-OpenWebUI-Chat-Id": "chat"}


@pytest.fixture(scope="module")
def upstream():
    """Record the last request in `state.body` and `state.headers`, and stream `state.events` on request."""
    app = FastAPI()

    @app.post("/v1/{path:path}")
    async def respond(request: Request):
        app.state.body, app.state.headers, app.state.url = await request.json(), request.headers, request.url
        return (
            Response(app.state.events, media_type="text/event-stream")
            if app.state.body.get("stream")
            else COMPLETION
        )

    with serve_app(app) as app.state.base_url:
        yield app.state


@pytest.fixture
def start_proxy(memory, upstream):
    """Return a function that starts the proxy and returns a function that posts to it."""
    memory.user("alice").session("earlier").add(make_user_message("Parcel PX-4471 holds a blue teapot."))
    with ExitStack() as stack:

        def start_server(key_user="alice", **options):
            app = create_app(memory, Upstream(f"{upstream.base_url}/v1", "operator"), ProxyOptions(**options))
            authorization = {"Authorization": f"Bearer {memory.keys.add('default', user=key_user)[1]}"}
            base_url = stack.enter_context(serve_app(app))
            client = stack.enter_context(httpx.Client(base_url=base_url, headers=authorization, verify=False))
            return lambda messages, headers=None, path="/v1/chat/completions", **fields: client.post(
                path, json={"model": "m", "messages": messages} | fields, headers=headers
            )

        yield start_server


def list_session_ids(memory):
    return [info.id for info in memory.user("alice").sessions()]


@pytest.mark.parametrize("use", ["no-store", "off"])
def test_request_opts_out_in_body_or_header(start_proxy, upstream, memory, use):
    post = start_proxy()
    for options in ({"memory": {"use": use}}, {"headers": {"X-Memory-Use": use}}):
        assert post(QUESTION, **options).json() == COMPLETION
        assert ("teapot" in str(upstream.body)) == (use == "no-store") and "memory" not in upstream.body
    assert list_session_ids(memory) == ["earlier"]
    assert (
        "X-Memory-Use: expected one of" in post(QUESTION, {"X-Memory-Use": "no"}).json()["error"]["message"]
    )


def test_configured_headers_select_user_and_session(start_proxy, memory):
    post = start_proxy(None, user_header="X-Person", session_header="X-Thread")
    response = post(
        QUESTION, {"X-Person": "alice", "X-Thread": "%E7%94%B2"}, user="bob", memory={"user": "bob"}
    )
    assert response.headers["x-memory-session"] == "%E7%94%B2"
    assert list_session_ids(memory) == ["earlier", "甲"] and memory.user("bob").sessions() == []
    assert post(QUESTION, user="alice").json()["error"]["message"].startswith("X-Person: missing")


def test_open_webui_chat_is_stored_and_its_first_message_can_be_edited(start_proxy, upstream, chat):
    post = start_proxy(None, open_webui=True)
    post(make_dialogue("Pay Bob"), OPEN_WEBUI_HEADERS)
    post(make_dialogue("Pay Bob", "OK", "Thanks"), OPEN_WEBUI_HEADERS)
    assert len(chat.messages()) == 4
    post(make_dialogue("Pay Carol"), OPEN_WEBUI_HEADERS)
    assert "Bob" not in str(upstream.body) and list_texts(chat) == ["Pay Carol", "OK"]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("### Task:\nGenerate a concise title for: parcel PX-4471", {}),
        (
            "为 PX-4471 的对话起个标题",
            {"headers": OPEN_WEBUI_HEADERS | {"X-Memory-Task": "title_generation"}},
        ),
        ("Name this chat about parcel PX-4471", {"model": "small"}),
    ],
)
def test_title_requests_are_forwarded_unchanged(start_proxy, upstream, memory, text, fields):
    post = start_proxy(None, open_webui=True, passthrough_models=["small"])
    assert post(make_dialogue(text), **{"headers": OPEN_WEBUI_HEADERS} | fields).is_success
    assert upstream.body["messages"] == make_dialogue(text) and list_session_ids(memory) == ["earlier"]


def test_open_webui_temporary_chat_is_not_stored(start_proxy, upstream, memory):
    start_proxy(None, open_webui=True)(QUESTION, OPEN_WEBUI_HEADERS | {"X-OpenWebUI-Chat-Id": "temporary:1"})
    assert "teapot" in str(upstream.body) and list_session_ids(memory) == ["earlier"]


def test_anthropic_route_forwards_its_headers_and_the_operator_key(start_proxy, upstream):
    headers = {"anthropic-beta": "feature-1", "x-api-key": "client-key"}
    start_proxy()(QUESTION, headers, "/anthropic/v1/messages/count_tokens?beta=true")
    assert str(upstream.url).endswith("/v1/messages/count_tokens?beta=true")
    assert (upstream.headers["x-api-key"], upstream.headers["anthropic-beta"]) == ("operator", "feature-1")
    assert "authorization" not in upstream.headers and upstream.body["messages"] == QUESTION


def encode_chunks(deltas, finish_reason=None, separator="\n\n", end="data: [DONE]"):
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]} for delta in deltas]
    events = [
        ": keep-alive",
        *(f"data: {json.dumps(chunk)}" for chunk in chunks),
        'data: {"choices": []}',
        end,
    ]
    return separator.join(events) + separator


def make_call(id, arguments, **fields):
    return {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}, **fields}


TEXT_DELTAS = [
    {"role": "assistant", "content": "你"},
    {"role": "assistant", "content": "好"},
    {"content": None},
]
SIGNATURE = {"extra_content": {"google": {"thought_signature": "abc"}}}
THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
STREAMS = {
    "finish_reason_on_every_chunk": (encode_chunks(TEXT_DELTAS, "stop"), {"content": "你好"}),
    "crlf_without_done": (encode_chunks(TEXT_DELTAS, "stop", "\r\n\r\n", ""), {"content": "你好"}),
    "list_content": (
        encode_chunks(
            [{"content": [THINKING]}, {"content": [{"type": "text", "text": "A"}]}, {"content": "B"}]
        ),
        {"content": [THINKING, {"type": "text", "text": "AB"}]},
    ),
    "reasoning": (
        encode_chunks(
            [{"reasoning_content": "H"}, {"reasoning_content": "m", "content": ""}, {"content": "A"}]
        ),
        {"content": "A", "reasoning_content": "Hm"},
    ),
    "audio": (
        encode_chunks(
            [{"audio": {"id": "a1", "transcript": "H"}}, {"audio": {"transcript": "i", "data": "AA=="}}]
        ),
        {"content": None, "audio": {"id": "a1", "transcript": "Hi"}},
    ),
    "function_call": (
        encode_chunks(
            [{"function_call": {"name": "f", "arguments": "{"}}, {"function_call": {"arguments": "}"}}]
        ),
        {"content": None, "function_call": {"name": "f", "arguments": "{}"}},
    ),
    "calls_with_one_index": (
        encode_chunks([{"tool_calls": [make_call(id, "{}", index=0, **SIGNATURE)]} for id in "ab"]),
        {"content": None, "tool_calls": [make_call(id, "{}", **SIGNATURE) for id in "ab"]},
    ),
    "calls_without_index": (
        encode_chunks(
            [{"tool_calls": [call]} for call in (make_call("a", "{"), {"function": {"arguments": "}"}})]
        ),
        {"content": None, "tool_calls": [make_call("a", "{}")]},
    ),
    "error_event": (
        encode_chunks(TEXT_DELTAS, end='data: {"error": {"message": "x"}}\n\ndata: [DONE]'),
        None,
    ),
    "unfinished": (encode_chunks(TEXT_DELTAS, end=""), None),
    "malformed_chunk": (encode_chunks(["not a delta", *TEXT_DELTAS]), None),
}


@pytest.mark.parametrize("name", STREAMS)
def test_stream_is_relayed_unchanged_and_stored(start_proxy, upstream, chat, name):
    upstream.events, expected = STREAMS[name]
    assert start_proxy()(QUESTION, {"X-Memory-Session": "chat"}, stream=True).text == upstream.events
    replies = [{"role": "assistant", **expected}] if expected else []
    assert [message.to_payload() for message in chat.messages()] == [*QUESTION, *replies]


@pytest.mark.parametrize(("method", "degraded"), [("store_round", "store"), ("match_history", "memory")])
def test_store_failure_does_not_reach_the_client(
    start_proxy, upstream, monkeypatch, caplog, method, degraded
):
    def raise_store_error(*_, **__):
        raise StoreError("the disk is full")

    monkeypatch.setattr(HistoryService, method, raise_store_error)
    post, upstream.events = start_proxy(), encode_chunks(TEXT_DELTAS)
    assert post(QUESTION, stream=True).text == upstream.events
    response = post(QUESTION)
    assert (response.json(), response.headers["x-memory-degraded"]) == (COMPLETION, degraded)
    assert "the disk is full" in caplog.text
