"""Fact extraction, subject resolution, supersession and selection for the prompt."""

import re

import pytest

from memory_engine import InputError, NotFoundError
from tests.support.messages import (
    make_assistant_message,
    make_dialogue,
    make_small_talk,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("It is about order A8812-X.", "id", "A8812-X"),
        ("my order is a8812-x", "id", "a8812-x"),
        ("The reservation is ZFAKWT.", "id", "ZFAKWT"),
        ("订单号是２０２５０３１８００４２", "id", "２０２５０３１８００４２"),
        ("They charged me $1,249.99 twice.", "amount", "$1,249.99"),
        ("I expect a refund of 98.50.", "amount", "98.50"),
        ("押金是两千元", "amount", "两千元"),
        ("We need 3 tickets.", "quantity", "3 tickets"),
        ("请帮我订两间房", "quantity", "两间"),
        ("It must arrive by March 3rd, 2026.", "date", "by March 3rd, 2026"),
        ("请在下周五之前发货", "date", "下周五之前"),
        ("Reach me on +44 20 7946 0958.", "phone", "+44 20 7946 0958"),
        ("我的手机是138 0013 8000", "phone", "138 0013 8000"),
        ("Write to ann.lee+shop@example.org.", "email", "ann.lee+shop@example.org"),
        ("Send it to 42 Maple Street, Apt 3B.", "address", "42 Maple Street, Apt 3B"),
        ("请寄到杭州市西湖区文三路90号", "address", "杭州市西湖区文三路90号"),
        ("My name is Ann Lee.", "name", "Ann Lee"),
        ("你好，我叫王小明。", "name", "王小明"),
        ("这家的评分是4.5分", "rating", "4.5分"),
    ],
)
def test_fact_is_extracted_and_retained_beyond_window(chat, text, kind, value):
    chat.add([make_assistant_message("Hello."), make_user_message(text), *make_small_talk(20)])
    (fact,) = chat.facts()
    assert (fact.kind, fact.value, fact.turn, fact.session) == (kind, value, 2, "chat")
    assert value in fact.words and fact.words in text
    context = chat.context("Hi", mode="summary", budget=300)
    assert context.facts == (fact,) and value in context.to_text()


@pytest.mark.parametrize(
    "text",
    [
        "We hash with SHA256 and use UTF-8.",
        "THIS IS URGENT, my booking FAILED",
        "我叫了外卖",
        "```\nx = 4155550134\n```",
    ],
)
def test_false_positive_is_not_extracted(chat, text):
    chat.add(make_user_message(text))
    assert chat.facts() == []


@pytest.mark.parametrize(
    ("texts", "subjects"),
    [
        (
            ("Any hotel?", "I recommend the Harbour View Hotel.", "Its phone?", "Its phone is 415-555-0134."),
            {"415-555-0134": "Harbour View Hotel"},
        ),
        (
            (
                "Any hotel?",
                "I recommend Hotel Alecrim.",
                "More?",
                "The metro takes 30 minutes. The price is $90.",
            ),
            {"30 minutes": "", "$90": "Hotel Alecrim"},
        ),
        (("I paid $20 for order A8812-X.",), {"$20": "A8812-X", "A8812-X": ""}),
        (
            (
                "帮我找一家300元以内的酒店",
                "推荐您去青松宾馆。",
                "再找一个景点",
                "推荐您去门票45元，评分4.6分的望江公园。",
                "那个酒店有电话吗？",
                "有的，028-85551234。",
            ),
            {"300元以内": "", "45元": "望江公园", "4.6分": "望江公园", "028-85551234": "青松宾馆"},
        ),
        (("推荐一家酒店", "推荐您去青松宾馆。", "好，我的电话是13800138000"), {"13800138000": ""}),
    ],
)
def test_fact_is_rendered_with_its_subject(chat, texts, subjects):
    chat.add([*make_dialogue(*texts), *make_small_talk(1)])
    assert {fact.value: fact.subject for fact in chat.facts()} == subjects
    lines = chat.context("Hi", mode="summary", window_rounds=1).to_text().splitlines()
    for value, subject in subjects.items():
        value_lines = [line for line in lines if value in line]
        assert value_lines
        if subject:
            assert any(subject in line for line in value_lines)
        # A line with a label is "- label: text", where the label is a speaker or the value's own subject.
        labels = {line.removeprefix("- ").partition(": ")[0] for line in value_lines if ": " in line}
        assert labels <= {"user", "assistant", subject}


def test_tool_result_yields_only_id_and_total(chat):
    record = '{"reservation_id": "K7PQ2M", "total": 305, "legs": [{"price": 152}, {"price": 153}]}'
    chat.add([make_user_message("Look it up."), make_tool_calls("c"), make_tool_result("c", record)])
    assert [(fact.subject, fact.value) for fact in chat.facts()] == [("", "K7PQ2M"), ("K7PQ2M", "305")]


@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        ("My phone is 415-555-0134.", "My new phone is 415-555-0199.", ("415-555-0134", "415-555-0199")),
        ("Our budget is $500.", "Actually, raise the budget to $800.", ("$500", "$800")),
        ("我的预算是500元", "预算改成800元", ("500元", "800元")),
    ],
)
def test_newer_value_supersedes_older_value(chat, old, new, values):
    chat.add([make_user_message(old), *make_small_talk(3), make_user_message(new), *make_small_talk(3)])
    context = chat.context("Hi", mode="summary", window_rounds=1)
    assert [(fact.value, fact.current) for fact in context.facts] == [(values[0], False), (values[1], True)]
    assert f"{values[0]} [earlier] (turn 1)" in context.to_text()
    assert f"{values[1]} [current] (turn 8)" in context.to_text()
    assert values[0] not in context.summary


def test_restored_value_becomes_current(chat):
    chat.add(make_user_message(f"My phone is 415-555-{suffix}.") for suffix in ("0134", "0199", "0134"))
    assert [(fact.value[-4:], fact.turn, fact.current) for fact in chat.facts()] == [
        ("0199", 2, False),
        ("0134", 3, True),
    ]


def test_values_of_different_attributes_remain_current(chat):
    texts = [
        "My phone is 415-555-0134.",
        "My work phone is 415-555-0199.",
        "The meeting is on Monday.",
        "The meeting is at 3pm.",
    ]
    chat.add(map(make_user_message, texts))
    assert [fact.current for fact in chat.facts()] == [True] * 4


def test_custom_fact_patterns(open_memory):
    chat = open_memory(fact_patterns={"plot": r"plot [a-z]/\d+"}).user("alice").session("chat")
    chat.add(make_user_message("The survey covers plot k/17 only."))
    assert [(fact.kind, fact.value) for fact in chat.facts()] == [("plot", "plot k/17")]


def test_llm_facts_must_appear_in_messages(open_memory):
    memory = open_memory(llm=lambda prompt: "pet | Biscuit\ncolour | purple", llm_facts=True)
    chat = memory.user("alice").session("chat")
    chat.add(make_user_message("The dog answers to Biscuit."))
    memory.flush()
    assert [fact.words for fact in chat.facts()] == ["pet: Biscuit"]


def test_user_facts_persist_across_sessions_until_deleted(memory, chat):
    facts = memory.user("alice").facts
    chat.add(make_small_talk(1))
    diet = facts.add("Is vegetarian.")
    facts.add("Silver", key="tier")
    facts.add("Gold", key="tier")
    assert facts.add("Is vegetarian.") == diet
    assert [fact.value for fact in facts.list()] == ["Is vegetarian.", "Gold"]
    for session in (chat, memory.user("alice").session("new")):
        prompt = session.context("Hi").to_text()
        assert re.search(r"(?m)^- tier: Gold \([\d-]{10}\)$", prompt)
        assert re.search(r"(?m)^- Is vegetarian\. \([\d-]{10}\)$", prompt)
    assert not memory.user("bob").session("chat").context("Hi").facts
    facts.delete(diet.id)
    facts.delete("tier")
    assert facts.list() == [] and not chat.context("Hi").facts
    with pytest.raises(NotFoundError, match="tier"):
        facts.delete("tier")
    with pytest.raises(InputError, match="empty"):
        facts.add(" ")


def test_facts_are_selected_by_relevance_and_recency(memory, chat):
    chat.add(make_assistant_message("The piano deposit is $77."))
    chat.add(
        [
            *(m for n in range(400) for m in make_dialogue("Next?", f"The fee is ${1000 + n}.")),
            *make_small_talk(9),
        ]
    )
    memory.flush()
    values = [
        fact.value for fact in chat.context("How much for the piano?", mode="summary", budget=400).facts
    ]
    assert values[0] == "$77" and values[-1] == "$1399" and "$1200" not in values
    assert "$77" not in chat.context("Hi", mode="summary", budget=400).to_text()
