import asyncio
import json
import threading
from types import SimpleNamespace

import openai
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from hypothesis import given, settings
from hypothesis import strategies as st

from memory_engine.server import Upstream, create_app
from tests.support.http import serve_app
from tests.support.messages import make_assistant_message, make_user_message
from tests.support.proxy import list_contents, list_texts

TOOL_CALL = {
    "id": "call_1",
    "type": "function",
    "function": {"name": "weather", "arguments": '{"city": "北京"}'},
}


def generate_sse_events(message):
    def encode_event(delta, finish=None):
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
        chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()

    yield encode_event({"role": "assistant"})
    yield from (encode_event({"content": character}) for character in message.get("content") or "")
    for index, call in enumerate(message.get("tool_calls", ())):
        yield encode_event(
            {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        )
        for character in call["function"]["arguments"]:
            yield encode_event({"tool_calls": [{"index": index, "function": {"arguments": character}}]})
    yield encode_event({}, "stop")
    yield b"data: [DONE]\n\n"


@pytest.fixture(scope="module")
def upstream_server():
    """Serve the replies queued in `script`, then "Reply N" for request N."""
    app, state = FastAPI(), SimpleNamespace()

    @app.post("/v1/chat/completions")
    async def complete(request: Request):
        state.bodies.append(body := await request.json())
        state.headers = request.headers
        reply = state.script.pop(0) if state.script else make_assistant_message(f"Reply {len(state.bodies)}")
        if not isinstance(reply, dict):
            return reply
        if body.get("stream"):
            payload = b"".join(generate_sse_events(reply))
            fragments = (payload[start : start + 97] for start in range(0, len(payload), 97))
            return StreamingResponse(fragments, media_type="text/event-stream")
        choices = [{"index": 0, "message": reply, "finish_reason": "stop"}]
        return JSONResponse({"id": "c", "choices": choices}, headers={"Set-Cookie": "visitor=1"})

    with serve_app(app) as state.url:
        yield state


@pytest.fixture
def upstream(upstream_server):
    upstream_server.bodies, upstream_server.script = [], []
    return upstream_server


@pytest.fixture
def create_client(memory, upstream):
    with serve_app(create_app(memory, Upstream(f"{upstream.url}/v1/", "operator-key"))) as url:
        yield lambda **limits: openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=memory.keys.add("default", **limits)[1],
            default_headers={"X-Memory-Session": "chat"},
            max_retries=0,
        )


@pytest.fixture(params=["whole", "streamed"])
def send_chat(request, create_client):
    client = create_client()

    def complete(*messages, **options):
        options = {"model": "m", "user": "alice", "messages": messages} | options
        if request.param == "whole":
            return client.chat.completions.create(**options).choices[0].message
        with client.chat.completions.stream(**options) as stream:
            return stream.get_final_completion().choices[0].message

    return complete


def get_upstream_contents(upstream):
    return list_contents(upstream.bodies[-1]["messages"])


@pytest.mark.parametrize("resent_count", [1, 2, 3, 100])
def test_resent_history_is_stored_and_forwarded_once(send_chat, chat, upstream, resent_count):
    history = []
    for question in ("Hello", "yes", "yes", "Bye"):
        history.append(make_user_message(question))
        history.append(send_chat({"role": "developer", "content": "Be brief."}, *history[-resent_count:]))
    expected = ["Hello", "Reply 1", "yes", "Reply 2", "yes", "Reply 3", "Bye", "Reply 4"]
    assert list_texts(chat) == expected
    # The store supplies the window unless the client sends an earlier round itself.
    forwarded = expected[:-1] if resent_count < 3 else expected[:-1][-resent_count:]
    assert get_upstream_contents(upstream) == ["Be brief.", *forwarded]


def test_recall_is_scoped_to_user(send_chat, upstream):
    send_chat(make_user_message("我的订单号是 PX-4471。"), extra_body={"memory": {"session": "昨天"}})
    send_chat(make_user_message("订单 PX-4471 怎么样了？"), temperature=0.5)
    assert "我的订单号是" in upstream.bodies[-1]["messages"][0]["content"]
    assert upstream.bodies[-1]["temperature"] == 0.5
    assert all("memory" not in body for body in upstream.bodies)
    assert upstream.headers["authorization"] == "Bearer operator-key"
    assert not {"x-memory-session", "cookie"} & set(upstream.headers)
    send_chat(make_user_message("订单 PX-4471 怎么样了？"), extra_headers={"X-Memory-User": "%E7%8E%8B"})
    assert upstream.bodies[-1]["messages"] == [make_user_message("订单 PX-4471 怎么样了？")]


@pytest.mark.parametrize("resends", [True, False])
def test_tool_loop_is_stored_and_forwarded(send_chat, chat, upstream, resends):
    upstream.script += [
        make_assistant_message(None) | {"tool_calls": [TOOL_CALL]},
        make_assistant_message("晴天"),
    ]
    call = send_chat(make_user_message("Weather?"))
    result = {"role": "tool", "tool_call_id": "call_1", "content": "sunny"}
    assert send_chat(*([make_user_message("Weather?"), call] if resends else []), result).content == "晴天"
    assert get_upstream_contents(upstream) == ["Weather?", None, "sunny"]
    assert upstream.bodies[-1]["messages"][1]["tool_calls"][0]["id"] == "call_1"
    assert [message.role for message in chat.messages()] == ["user", "assistant", "tool", "assistant"]
    assert chat.messages()[1].tool_calls == [TOOL_CALL]


def test_resent_tool_result_follows_its_call(send_chat, chat, upstream):
    upstream.script.append(make_assistant_message(None) | {"tool_calls": [TOOL_CALL]})
    send_chat(make_user_message("Weather?"))
    for _ in range(3):
        send_chat({"role": "tool", "tool_call_id": "call_1", "content": "sunny"})
        assert get_upstream_contents(upstream) == ["Weather?", None, "sunny"]
    assert [message.role for message in chat.messages()].count("tool") == 1


def test_repeated_tool_call_receives_each_result(send_chat, chat, upstream):
    upstream.script += 2 * [make_assistant_message(None) | {"tool_calls": [TOOL_CALL]}]
    send_chat(make_user_message("Weather?"))
    for _ in range(2):
        send_chat({"role": "tool", "tool_call_id": "call_1", "content": "busy"})
    assert get_upstream_contents(upstream) == ["Weather?", None, "busy", None, "busy"]
    assert len(chat.messages()) == 6


def test_regenerated_reply_replaces_the_rejected_one(send_chat, chat, upstream):
    history = [make_user_message("One"), send_chat(make_user_message("One")), make_user_message("Two")]
    send_chat(*history)
    regenerated = send_chat(*history)
    assert get_upstream_contents(upstream) == ["One", "Reply 1", "Two"]
    send_chat(*history, regenerated, make_user_message("Three"))
    assert list_texts(chat) == ["One", "Reply 1", "Two", "Reply 3", "Three", "Reply 4"]
    assert list_texts(chat.archive) == ["Reply 2"]


def test_existing_history_is_imported_and_trimmed_to_budget(send_chat, chat, upstream):
    chat.add([make_assistant_message("OK"), make_user_message("Unrelated")])
    history = [
        m
        for n in range(40)
        for m in (make_user_message(f"Remark {n} " + "word " * 20), make_assistant_message("OK"))
    ]
    history += [make_user_message("First"), send_chat(*history, make_user_message("First"))]
    send_chat(*history, make_user_message("Second"), extra_body={"memory": {"budget": 300}})
    assert len(list_texts(chat)) == 2 + 84
    assert len(get_upstream_contents(upstream)) < 20 and get_upstream_contents(upstream)[-3:] == [
        "First",
        "Reply 1",
        "Second",
    ]


def test_long_history_and_long_round_are_deduplicated(send_chat, chat):
    history = [
        m
        for n in range(150)
        for m in (make_user_message(f"Question {n}"), make_assistant_message(f"Answer {n}"))
    ] + [make_user_message("Go")]
    for n in range(250):
        history.append(make_assistant_message(None) | {"tool_calls": [TOOL_CALL | {"id": f"c{n}"}]})
        history.append({"role": "tool", "tool_call_id": f"c{n}", "content": "done"})
    chat.add(history[:-1])
    send_chat(*history)
    assert len(chat.messages()) == len(history) + 1


def test_oversized_system_prompt_and_question_keep_history(send_chat, chat, upstream):
    chat.add([make_user_message("Hello"), make_assistant_message("Hi")])
    long_text = "many words " * 5000
    send_chat({"role": "system", "content": long_text}, make_user_message(long_text))
    assert get_upstream_contents(upstream) == [long_text, "Hello", "Hi", long_text]


def test_redacted_and_forgotten_messages_are_not_stored_again(send_chat, chat, memory):
    memory.tenant("default").configure(redaction={"presets": ["email"]})
    history = []
    for question in ("I am ann@example.org", "A secret", "Mail bo@example.org"):
        history += [make_user_message(question), send_chat(*history, make_user_message(question))]
    chat.forget_message(chat.messages()[2].id)
    send_chat(*history, make_user_message("Bye"))
    assert len(list_texts(chat)) == 7
    assert not any("example.org" in text or "secret" in text for text in list_texts(chat))


def test_read_only_key_recalls_without_storing(create_client, chat, upstream):
    chat.add([make_user_message("Hello"), make_assistant_message("Hi")])
    completions = create_client(user="alice", read_only=True).chat.completions
    completions.create(model="m", messages=[make_user_message("One")])
    list(completions.create(model="m", messages=[make_user_message("Two")], stream=True))
    assert get_upstream_contents(upstream) == ["Hello", "Hi", "Two"]
    assert list_texts(chat) == ["Hello", "Hi"]


def test_request_requires_authorized_user(create_client, upstream):
    with pytest.raises(openai.BadRequestError) as raised:
        create_client().chat.completions.create(model="m", messages=[make_user_message("Hi")])
    assert raised.value.param == "user"
    with pytest.raises(openai.PermissionDeniedError):
        create_client(user="bob").chat.completions.create(
            model="m", messages=[make_user_message("Hi")], user="alice"
        )
    assert upstream.bodies == []


def test_upstream_error_is_relayed_without_storing(send_chat, chat, upstream):
    upstream.script.append(JSONResponse({"error": {"message": "Slow down"}}, 429, {"Retry-After": "7"}))
    with pytest.raises(openai.RateLimitError, match="Slow down") as raised:
        send_chat(make_user_message("Hi"))
    assert raised.value.response.headers["retry-after"] == "7"
    upstream.script += [JSONResponse({"error": {"message": "Bad key operator-key"}}, 401), JSONResponse([])]
    for _ in range(2):
        with pytest.raises(openai.InternalServerError) as raised:
            send_chat(make_user_message("Hi"))
        assert raised.value.status_code == 502 and "operator-key" not in str(raised.value)
    assert list_texts(chat) == []


def test_interrupted_stream_stores_only_question(create_client, chat, upstream):
    arrived = threading.Event()

    def stream_then_fail():
        yield from list(generate_sse_events(make_assistant_message("Half")))[:2]
        assert arrived.wait(20)
        raise ConnectionError

    upstream.script.append(StreamingResponse(stream_then_fail(), media_type="text/event-stream"))
    completions = create_client(user="alice").chat.completions
    stream = completions.create(model="m", messages=[make_user_message("Hi")], stream=True)
    assert [next(stream).choices[0].delta.content for _ in range(2)] == [None, "H"]
    arrived.set()
    with pytest.raises(openai.APIError, match="interrupted"):
        next(stream)
    completions.create(model="m", messages=[make_user_message("Hi")])
    assert get_upstream_contents(upstream) == ["Hi"]
    assert list_texts(chat) == ["Hi", "Reply 2"]


def test_client_disconnect_cancels_upstream(create_client, upstream):
    stopped = threading.Event()

    async def stream_forever():
        try:
            while True:
                yield next(generate_sse_events(make_assistant_message("")))
                await asyncio.sleep(0.01)
        finally:
            stopped.set()

    upstream.script.append(StreamingResponse(stream_forever(), media_type="text/event-stream"))
    with create_client(user="alice").chat.completions.create(
        model="m", messages=[make_user_message("Hi")], stream=True
    ) as stream:
        next(stream)
    assert stopped.wait(20)


def test_malformed_messages_never_cause_server_error(create_client):
    completions = create_client(user="alice").chat.completions
    field_values = st.sampled_from(
        [None, "", " ", "hi", 0, [], {}, ["x"], [{}], [{"type": "image_url"}], [TOOL_CALL]]
    )
    fields = dict.fromkeys(
        ["content", "tool_calls", "tool_call_id", "name", "function_call", "audio"], field_values
    )
    roles = st.sampled_from(["user", "assistant", "tool", "function", "system"])
    outcomes = set()

    @settings(max_examples=80)
    @given(st.lists(st.fixed_dictionaries({"role": roles}, optional=fields), min_size=1, max_size=2))
    def send_messages(messages):
        try:
            completions.create(model="m", messages=messages)
            outcomes.add("served")
        except openai.BadRequestError:
            outcomes.add("refused")

    send_messages()
    assert outcomes == {"served", "refused"}


def test_configured_model_overrides_request(memory, upstream):
    with serve_app(create_app(memory, Upstream(f"{upstream.url}/v1", model="small"))) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=memory.keys.add("default", user="alice")[1])
        client.chat.completions.create(model="huge", messages=[make_user_message("Hi")])
    assert upstream.bodies[0]["model"] == "small"
    assert "authorization" not in upstream.headers
