"""Search finds a message whose spelling, script or encoding differs from the query's."""

import base64
import json
import random

import pytest

from memory_engine import Memory, Settings
from memory_engine.text.spelling import correct_spelling
from memory_engine.text.terms import extract_terms

MESSAGES = {
    "webhook": "To receive webhooks, register an endpoint first.",
    "allergy": "My son has an allergy to sesame.",
    "restaurant": "We booked the restaurant by the harbour.",
    "configuration": "The configuration lives in a separate repository.",
    "maria": "Maria will water the plants, and bring a coke.",
    "account": "账户密码可以在设置里重置。",
    "refund": "退款会在三个工作日内到账。",
    "flight": "我订了飞往西安的机票。",
    "software": "这个软件需要连接网络。",
    "hospital": "我下週要去醫院檢查膝蓋。",
    "digestion": "酸奶有助于消化。",
    "radicals": "⻓城的⻔票是四⼗元。",
    "ledger": "The bug is in reconcileLedgerEntries, I think.",
    "parser": "Rename XMLHttpParser before the release.",
    "snake": "Call fetch_user_avatar once per page.",
    "incident": "Tracking this as INC-40417-B for now.",
    "other incident": "The duplicate was INC-40417-A, closed.",
    "order": "Order PO778123X shipped.",
    "phone": "Ring 555-201-7788 after six.",
}


@pytest.fixture(scope="module")
def user():
    with Memory(":memory:", Settings(embedder=None, background=False)) as memory:
        for name, text in MESSAGES.items():
            memory.user("alice").session(name).add({"role": "user", "content": text})
        yield memory.user("alice")


@pytest.mark.parametrize(
    ("query", "session"),
    [
        ("recieve webhoks", "webhook"),
        ("alergy", "allergy"),
        ("which resturant?", "restaurant"),
        ("configuraton", "configuration"),
        ("seperate repositry", "configuration"),
        ("帐护密马", "account"),
        ("退宽", "refund"),
        ("机漂", "flight"),
        ("帳戶密碼", "account"),
        ("飛機票", "flight"),
        ("軟體", "software"),
        ("医院检查", "hospital"),
        ("长城门票", "radicals"),
        ("⻄安", "flight"),
        ("ledger", "ledger"),
        ("reconcile_ledger_entries", "ledger"),
        ("http parser", "parser"),
        ("fetchUserAvatar", "snake"),
        ("INC40417B", "incident"),
        ("inc_40417_a", "other incident"),
        ("PO-778123-X", "order"),
        ("778123", "order"),
        ("5552017788", "phone"),
    ],
)
def test_variant_ranks_first(user, query, session):
    assert user.search(query, threshold=0)[0].session == session


@pytest.mark.parametrize(
    "query",
    [
        "Tell me a joke",
        "which planet",
        "Where is Marta?",
        "讲个笑话",
        "ticket webhoks-12",
        "企鹅",
        "谁退回了",
        "账户迷路了",
        "西安积分",
    ],
)
def test_correct_words_are_not_replaced(query):
    vocabulary = [term for text in MESSAGES.values() for term in extract_terms(text)]
    assert correct_spelling(query, lambda terms: list(map(vocabulary.count, terms))) == query


def test_correction_does_not_use_another_users_vocabulary():
    with Memory(":memory:", Settings(embedder=None, background=False)) as memory:
        memory.user("alice").session("s").add({"role": "user", "content": "zorblax zorblax"})
        memory.user("bob").session("s").add({"role": "user", "content": "zorblix"})
        assert memory.user("bob").search("zorblux", threshold=0)[0].text == "zorblix"


@pytest.mark.parametrize(
    ("content", "query", "expected"),
    [
        (json.dumps({"city": "杭州", "status": "已发货"}), "杭州", '"已发货"'),
        (json.dumps({"name": "Zoë Müller 😀"}), "Muller", "Zoë Müller 😀"),
        (json.dumps({"body": json.dumps({"城市": "成都"})}), "成都", "成都"),
        (json.dumps(["first line\nwarehouse closed"]), "warehouse", "line\nwarehouse"),
        (json.dumps({"note": "苏州仓库" * 3})[:-5], "苏州", "苏州仓库"),
        (json.dumps({"path": "C:\\new", "bad": "\ud800\0"}), "path", "C:\\\\new"),
        ('print("total\\n")', "print", "total\\n"),
    ],
)
def test_tool_result_is_searched_as_decoded_text(chat, content, query, expected):
    chat.add({"role": "tool", "tool_call_id": "call", "content": content})
    assert expected in chat.search(query, threshold=0)[0].text
    assert chat.messages()[0].content == content


BINARY = random.Random(0).randbytes(9000)
BASE64 = base64.b64encode(BINARY).decode()


@pytest.mark.parametrize(
    ("embedded", "placeholder"),
    [
        (f"![图表](data:image/png;base64,{BASE64})", "![图表]([image])"),
        (f'<audio src="data:audio/mpeg;base64,{BASE64}">', '<audio src="[audio]">'),
        (f"data:application/pdf;name=a.pdf;base64,{BASE64}", "[file]"),
        (f"(data:image/jpeg;base64,{base64.encodebytes(BINARY).decode().strip()})", "([image])"),
        (f"url(data:image/svg+xml;utf8,{'%3Cpath%20d' * 90})", "url([image])"),
        (f'{{"b64_json": "{BASE64}"}}', '{"b64_json": "[file]"}'),
    ],
    ids=["markdown", "html", "parameter", "wrapped", "svg", "bare"],
)
def test_binary_data_is_indexed_as_a_placeholder(chat, embedded, placeholder):
    chat.add({"role": "assistant", "content": f"Revenue chart: {embedded} as requested."})
    [hit] = chat.search("revenue chart", threshold=0)
    assert hit.text == f"Revenue chart: {placeholder} as requested."
    assert embedded in chat.messages()[0].content


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Maybe Oslo?</think>Take the ferry.",
        "\n<think>\n用户可能想去 Oslo。\n```\ncode\n```\n</think>\n\nTake the ferry.",
        "<thinking>Oslo</thinking>\nTake the <thinking>or Oslo</thinking>ferry.",
        "The template opened the block. Oslo?\n</think>\n\nTake the ferry.",
    ],
)
def test_reasoning_is_stored_but_not_indexed(chat, reply):
    chat.add([{"role": "assistant", "content": text} for text in (reply, "<think>Cut off in Oslo")])
    assert [hit.text for hit in chat.search("Oslo ferry", threshold=0)] == ["Take the ferry."]
    assert chat.messages()[0].content == reply


@pytest.mark.parametrize(
    ("role", "content"),
    [
        ("assistant", "The model wraps it in `<think>` and `</think>` tags."),
        ("assistant", "Example tags:\n```\n<think>plan</think>\n```"),
        ("user", "Why do I see <think>plan</think> tags?"),
        ("user", "What do tags like \\u00e9 mean?"),
    ],
)
def test_text_about_markup_is_indexed_unchanged(chat, role, content):
    chat.add({"role": role, "content": content})
    assert chat.search("tags", threshold=0)[0].text == content


def test_anchored_reply_is_quoted_without_reasoning(chat):
    chat.add({"role": "assistant", "content": "<think>Maybe Oslo?</think>Take the ferry.", "anchor": True})
    chat.add({"role": ("user", "assistant")[n % 2], "content": f"Filler {n}. " * 30} for n in range(40))
    prompt = json.dumps(chat.context("What next?", budget=1500).to_openai())
    assert "Take the ferry." in prompt and "Oslo" not in prompt
