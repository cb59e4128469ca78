"""A client that keeps its own history, and functions that read what the proxy forwarded."""

import re

from memory_engine.integrations.formats.chat_completions import ChatCompletionsFormat
from memory_engine.integrations.model_call import ModelCall
from tests.support.messages import make_assistant_message

_MEMORY_BLOCK = re.compile(r"<memory_(\w+)[^>]*>.*?</memory_\1>\s*", re.DOTALL)


def call_model(owner, messages, reply="OK", *, options=None, **arguments):
    """Run one model call in process. Return the prompt and the session. With no `reply`, the call fails."""
    call = ModelCall(owner, messages, ChatCompletionsFormat(), **arguments)
    prompt, _ = call.build_messages(**options or {})
    if reply is not None:
        call.store_replies([make_assistant_message(reply) if isinstance(reply, str) else reply])
    return prompt, call.history.session


def remove_memory(content):
    """Return a message's content without memory blocks. A single text block becomes a string."""
    if not isinstance(content, list):
        return content and _MEMORY_BLOCK.sub("", content)
    blocks = [block for block in content if "text" not in block or remove_memory(block["text"])]
    return blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks


def list_contents(messages):
    """Return the content of each message, without memory blocks."""
    return [remove_memory(message.get("content")) for message in messages]


def list_texts(session):
    return [message.text for message in session.messages()]
