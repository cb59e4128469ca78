"""Supersession of facts, within a session and across sessions."""

import pytest

from tests.support.messages import make_assistant_message, make_small_talk, make_user_message

UPDATES = [
    ("My rent is $950.", "My rent went up to $1,100", "$950", "$1,100"),
    ("I pay £700 a month in rent.", "Ugh, the agency put my rent up to £780.", "£700", "£780"),
    ("My rent is $950.", "My rent rose from $950 to $1,020 in the spring.", "$950", "$1,020"),
    ("My salary is $61,000.", "Good news, my salary is now $68,500!", "$61,000", "$68,500"),
    (
        "My number is 415-555-0134.",
        "Got a new SIM, so reach me on 415-555-0199.",
        "415-555-0134",
        "415-555-0199",
    ),
    (
        "You can text me at 212-555-0111.",
        "I changed my number. It's 212-555-0177.",
        "212-555-0111",
        "212-555-0177",
    ),
    ("My email is ann@old.org.", "Please use ann@new.org from now on.", "ann@old.org", "ann@new.org"),
    ("I live at 42 Maple Street.", "We just moved to 9 Elm Road.", "42 Maple Street", "9 Elm Road"),
    ("我的手机号是13800138000", "我换号了哈，以后打13912345678", "13800138000", "13912345678"),
    ("我电话13800138000", "之前的号不用啦，现在是18600001111", "13800138000", "18600001111"),
    ("我的房租是3000元", "房东又涨房租了，现在3500元", "3000元", "3500元"),
    ("我月薪8000元", "我工资涨到9500元了", "8000元", "9500元"),
    ("我的邮箱是lan@old.org", "邮箱换成lan@new.org了", "lan@old.org", "lan@new.org"),
    ("My phone is 415-555-0134.", "Phone: 415-555-0199", "415-555-0134", "415-555-0199"),
    ("My salary is $61,000.", "I make $70k", "$61,000", "$70k"),
]


def get_status_by_value(session):
    return {fact.value: fact.current for fact in session.facts()}


@pytest.mark.parametrize(("old_text", "new_text", "old", "new"), UPDATES)
def test_update_supersedes_value_in_same_session(chat, old_text, new_text, old, new):
    chat.add(
        [make_user_message(old_text), make_assistant_message(f"Noted: {old}."), make_user_message(new_text)]
    )
    assert [(fact.value, fact.current) for fact in chat.facts()] == [(old, False), (new, True)]


@pytest.mark.parametrize("is_flushed", [False, True])
@pytest.mark.parametrize(("old_text", "new_text", "old", "new"), UPDATES[::4])
def test_update_in_later_session_supersedes_value(open_memory, is_flushed, old_text, new_text, old, new):
    memory = open_memory(background=False)
    first, second = (memory.user("alice").session(name) for name in ("first", "second"))
    first.add([make_user_message(old_text), *make_small_talk(3)])
    memory.user("bob").session("second").add(make_user_message(new_text))
    assert get_status_by_value(first) == {old: True}
    (update,) = second.add(make_user_message(new_text))
    if is_flushed:
        memory.flush()
    assert (get_status_by_value(first), get_status_by_value(second)) == ({old: False}, {new: True})
    prompt = first.context("Hi", mode="summary", window_rounds=1).to_text()
    assert f"{old} [earlier]" in prompt and prompt.count(old) == 1
    second.forget_message(update.id)
    assert get_status_by_value(first) == {old: True}


@pytest.mark.parametrize(
    "text",
    [
        "Back in college my rent was $400",
        "My sister's rent went up to $1,300.",
        "my sister's rent is $700",
        "What if my rent rose to $2,000?",
        "Rent is bad enough, and parking is $90.",
        "The electrician is on 415-555-0199.",
        "My husband's new number is 415-555-0199.",
        "我读书那会儿房租才800元",
        "我弟的房租涨到2000元了",
        "我妈换号了，现在是13912345678",
        "有事打13912345678找张老师",
        "You can also text me on 415-555-0199.",
        "Lakeside Dental\nPhone: 415-555-0199",
        "电话是010-88369280",
        "我室友房租1500元",
    ],
)
def test_past_or_third_party_value_supersedes_nothing(chat, text):
    chat.add(map(make_user_message, ["My rent is $950.", "My phone is 415-555-0134.", text]))
    assert all(get_status_by_value(chat).values())


def test_reformatted_value_is_not_an_update(chat):
    chat.add(map(make_user_message, ["My phone is 415-555-0134.", "My phone is (415) 555 0134."]))
    assert all(get_status_by_value(chat).values())
