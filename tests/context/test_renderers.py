"""Messages go back to their provider unchanged, and are converted only for another provider."""

import json

import pytest

from memory_engine import InputError
from tests.support.messages import (
    make_assistant_message,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)
from tests.support.prompts import assert_valid_prompt
from tests.support.providers import count_cache_marks

MARK = {"cache_control": {"type": "ephemeral"}}
SERVER_BLOCKS = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "ferries"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": [
            {"type": "web_search_result", "url": "https://a.example", "encrypted_content": "QUJD" * 900}
        ],
    },
]
REPLY_BLOCKS = [
    {"type": "thinking", "thinking": "Search first.", "signature": "c2ln"},
    *SERVER_BLOCKS,
    {
        "type": "text",
        "text": "Hourly.",
        "citations": [{"type": "web_search_result_location", "cited_text": "1 h"}],
    },
    {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"港": 1}, "toolset_name": "travel"},
    {"type": "block_from_the_future", "payload": [1, 2]},
    {"type": "text", "text": "Checking the fare."},
]
RESULT_BLOCK = {
    "type": "tool_result",
    "tool_use_id": "toolu_1",
    "toolset_name": "travel",
    "content": [
        {
            "type": "search_result",
            "source": "kb",
            "title": "Fares",
            "content": [{"type": "text", "text": "9 euros"}],
        },
        {"type": "tool_reference", "tool_name": "book"},
    ],
}
ANTHROPIC_ROUND = [
    make_user_message("How often do ferries run?"),
    make_assistant_message(REPLY_BLOCKS),
    make_user_message([RESULT_BLOCK]),
]


def test_anthropic_blocks_return_in_order(chat):
    chat.add(ANTHROPIC_ROUND)
    assert chat.context().to_anthropic()["messages"] == ANTHROPIC_ROUND
    finished_round = chat.context("Thanks.").to_anthropic()["messages"]
    assert finished_round[1]["content"] == REPLY_BLOCKS[1:]


def test_anthropic_blocks_are_converted_for_openai(chat):
    chat.add(ANTHROPIC_ROUND)
    _, reply, result = chat.context().to_openai()
    assert reply["content"] == "Hourly.\nChecking the fare."
    assert reply["tool_calls"] == [
        {"id": "toolu_1", "type": "function", "function": {"name": "find", "arguments": '{"港": 1}'}}
    ]
    assert result["content"] == "Fares (kb)\n9 euros"


def test_server_tool_blocks_count_toward_budget(chat):
    chat.add([make_user_message("Ferries?"), make_assistant_message([*SERVER_BLOCKS, REPLY_BLOCKS[3]])])
    assert chat.context("Sure?").tokens > 900
    context = chat.context("Sure?", budget=300)
    assert_valid_prompt(context)
    assert "Hourly." in context.to_text() and "srvtoolu_1" not in json.dumps(context.to_anthropic())


def test_paused_turn_is_resumed_without_a_user_message(chat):
    messages = [make_user_message("Ferries?"), make_assistant_message([REPLY_BLOCKS[0], SERVER_BLOCKS[0]])]
    chat.add(messages)
    assert chat.context().to_anthropic()["messages"] == messages
    assert_valid_prompt(chat.context("Never mind."))


def test_openai_fields_return_only_to_openai(chat):
    function = {"name": "find", "arguments": "{not json"}
    calls = [
        {"id": "functions.find:0", "type": "function", "function": function, "extra_content": {"google": {}}},
        {"id": "call_2", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}},
    ]
    messages = [
        make_user_message("查一下。"),
        make_assistant_message(None, tool_calls=calls, reasoning_content="先查询。", vendor_state={"a": 1}),
        *(make_tool_result(call["id"], "好") for call in calls),
        make_assistant_message("好了。", reasoning_content="完成。"),
    ]
    chat.add(messages)
    context = chat.context("谢谢")
    assert context.to_openai()[:-1] == messages
    assert_valid_prompt(context)
    assert "先查询" not in json.dumps(context.to_anthropic(), ensure_ascii=False)


def test_reasoning_of_finished_round_without_tools_is_omitted(chat):
    chat.add([make_user_message("Hi."), make_assistant_message("Hello.", reasoning_content="Hm. " * 900)])
    assert chat.context("Bye.").to_openai()[1] == make_assistant_message("Hello.")


@pytest.mark.parametrize(
    "image",
    [
        {"type": "image", "base64": "QUJD", "mime_type": "image/png"},
        {"type": "input_image", "image_url": "data:image/png;base64,QUJD"},
    ],
)
def test_framework_blocks_are_converted(chat, image):
    reply = [{"type": "reasoning", "reasoning": "Whiskers."}, {"type": "output_text", "text": "A cat."}]
    chat.add([make_user_message([image]), make_assistant_message(reply)])
    context = chat.context("Sure?")
    assert context.to_openai()[:2] == [
        make_user_message([{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}]),
        make_assistant_message("A cat."),
    ]
    source = {"type": "base64", "media_type": "image/png", "data": "QUJD"}
    assert context.to_anthropic()["messages"][:2] == [
        make_user_message([{"type": "image", "source": source}]),
        make_assistant_message("A cat."),
    ]


def test_adjacent_messages_of_one_role_are_merged(chat):
    chat.add(
        [make_assistant_message("Welcome."), make_user_message("Hi.", name="Ann"), make_user_message("Yo.")]
    )
    chat.add([make_assistant_message("One moment."), make_tool_calls("a"), make_tool_result("a", "ok")])
    messages = chat.context("Well?", system="Be kind.").to_openai()
    assert " ".join(m["role"] for m in messages) == "system user assistant user assistant tool assistant user"
    assert messages[3] == make_user_message("Ann: Hi.\n\nYo.")


def test_newest_cache_marks_are_kept(chat):
    image = {"type": "image", "source": {"type": "url", "url": "https://a.example/a.png"}}
    for index in range(6):
        content = [image | MARK, {"type": "text", "text": f"Photo {index}."} | MARK]
        chat.add([make_user_message(content), make_assistant_message("Nice.")])
    context = chat.context("And?", media_tokens=10)
    assert count_cache_marks(context.to_anthropic()) == 3
    assert context.to_anthropic()["messages"][-3]["content"] == content
    assert count_cache_marks(context.to_openai()) == 0


def test_turn_that_leaves_no_room_for_later_messages_is_refused(chat):
    with pytest.raises(InputError, match=r"turn.*1,000,000,000"):
        chat.add(make_user_message("Hi.", turn=10**9), keep_turns=True)
    chat.add([make_user_message("Hi.", turn=10**9 - 1), *[make_user_message("Again.")] * 2], keep_turns=True)
    assert chat.messages()[-1].turn == 10**9 + 1
