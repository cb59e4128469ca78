"""Per-tenant redaction, applied before storage and embedding."""

import base64
import json

import pytest

from benchmarks.redaction import measure_rates
from memory_engine import InputError
from tests.support.embedders import fake_embedder
from tests.support.messages import (
    make_assistant_message,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)

PRESETS = ["phone", "email", "address", "card", "chinese_id", "api_key"]


@pytest.fixture
def redacted_chat(memory, chat):
    memory.tenant("default").configure(redaction={"presets": PRESETS})
    return chat


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call (415) 555-0134 or +44 20 7946 0958.", "Call [PHONE] or [PHONE]."),
        ("手机１３８００１３８０００，座机010-65551234。", "手机[PHONE]，座机[PHONE]。"),
        ("邮箱是ann@example.org谢谢", "邮箱是[EMAIL]谢谢"),
        ("I live at 42 Maple Street, Springfield, IL 62704.", "I live at [ADDRESS]."),
        ("请寄到杭州市西湖区文三路90号3单元502室，谢谢", "请寄到[ADDRESS]，谢谢"),
        ("Use 4111 1111 1111 1111 12/29.", "Use [CARD] 12/29."),
        ("我的是11010519491231002X。", "我的是[CHINESE_ID]。"),
        ("Try sk-" + "a1B2" * 8 + " now", "Try [API_KEY] now"),
        ("api_key = 'f00d" + "0123" * 6 + "'", "api_key = '[API_KEY]'"),
    ],
)
def test_redaction_presets(redacted_chat, text, expected):
    (stored,) = redacted_chat.add(make_user_message(text))
    assert stored.content == redacted_chat.add(make_user_message(expected))[0].content == expected


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111111 cost $1,249.99 on 2025-03-18.",
        "Version 10.2.3456 took 5 minutes down the road.",
        "订单号13800138000，共3件",
    ],
)
def test_non_sensitive_numbers_are_preserved(redacted_chat, text):
    assert redacted_chat.add(make_user_message(text))[0].content == text


def test_preview_redacts_without_storing(redacted_chat):
    assert [message.content for message in redacted_chat.preview(make_user_message("ann@example.org"))] == [
        "[EMAIL]"
    ]
    assert redacted_chat.messages() == []


def test_redaction_is_per_tenant(memory, redacted_chat):
    other_tenant_chat = memory.tenant("other").user("alice").session("chat")
    assert other_tenant_chat.add(make_user_message("ann@example.org"))[0].content == "ann@example.org"


def test_custom_patterns_and_metadata_fields(memory, chat):
    memory.tenant("default").configure(redaction={"patterns": [r"EMP-\d+"], "metadata_fields": ["ip"]})
    (stored,) = chat.add(
        make_user_message("I am EMP-4471.", metadata={"client": {"IP": "a.b"}, "by": "EMP-1", "seats": 2})
    )
    assert stored.content == "I am [REDACTED]."
    assert stored.metadata == {"client": {"IP": "[REDACTED]"}, "by": "[REDACTED]", "seats": 2}


def test_redacted_tool_arguments_remain_valid_json(redacted_chat):
    arguments = json.dumps({"phone": 13800138000, "note": "地址是杭州市西湖区文三路90号", "seats": 2})
    (stored,) = redacted_chat.add(make_tool_calls("c", arguments=arguments))
    redacted = json.loads(stored.tool_calls[0]["function"]["arguments"])
    assert redacted == {"phone": "[PHONE]", "note": "地址是[ADDRESS]", "seats": 2}


def test_redacted_value_reaches_no_file_or_model(open_memory, tmp_path):
    model_inputs, secret = [], "ann@example.org"
    memory = open_memory(
        "store",
        debug=True,
        summary_after_rounds=1,
        embedder=lambda texts: model_inputs.extend(texts) or fake_embedder(texts),
        llm=lambda prompt: model_inputs.append(prompt) or "Goal:\n- write",
    )
    memory.tenant("default").configure(redaction={"presets": ["email"]})
    alice = memory.user("alice")
    chat = alice.session("chat")
    tool_use = {"type": "tool_use", "id": "t", "name": "send", "input": {"id": secret}}
    chat.add(
        [
            make_user_message(secret, name=secret, metadata={"from": secret}),
            make_tool_calls("c", arguments=secret),
            make_tool_result("c", secret),
        ]
    )
    chat.add(
        [
            make_assistant_message([tool_use]),
            make_user_message([{"type": "tool_result", "tool_use_id": "t", "content": secret}]),
        ]
    )
    chat.add(
        [
            make_user_message("One.", id="edited"),
            make_user_message("Two.", extra={"id": secret}),
            make_user_message(f"Is it {secret}?"),
        ]
    )
    chat.edit("edited", f"Write to {secret}.")
    alice.facts.add(f"Writes from {secret}.")
    alice.knowledge.add(f"Ask {secret}.", id="contacts")
    memory.flush()
    alice.search(secret)
    context = chat.context(f"Is it {secret}?", system=secret, live=secret)
    assert context.to_text().count("Is it") == 1
    memory.close()
    assert "[EMAIL]" in str(model_inputs) and secret not in str(model_inputs)
    assert [
        file for file in tmp_path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()
    ] == []


@pytest.mark.parametrize("redaction", [{}, {"presets": ["passport"]}, {"patterns": ["("]}])
def test_invalid_redaction_config_is_rejected(memory, redaction):
    with pytest.raises(InputError, match="redaction"):
        memory.tenant("acme").configure(redaction=redaction)


def test_generated_values_are_redacted_and_ids_are_preserved():
    assert {kind: rate for kind, rate in measure_rates(sample_count=4).items() if rate < 1} == {}


def test_key_labels_list_items_and_wrapped_values(redacted_chat):
    key = "f00d" + "0123" * 6
    metadata = {"api_key": [key, key], "token": {"value": key}, "customer_ids": [4155550134, "2125550187"]}
    (stored,) = redacted_chat.add(make_user_message("Hi", metadata=metadata))
    assert stored.metadata == metadata | {"api_key": ["[API_KEY]"] * 2, "token": {"value": "[API_KEY]"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
@pytest.mark.parametrize(
    "make_part",
    [
        lambda data: {
            "type": "document",
            "source": {"type": "base64", "media_type": "text/plain", "data": data},
        },
        lambda data: {"type": "file", "file": {"file_data": f"data:text/csv;base64,{data}"}},
        lambda data: {"type": "file", "file": {"filename": "notes.txt", "file_data": data}},
        lambda data: {"type": "file", "mime_type": "application/json", "base64": data},
    ],
)
def test_base64_text_file_is_redacted(redacted_chat, make_part, encoding):
    text = "如果对这份合同有任何问题，请发邮件到 {}，我们会尽快回复。"
    data = base64.b64encode(text.format("ann@example.org").encode(encoding)).decode()
    (stored,) = redacted_chat.add(make_user_message([make_part(data)]))
    assert stored.content == [make_part(base64.b64encode(text.format("[EMAIL]").encode()).decode())]


def test_base64_image_is_preserved(redacted_chat):
    part = {"type": "image", "mime_type": "image/png", "base64": "AAAA/13800138000/AAA"}
    assert redacted_chat.add(make_user_message([part]))[0].content == [part]
