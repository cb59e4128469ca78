"""Builders of messages in the OpenAI chat format."""

from datetime import timedelta


def make_user_message(content, **fields):
    return {"role": "user", "content": content, **fields}


def make_assistant_message(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def make_tool_calls(*call_ids, name="lookup", arguments="{}"):
    """Return an assistant message with one tool call per id."""
    function = {"name": name, "arguments": arguments}
    tool_calls = [{"id": call_id, "type": "function", "function": function} for call_id in call_ids]
    return make_assistant_message(None, tool_calls=tool_calls)


def make_tool_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def make_dialogue(*texts, start=None, interval_seconds=10):
    """Return alternating user and assistant messages, with timestamps if `start` is given."""
    messages = []
    for index, text in enumerate(texts):
        make_message = make_assistant_message if index % 2 else make_user_message
        fields = {"at": start + timedelta(seconds=interval_seconds * index)} if start else {}
        messages.append(make_message(text, **fields))
    return messages


def make_small_talk(round_count):
    """Return filler rounds that contain no extractable fact. Each round has a unique word."""
    messages = []
    for index in range(round_count):
        word = "".join(chr(ord("k") + int(digit)) for digit in f"{index:04}")
        messages += make_dialogue(f"Tell me about the {word} weather.", f"It is mild over {word}.")
    return messages
