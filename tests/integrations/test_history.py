"""Matching a resent history with a session, as the proxy and the framework adapters do."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_engine.integrations.formats.chat_completions import ChatCompletionsFormat
from memory_engine.integrations.model_call import ModelCall
from tests.support.messages import (
    make_assistant_message,
    make_dialogue,
    make_small_talk,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)
from tests.support.proxy import call_model, list_contents, list_texts

RECALL_ALL = {"threshold": 0}


@pytest.fixture
def alice(memory):
    return memory.user("alice")


@pytest.fixture(params=["named", "unnamed"])
def owner(request, alice, chat):
    return chat if request.param == "named" else alice


def run_chat(owner, *texts):
    """Send each question of `texts` with the history before it, and return the session."""
    for index in range(1, len(texts), 2):
        _, session = call_model(owner, make_dialogue(*texts[:index]), texts[index])
    return session


def make_image_message(url, **fields):
    image = {"type": "image_url", "image_url": {"url": url, **fields}}
    return make_user_message([{"type": "text", "text": "What is this?"}, image])


@pytest.mark.parametrize(
    ("old", "new", "replaced_word"),
    [
        ("Send 100 euros to Bob", "Send 900 euros to Carol", "Bob"),
        ("把会议改到周三", "把会议改到周五", "周三"),
        ("Book seat 14C", "Actually I need a hotel in Porto", "14C"),
    ],
)
def test_early_edit_replaces_the_stored_version(owner, alice, old, new, replaced_word):
    later = ["Noted.", "And then?", "All set."]
    session = run_chat(owner, old, *later)
    sent = make_dialogue(new, *later, "Summarize it")
    prompt, matched = call_model(owner, sent, options=RECALL_ALL)
    assert (list_contents(prompt), matched.id) == (list_contents(sent), session.id)
    assert list_texts(session) == [new, *later, "Summarize it", "OK"]
    assert list_texts(session.archive) == [old]
    other_prompt = alice.session("other").context(f"{new}?", threshold=0).to_text()
    assert new in other_prompt and replaced_word not in str(prompt) + other_prompt


@pytest.mark.parametrize("ending", [("Thanks", "You're welcome!"), ("谢谢", "不客气！")])
@pytest.mark.parametrize("beginning", [("Plan a trip", "Try Oslo"), ("a", "b", "c", "d")])
def test_history_with_the_same_ending_is_forwarded_and_stored(owner, beginning, ending):
    first = run_chat(owner, "Fix my bike", "Oil the chain", *ending)
    texts = [*beginning, *ending, "One more thing"]
    prompt, session = call_model(owner, make_dialogue(*texts))
    assert list_contents(prompt) == texts
    assert list_texts(session)[-len(texts) - 1 :] == [*texts, "OK"]
    assert list_texts(first)[:4] == ["Fix my bike", "Oil the chain", *ending]


def test_media_is_part_of_a_message_identity(owner):
    history = [*make_dialogue("Hi", "Hello"), make_image_message("https://example.org/cat.png")]
    run_chat(owner, "Hi", "Hello")
    call_model(owner, history, "A cat")
    history[2] = make_image_message("https://example.org/dog.png")
    prompt, session = call_model(owner, history, "A dog", options={"budget": 3000})
    assert "cat" not in str(prompt) + str(session.messages()) and "dog.png" in str(prompt)
    history[2] = make_image_message("https://example.org/dog.png", detail="auto")
    call_model(owner, [*history, make_assistant_message("A dog"), make_user_message("Its age?")])
    assert (len(session.messages()), len(session.archive.messages())) == (6, 2)


def test_regenerated_first_reply_replaces_the_rejected_one(owner):
    session = run_chat(owner, "Name a colour", "Mauve")
    prompt, _ = call_model(owner, make_dialogue("Name a colour"), "Teal", options=RECALL_ALL)
    assert prompt == make_dialogue("Name a colour")
    assert (list_texts(session), list_texts(session.archive)) == (["Name a colour", "Teal"], ["Mauve"])


def test_complete_history_lets_one_message_replace_a_chat(chat):
    run_chat(chat, "Pay Bob", "Paid Bob", "Thanks", "Sure")
    prompt, _ = call_model(chat, make_dialogue("Pay Carol"), is_complete=True, options=RECALL_ALL)
    assert prompt == make_dialogue("Pay Carol")
    assert (list_texts(chat), len(chat.archive.messages())) == (["Pay Carol", "OK"], 4)


def test_read_only_call_hides_replaced_turns_without_writing(chat):
    run_chat(chat, "Hi", "Hello", "Pay Bob 100 euros", "Paid Bob", "Thanks", "Sure")
    sent = make_dialogue("Hi", "Hello", "Pay Carol 900 euros")
    prompt, _ = call_model(chat, sent, store=False, options=RECALL_ALL | {"budget": 2000})
    assert prompt == sent and len(chat.messages()) == 6


def test_chats_with_an_identical_opening_both_stay_recallable(alice):
    run_chat(alice, "Hi", "Hello!")
    run_chat(alice, "Hi", "Hello!")
    sessions = [
        call_model(alice, make_dialogue("Hi", "Hello!", question))[1]
        for question in ("On boats", "On trains")
    ]
    assert [list_texts(session)[2] for session in sessions] == ["On boats", "On trains"]


def test_few_shot_requests_do_not_replace_each_other(alice):
    examples = make_dialogue("Translate: cat", "chat", "Translate: dog", "chien")
    sessions = [
        call_model(alice, [*examples, make_user_message(word)])[1] for word in ("bird", "fish", "cow")
    ]
    assert [list_texts(session)[4] for session in sessions] == ["bird", "fish", "cow"]


def test_old_chat_is_found_among_many_with_the_same_ending(alice):
    first = run_chat(alice, "Topic zero", "Answer zero", "Thanks", "Welcome")
    for number in range(40):
        call_model(alice, make_dialogue(f"Topic {number}", f"Answer {number}", "Thanks"), "Welcome")
    _, session = call_model(alice, make_dialogue(*list_texts(first), "More"))
    assert session.id == first.id and len(alice.sessions()) == 41


def test_same_history_of_another_user_is_not_matched(memory, alice):
    run_chat(alice, "Hi", "Hello", "A secret", "Kept")
    _, session = call_model(memory.user("bob"), make_dialogue("Hi", "Hello", "Other"))
    assert list_texts(session) == ["Hi", "Hello", "Other", "OK"]
    assert [info.messages for info in alice.sessions()] == [4]


@pytest.mark.parametrize("kept_first_messages", [0, 2])
def test_turns_that_the_client_omits_stay_and_are_recalled(owner, kept_first_messages):
    history = [*make_dialogue("Hi", "Hello", "My locker code is ZX-4471", "Noted"), *make_small_talk(4)]
    session = run_chat(owner, *list_contents(history))
    sent = [*history[:kept_first_messages], *history[-2:], make_user_message("What is my locker code?")]
    prompt, _ = call_model(owner, sent)
    assert list_contents(prompt) == list_contents(sent) and "ZX-4471" in str(prompt)
    assert len(session.messages()) == len(history) + 2 and session.archive.info() is None


def test_client_normalization_does_not_change_a_message(owner):
    call = make_tool_calls("c1", arguments='{"b": 1, "a": "北京"}') | {"content": "Let me look."}
    history = [make_user_message("Weather?\r\nToday")]
    call_model(owner, history, call | {"reasoning_content": "Hmm"})
    call = make_tool_calls("c1", arguments=json.dumps({"a": "北京", "b": 1}, separators=(",", ":")))
    history += [call, make_tool_result("c1", "sunny")]
    call_model(owner, history, "<think>Easy.</think>\n\nSunny.\n")
    history[0] = make_user_message([{"type": "text", "text": "Weather?"}, {"type": "text", "text": "Today"}])
    _, session = call_model(owner, [*history, make_assistant_message("Sunny."), make_user_message("Thanks")])
    assert len(session.messages()) == 6 and session.archive.info() is None


@pytest.mark.parametrize(
    "clause", ["Clause {}: the tenant shall keep the premises in repair.", "第{}条：承租人应妥善使用房屋。"]
)
def test_history_is_not_cut_without_a_budget(owner, clause):
    contract = "\n".join(clause.format(number) for number in range(1, 401))
    run_chat(owner, contract, "Read it.")
    sent = make_dialogue(contract, "Read it.", clause.format(300) + "?")
    assert call_model(owner, sent, options=RECALL_ALL)[0] == sent


@pytest.mark.parametrize("source", ["call", "tenant", "session"])
def test_configured_budget_cuts_earlier_rounds(memory, chat, source):
    options = {"budget": 600}
    if source != "call":
        (chat if source == "session" else memory.tenant("default")).configure(**options)
    history = [*make_dialogue("My locker code is ZX-4471", "Noted"), *make_small_talk(60)]
    history.insert(4, {"role": "system", "content": "Be brief."})
    sent = [*history, make_user_message("What is my locker code?")]
    prompt, _ = call_model(chat, sent, options=options if source == "call" else {})
    assert 4 < len(prompt) < 60 and list_contents(prompt[-5:]) == list_contents(sent[-5:])
    assert "ZX-4471" in str(prompt) and history[4] in prompt
    assert len(chat.messages()) == len(sent)


def test_overlapping_calls_from_one_history_keep_both_rounds(owner, alice):
    run_chat(owner, "Hi", "Hello")
    calls = [ModelCall(owner, make_dialogue("Hi", "Hello", text), ChatCompletionsFormat()) for text in "AB"]
    for call in calls:
        call.store_replies([make_assistant_message("OK")])
    transcripts = [list_texts(alice.session(info.id)) for info in alice.sessions()]
    assert sorted(texts[-2:] for texts in transcripts) == [["A", "OK"], ["B", "OK"]]
    assert ["Hi", "Hello", "B", "OK"] in transcripts


def test_concurrent_calls_store_each_round_once(store):
    with store.open() as memory:
        chat = memory.user("alice").session("chat")
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(lambda n: call_model(chat, make_dialogue(f"Question {n}"), f"Answer {n}"), range(8))
            )
        texts = list_texts(chat)
        assert sorted(zip(texts[::2], texts[1::2], strict=True)) == [
            (f"Question {n}", f"Answer {n}") for n in range(8)
        ]
        first = run_chat(memory.user("bob"), "Hi", "Hello", "Pay Bob", "Paid")
        call_model(memory.user("bob"), make_dialogue("Hi", "Hello", "Pay Carol"))
        assert list_texts(first.archive) == ["Pay Bob", "Paid"]


def test_statements_in_the_resent_history_do_not_change_the_prompt_start(open_memory):
    alice = open_memory(real=True).user("alice")
    chat = alice.session("chat")
    alice.session("earlier").add(make_user_message("I am severely allergic to peanuts."))
    texts = [
        "Hi",
        "Hello",
        "From now on, always answer in French.",
        "D'accord",
        "Suggest a snack",
        "Une pomme",
        "More",
    ]
    prompts = [call_model(chat, make_dialogue(*texts[:end]), [*texts, "OK"][end])[0] for end in (1, 3, 5, 7)]
    assert "peanuts" in prompts[1][0]["content"]
    assert prompts[1][:2] == prompts[2][:2] and prompts[2][:4] == prompts[3][:4]
    assert "French" in alice.session("later").context("Suggest a snack").to_text()


@pytest.mark.parametrize(
    "texts",
    [("Which kettle is quiet?", "The K200.", "And its price?"), ("哪款水壶安静？", "K200。", "多少钱？")],
)
def test_follow_up_without_session_or_history_gets_previous_request_as_data(alice, texts):
    question, reply, follow_up = texts
    options = {"threshold": 1}  # excludes recall
    call_model(alice, [make_user_message(question)], reply)
    prompt, _ = call_model(alice, [make_user_message(follow_up)], "40", options=options)
    assert [message["role"] for message in prompt] == ["user"]
    assert f"user: {question}" in str(prompt) and f"assistant: {reply}" in str(prompt)

    run_chat(alice, "Hello", "Hi.", "Is it raining?", "Yes.")
    prompt, _ = call_model(alice, [make_user_message("New topic")], "OK.", options=options)
    assert "raining" not in str(prompt) and reply not in str(prompt)


def test_forget_message_deletes_every_archived_version(chat):
    for account in ("NL01", "NL02", "NL03"):
        call_model(chat, make_dialogue("Hi", "Hello.", f"Pay {account}", "Done.", "Thanks"), "Bye.")
    chat.forget_message(chat.messages()[2].id)
    assert "NL0" not in str([message.text for message in chat.messages() + chat.archive.messages()])
