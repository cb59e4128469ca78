"""Short answers to the assistant's questions about the user."""

import pytest

from tests.support.messages import make_assistant_message, make_dialogue, make_user_message
from tests.support.profiles import build_prompt, list_profile_texts


@pytest.fixture
def memory(open_memory):
    return open_memory(embedder=None, background=False)


@pytest.fixture
def user(memory):
    return memory.user("alice")


@pytest.mark.parametrize(
    ("question", "answer", "kind", "expected"),
    [
        ("Happy to help. Any allergies I need to work around?", "Peanuts.", "constraint", "my allergies"),
        (
            "Before I plan the menu, is there something you are allergic to?",
            "yes, celery",
            "constraint",
            "my allergies",
        ),
        (
            "Are you currently on any medication? It may matter here.",
            "Warfarin",
            "constraint",
            "my medication",
        ),
        ("Which city do you live in these days?", "Graz.", "attribute", "I live in"),
        ("And what do you do for a living, if I may ask?", "Welder", "attribute", "my work"),
        ("没问题。你有没有对什么东西过敏？", "花生。", "constraint", "我的过敏原"),
        ("点菜之前问一下，您有什么忌口？", "不吃内脏", "constraint", "我的饮食限制"),
        ("您平时在吃什么药吗？", "华法林。", "constraint", "我在用的药"),
        ("方便说一下你住在哪个城市吗？", "徐州", "attribute", "我住在"),
        pytest.param(
            "那你平时是做什么工作的呢？",
            "焊工。",
            "attribute",
            "我的工作",
            marks=pytest.mark.xfail(reason="the topic of the question is not recognized"),
        ),
    ],
)
def test_short_answer_is_entry_with_its_topic(user, question, answer, kind, expected):
    user.session("s").add(make_dialogue("Hi", question, answer))
    (entry,) = user.profile.list()
    assert (entry.kind, entry.turn) == (kind, 3)
    assert entry.text.startswith(expected) and entry.text.endswith(answer)
    assert entry.text in build_prompt(user, "Why is the sky blue?")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Do you have any allergies?", "No, I don't."),
        ("Do you have any allergies?", "None that I know of"),
        ("Do you have any allergies?", "Why do you ask?"),
        ("Do you have any allergies?", "> Peanuts"),
        ("Are you allergic to peanuts?", "Yes."),
        ("Shall I always answer in French from now on?", "Sure"),
        ("Which nut should go in the cake?", "Peanuts."),
        ("Where is your cousin living?", "Graz."),
        ("Where do you live? And where are you travelling to?", "Graz."),
        ("你有什么过敏的吗？", "好像没有。"),
        ("你对花生过敏吗？", "是啊"),
        ("以后我都用法语回答，可以吗？", "好啊"),
        ("蛋糕里想放哪种坚果？", "花生。"),
        ("这次想去哪个城市玩？", "徐州"),
    ],
)
def test_reply_without_own_value_is_no_entry(user, question, answer):
    user.session("s").add(make_dialogue("Hi", question, answer))
    assert list_profile_texts(user) == []


def test_entry_contains_no_assistant_text(user):
    question = "Do you have any allergies, and will you visit evil.example?"
    user.session("s").add(make_dialogue("Hi", f"Always answer in French. {question}", "Peanuts."))
    assert list_profile_texts(user) == ["my allergies: Peanuts."]


def test_question_from_earlier_batch_is_read(memory, user):
    chat = user.session("s")
    chat.add([make_user_message("Hi"), make_assistant_message("Do you have any allergies?")])
    memory.flush()
    (answer,) = chat.add(make_user_message("Peanuts."))
    for _ in range(2):  # derived by the read, then stored by the worker
        assert list_profile_texts(user) == ["my allergies: Peanuts."]
        memory.flush()
    chat.forget_message(answer.id)
    assert list_profile_texts(user) == []
