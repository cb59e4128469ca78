"""The rolling summary, by the extractive default and by an LLM."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.messages import make_assistant_message, make_small_talk, make_user_message

REFUND_MESSAGES = [
    make_user_message("I expect a refund of 98.50 by Friday."),
    make_assistant_message("I have noted that."),
]
VAGUE_SUMMARY = "Goal:\n- refund discussed"


class ScriptedLlm:
    """Return `replies` in order, then repeat the last one."""

    def __init__(self, *replies):
        self.replies, self.prompts = list(replies), []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        return reply() if callable(reply) else reply


@pytest.fixture
def summarize_session(open_memory):
    def add_and_flush(messages, **options):
        memory = open_memory(**{"background": False} | options)
        chat = memory.user("alice").session("chat")
        chat.add(messages)
        memory.flush()
        return memory, chat

    return add_and_flush


def get_summary_texts(chat):
    return [line.text for line in chat.summary().lines]


@pytest.mark.parametrize(
    "sentences",
    [
        [
            "I want to book a cooking class.",
            "I am allergic to peanuts.",
            "Your seat has been booked.",
            "The invoice is still pending.",
        ],
        ["我想报名烹饪课程。", "我对花生过敏。", "已经为您预订座位。", "发票还没开出来。"],
    ],
)
def test_default_summary_has_four_sections(summarize_session, sentences):
    _, chat = summarize_session(
        [
            make_user_message(sentences[0]),
            make_user_message(sentences[1]),
            make_assistant_message(sentences[2]),
            make_assistant_message(sentences[3]),
            *make_small_talk(5),
        ]
    )
    sections = {line.turn: line.section for line in chat.summary().lines}
    assert [sections[turn] for turn in (1, 2, 3, 4)] == ["goal", "entities", "confirmed", "open"]
    assert all(sentence in chat.context("Hi", window_rounds=1).summary for sentence in sentences)


def test_resolved_item_is_removed_from_open_section(summarize_session):
    messages = [
        make_assistant_message("The invoice is still pending."),
        make_assistant_message("The invoice has been issued."),
    ]
    _, chat = summarize_session([*messages, *make_small_talk(5)])
    assert [text for text in get_summary_texts(chat) if "invoice" in text] == [
        "assistant: The invoice has been issued."
    ]


def test_summary_triggers_on_round_or_token_count(summarize_session):
    assert summarize_session(make_small_talk(4))[1].summary().through == 0
    assert summarize_session(make_small_talk(5))[1].summary().through == 6
    assert (
        summarize_session([make_user_message("word " * 600), *make_small_talk(2)])[1].summary().through == 1
    )
    assert (
        summarize_session([make_user_message("word " * 600), *make_small_talk(2)], window_tokens=2000)[1]
        .summary()
        .through
        == 0
    )


def test_summary_update_sends_only_new_messages(summarize_session):
    llm, history = ScriptedLlm("Goal:\n- learn the weather"), make_small_talk(10)
    memory, chat = summarize_session(history[:10], llm=llm)
    chat.add(history[10:])
    memory.flush()
    assert len(llm.prompts) == 2 and chat.summary().through == 16
    assert "learn the weather" in llm.prompts[1] and history[6]["content"] in llm.prompts[1]
    assert history[5]["content"] not in llm.prompts[1] and history[16]["content"] not in llm.prompts[1]


def test_stale_background_summary_is_discarded(open_memory):
    started, resume = threading.Event(), threading.Event()

    def reply_after_resume():
        started.set()
        resume.wait(30)
        return "Goal:\n- sell the piano"

    memory = open_memory(llm=ScriptedLlm(reply_after_resume, "Goal:\n- tune the piano"))
    chat = memory.user("alice").session("chat")
    first, *_ = chat.add([make_user_message("I want to sell the piano."), *make_small_talk(6)])
    assert started.wait(30)
    assert "sell the piano" in chat.context("Hi", window_rounds=1).summary
    chat.edit(first.id, "I want to tune the piano.")
    resume.set()
    memory.flush()
    assert get_summary_texts(chat) == ["tune the piano"]


@pytest.mark.parametrize(
    "failure",
    [lambda: 1 / 0, lambda: threading.Event().wait(2), "", None, "Goal:\n- none"],
    ids=["raises", "hangs", "empty", "no text", "no lines"],
)
def test_llm_error_preserves_summary_until_next_run(summarize_session, failure):
    llm = ScriptedLlm("Goal:\n- the first")
    memory, chat = summarize_session(make_small_talk(5), llm=llm, llm_timeout=0.5)
    llm.replies = [failure]
    chat.add([*REFUND_MESSAGES, *make_small_talk(5)])
    assert memory.flush() == ("summary",)
    assert get_summary_texts(chat) == ["the first"]
    context = chat.context("Hi", window_rounds=1)
    assert "summary" in context.degraded and "98.50" in context.to_text()
    llm.replies = ["Goal:\n- 98.50 back by Friday"]
    assert memory.flush() == ()
    assert (get_summary_texts(chat), chat.summary().through) == (["98.50 back by Friday"], 18)
    assert not chat.context("Hi").degraded


def test_input_over_llm_token_limit_is_batched(summarize_session):
    llm, history = (
        ScriptedLlm("Goal:\n- weather"),
        [make_user_message("A long tale. " * 300), *make_small_talk(40)],
    )
    _, chat = summarize_session(history, llm=llm, llm_input_tokens=200)
    assert chat.summary().through == 77
    assert max(map(len, llm.prompts)) < 2000
    assert "".join(llm.prompts).count("A long tale.") == 300
    assert all(message["content"] in "".join(llm.prompts) for message in history[1:77])


def test_missing_values_are_restored_after_one_retry(summarize_session):
    llm = ScriptedLlm(VAGUE_SUMMARY)
    _, chat = summarize_session([*REFUND_MESSAGES, *make_small_talk(4)], llm=llm)
    assert len(llm.prompts) == 2 and '["98.50", "by Friday"]' in llm.prompts[1]
    assert get_summary_texts(chat) == ["refund discussed", "I expect a refund of 98.50 by Friday"]
    assert chat.context("Hi", mode="summary", window_rounds=1).to_text().count("98.50 by Friday") == 1


def test_successful_retry_skips_value_restoration(summarize_session):
    _, chat = summarize_session(
        [*REFUND_MESSAGES, *make_small_talk(4)],
        llm=ScriptedLlm(VAGUE_SUMMARY, "Here is the summary:\n---\n**Open:** 98.50 is due by Friday"),
    )
    assert [(line.section, line.text) for line in chat.summary().lines] == [
        ("open", "98.50 is due by Friday")
    ]


def test_hallucinated_number_is_dropped(summarize_session):
    _, chat = summarize_session(
        [*REFUND_MESSAGES, *make_small_talk(4)], llm=ScriptedLlm(f"{VAGUE_SUMMARY}\n- 89.50 is due by Friday")
    )
    assert "89.50" not in str(get_summary_texts(chat)) and "98.50" in str(get_summary_texts(chat))


def test_window_mode_does_not_call_llm(summarize_session):
    llm = ScriptedLlm(VAGUE_SUMMARY)
    summarize_session(make_small_talk(9), llm=llm, mode="window")
    assert not llm.prompts


@pytest.fixture
def endpoint():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(server.body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 200
        server.body = json.dumps({"choices": [{"message": {"content": "目标：\n- 了解天气"}}]})
        server.settings = {"llm_url": f"http://127.0.0.1:{server.server_port}/v1/", "llm_model": "small"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_openai_compatible_endpoint_receives_only_model_and_messages(summarize_session, endpoint):
    _, chat = summarize_session(make_small_talk(5), **endpoint.settings, llm_api_key="secret")
    ((path, authorization, body),) = endpoint.requests
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", "Bearer secret", "small")
    assert set(body) == {"model", "messages"}  # reasoning models reject sampling parameters
    assert [(line.section, line.text) for line in chat.summary().lines] == [("goal", "了解天气")]


@pytest.mark.parametrize(("status", "body"), [(500, "weather"), (200, "weather"), (200, '{"choices": []}')])
def test_endpoint_error_log_omits_message_text(summarize_session, endpoint, caplog, status, body):
    endpoint.status, endpoint.body = status, body
    _, chat = summarize_session(make_small_talk(5), **endpoint.settings)
    assert chat.summary().through == 0
    assert "LLM" in caplog.text and "weather" not in caplog.text


@pytest.mark.parametrize(
    "reply",
    [
        "<think>\nGoal:\n- perhaps rain\n</think>\nGoal:\n- learn the weather",
        "用户也许在问雨。\n</think>\n\nGoal:\n- learn the weather",
        "<thinking>perhaps rain</thinking>Goal:\n- learn the weather\n<think>truncated",
    ],
)
def test_reasoning_is_removed_from_reply(summarize_session, reply):
    _, chat = summarize_session(make_small_talk(5), llm=ScriptedLlm(reply))
    assert get_summary_texts(chat) == ["learn the weather"]


def test_endpoint_reply_with_content_parts(summarize_session, endpoint):
    parts = [{"type": "thinking", "thinking": "perhaps rain"}, {"type": "text", "text": "Goal:\n- forecast"}]
    endpoint.body = json.dumps({"choices": [{"message": {"content": parts}}]})
    assert get_summary_texts(summarize_session(make_small_talk(5), **endpoint.settings)[1]) == ["forecast"]


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (404, {"error": {"message": "No such model: small", "code": "model_not_found"}}, "No such model"),
        (429, [{"error": {"code": 429, "message": "Quota exceeded"}}], "Quota exceeded"),
        (401, {"error": {"message": "Incorrect API key provided: zq-81****77xk."}}, "Incorrect API"),
        (400, {"error": "Blocked input: 'Ottoline has lupus' 她在吃激素 \\u6fc0\\u7d20"}, "Blocked input"),
        (422, {"detail": [{"msg": "Field required", "input": "Ottoline has lupus"}]}, "Field required"),
        (200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}, "length"),
    ],
)
def test_endpoint_error_log_has_sanitized_reason(summarize_session, endpoint, caplog, status, body, expected):
    endpoint.status, endpoint.body = status, json.dumps(body)
    messages = [make_user_message("Note:\nOttoline has lupus. 她在吃激素。"), *make_small_talk(5)]
    summarize_session(messages, **endpoint.settings, llm_api_key="zq-81abcdef77xk")
    assert expected in caplog.text
    assert not [text for text in ("Ottoline", "lupus", "激素", "6fc0", "77xk") if text in caplog.text]
