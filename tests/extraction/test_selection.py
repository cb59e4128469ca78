"""Which values become facts, and which sentences become summary lines."""

import pytest

from tests.support.messages import (
    make_dialogue,
    make_small_talk,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("They owe me 320 quid, due Tuesday", "320 quid"),
        ("the deposit of 1,275.40", "1,275.40"),
        ("Has the deposit of 1,275.40 cleared yet?", "1,275.40"),
        ("I paid 45 pounds for the repair.", "45 pounds"),
        ("We need 3 laptops", "3 laptops"),
        ("Can you order 20 folding tables for the hall?", "20 folding tables"),
        ("仓库还缺6台打印机", "6台"),
        ("他们还欠我3200块，周二到期。", "3200块"),
        ("押金一共是1,275.40", "1,275.40"),
        ("我们部门要3台笔记本", "3台"),
        ("修车花了我450元。", "450元"),
        ("I practised 3 problems and paid my tutor $45 for the lesson.", "$45"),
        ("My voucher code is QXTRVBNM.", "QXTRVBNM"),
    ],
)
def test_value_is_extracted(chat, text, value):
    chat.add(make_user_message(text))
    assert value in [fact.value for fact in chat.facts()]


@pytest.mark.parametrize(
    "text",
    [
        "My booking was STOLEN",
        "The order is DAMAGED and my ticket was IGNORED.",
        "about 12 hours",
        "It took me about 12 hours.",
        "大概要12个小时吧",
        "08:00:00",
        "The job started at 08:00:00 and hung.",
        '[{"flight_number": "HAT268", "date": "2024-05-',
        "Give me 8 names for a bakery.",
        "我的订单被STOLEN了",
        "差不多等了40分钟吧",
        "任务是08:00:00开始跑的",
        '{"航班": "HAT268", "日期": "2024-05-',
        "One leg of a right triangle is 8 cm and the hypotenuse is 17 cm. How do I get the other?",
        pytest.param(
            "What's the chance of drawing 2 aces from 52 cards?",
            marks=pytest.mark.xfail(reason="the question is not recognized as an exercise"),
        ),
        "Lisa buys 4 notebooks at $3 each. How much change does she get from $20?",
        "盒子里有4个黑球和6个黄球，随机取2个，都是黄球的概率是多少？",
        r"Simplify $2 \times (x + 1)$ for me.",
    ],
)
def test_incidental_value_is_not_extracted(chat, text):
    chat.add(make_user_message(text))
    assert chat.facts() == []


def test_truncated_tool_result_yields_no_facts(chat):
    chat.add(
        [
            make_user_message("Look it up."),
            make_tool_calls("c"),
            make_tool_result("c", '{"legs": [{"code": "HAT268", "at": "08:0'),
        ]
    )
    assert chat.facts() == []


@pytest.mark.parametrize(
    ("texts", "value", "subject"),
    [
        (
            (
                "I need a vet.",
                "I recommend Hillcrest Animal Care.",
                "Number?",
                "Their phone is 415-555-0134.",
            ),
            "415-555-0134",
            "Hillcrest Animal Care",
        ),
        (
            ("想换个扫地机", "推荐您选石头扫地机器人。", "多少钱？", "售价是2999元。"),
            "2999元",
            "石头扫地机器人",
        ),
        (
            ("牙疼，去哪看？", "建议您去瑞康口腔医院。", "有电话吗？", "电话是021-62345678。"),
            "021-62345678",
            "瑞康口腔医院",
        ),
    ],
)
def test_subject_is_resolved_in_any_domain(chat, texts, value, subject):
    chat.add(make_dialogue(*texts))
    assert {fact.value: fact.subject for fact in chat.facts()}[value] == subject


@pytest.mark.parametrize(
    ("constraint", "request_template", "omitted"),
    [
        (
            "I'm allergic to sesame.",
            "I'd prefer the {} fabric for chair {}.",
            [
                "What time do you close on weekdays?",
                "Feel free to ask!",
                "Thanks so much, that helps a lot!",
                "Anything you need, just let me know.",
            ],
        ),
        (
            "我对芒果过敏。",
            "我比较喜欢{}号颜色的第{}款。",
            ["退款什么时候到账？", "有任何疑问欢迎随时来问！", "好嘞，多谢你啦。", "不用谢，祝您一切顺利。"],
        ),
    ],
)
def test_summary_keeps_constraint_and_omits_filler(open_memory, constraint, request_template, omitted):
    memory = open_memory(background=False, embedder=None)
    chat = memory.user("alice").session("chat")
    preferences = [make_user_message(request_template.format(100 + index, index)) for index in range(12)]
    chat.add([make_user_message(constraint), *preferences, *make_dialogue(*omitted), *make_small_talk(5)])
    memory.flush()
    summary = "\n".join(line.text for line in chat.summary().lines)
    assert constraint in summary
    assert [text for text in omitted if text in summary] == []


def test_assistant_examples_are_not_facts(chat):
    advice = (
        "A simple budget helps. For instance, you could set aside $200 a month. Walk for 30 minutes a day. "
    )
    chat.add(make_dialogue("Any tips on saving?", advice))
    assert chat.facts() == []


@pytest.mark.parametrize(
    "text", ["I'm allergic to walnuts, so what could I bake?", "我对虾过敏，晚饭吃什么好？"]
)
def test_summary_keeps_constraint_in_question(chat, text):
    chat.add([make_user_message(text), *make_small_talk(3)])
    assert text in chat.context("Hi", mode="summary", window_rounds=1).summary


@pytest.mark.parametrize(
    ("constraint", "question", "answer", "filler"),
    [
        ("I'm allergic to kiwi.", "Is the shop open on Sundays?", "Yes, it is.", "Feel free to ask!"),
        (
            "I can't eat gluten.",
            "How long does delivery take?",
            "Not long.",
            "Let me know if anything else comes up.",
        ),
        ("I have a severe latex allergy.", "Do you take cards?", "We do.", "Glad I could help today!"),
        (
            "My son is allergic to eggs.",
            "Where is the entrance?",
            "On the left.",
            "Don't hesitate to reach out.",
        ),
        ("Penicillin gives me a rash.", "Is parking free?", "It is.", "Have a wonderful rest of your day!"),
        ("我对猕猴桃过敏。", "周日开门吗？", "开的。", "有问题随时问我！"),
        ("我不能吃含麸质的东西。", "配送要多久？", "很快。", "还有其他需要请告诉我。"),
        ("我对乳胶严重过敏。", "可以刷卡吗？", "可以。", "很高兴能帮到您！"),
        ("我儿子吃鸡蛋会过敏。", "入口在哪边？", "在左边。", "欢迎您随时联系我们。"),
        ("我打青霉素会起疹子。", "停车收费吗？", "不收。", "祝您生活愉快，再见！"),
    ],
)
def test_summary_has_constraint_without_answered_question(chat, constraint, question, answer, filler):
    chat.add([*make_dialogue(constraint, filler, question, answer), *make_small_talk(3)])
    summary = chat.context("Hi", mode="summary", window_rounds=1).summary
    assert constraint in summary
    assert question not in summary and filler not in summary


@pytest.mark.parametrize(
    ("statement", "question"),
    [
        ("I'm trying to move our billing service to a new cluster", ", how do I avoid downtime?"),
        ("I've decided to take the evening pottery course", ", so what should I bring along?"),
        ("我们决定把仓库搬到郊区的新园区", "，要注意些什么？"),
    ],
)
def test_summary_keeps_statement_before_question(chat, statement, question):
    chat.add([make_user_message(statement + question), *make_small_talk(3)])
    assert statement in chat.context("Hi", mode="summary", window_rounds=1).summary
