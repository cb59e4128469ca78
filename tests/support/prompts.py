"""Assertions that a prompt satisfies the OpenAI and Anthropic request constraints."""

import json

from tests.support.providers import check_anthropic_request, check_openai_messages, get_content_blocks


def assert_valid_prompt(context):
    check_openai_messages(context.to_openai())
    check_anthropic_request(context.to_anthropic())


def iter_message_texts(message):
    """Yield the strings that count as tokens in an OpenAI or Anthropic message."""
    for block in get_content_blocks(message["content"]):
        if block["type"] == "tool_use":
            yield block["name"] + json.dumps(block["input"], ensure_ascii=False)
        elif block["type"] == "tool_result":
            yield from iter_message_texts(block)
        else:
            yield block.get("text") or block.get("thinking") or ""
    for call in message.get("tool_calls", ()):
        yield call["function"]["name"] + call["function"]["arguments"]
