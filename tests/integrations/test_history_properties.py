"""A stateful test of a client that appends, edits, regenerates, truncates, retries and switches chats."""

import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from memory_engine import Memory, Settings
from tests.support.messages import (
    make_assistant_message,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)
from tests.support.providers import check_openai_messages
from tests.support.proxy import call_model, list_contents

CHAT_INDEXES = st.integers(0, 2)
POSITIONS = st.integers(0, 30)


@dataclass
class Chat:
    name: str
    messages: list = field(default_factory=list)

    @property
    def question_indexes(self):
        return [index for index, message in enumerate(self.messages) if message["role"] == "user"]


class ResendingClient(RuleBasedStateMachine):
    """After each call, the model got what the client sent, and one session equals the client's conversation."""

    user_numbers = itertools.count()

    def __init__(self, memory, is_named):
        super().__init__()
        self.user, self.is_named = memory.user(f"user{next(self.user_numbers)}"), is_named
        self.chats = [Chat(f"chat{number}") for number in range(3)]
        self.numbers, self.sent_texts, self.replaced_texts = itertools.count(100), set(), set()

    def create_text(self, kind):
        number = next(self.numbers)
        return f"The {kind} about parcel K{number}." if number % 2 else f"关于包裹 K{number} 的{kind}。"

    def send(self, chat, start=0, *, reply=None, fails_first=False):
        """Send `chat.messages[start:]`, and append the reply."""
        owner, sent = self.user.session(chat.name) if self.is_named else self.user, chat.messages[start:]
        reply = reply or make_assistant_message(self.create_text("reply"))
        for attempt_reply in [None, reply] if fails_first else [reply]:
            prompt, session = call_model(owner, sent, attempt_reply, options={"threshold": 0})
            check_openai_messages(prompt)
            has_history = sum(message["role"] == "user" for message in sent) > 1
            assert list_contents(prompt) == list_contents(sent if has_history else chat.messages)
            assert [text for text in self.replaced_texts if text in str(prompt)] == []
        chat.messages.append(reply)
        assert [message.content for message in session.messages()] == list_contents(chat.messages)
        self.sent_texts.update(filter(None, list_contents(chat.messages)))

    def replace_from(self, chat, index):
        self.replaced_texts.update(
            text for text in list_contents(chat.messages[index:]) if text and "K1" in text
        )
        del chat.messages[index:]

    @initialize(has_same_greeting=st.booleans())
    def start_chats(self, has_same_greeting):
        for chat in self.chats:
            chat.messages.append(
                make_user_message("Hello" if has_same_greeting else self.create_text("start"))
            )
            self.send(chat)
            self.append(self.chats.index(chat), None, False)

    @rule(index=CHAT_INDEXES, phrase=st.sampled_from([None, "yes", "继续"]), fails_first=st.booleans())
    def append(self, index, phrase, fails_first):
        self.chats[index].messages.append(make_user_message(phrase or self.create_text("question")))
        self.send(self.chats[index], fails_first=fails_first)

    @rule(index=CHAT_INDEXES, position=POSITIONS)
    def append_with_truncated_history(self, index, position):
        chat = self.chats[index]
        chat.messages.append(make_user_message(self.create_text("question")))
        starts = chat.question_indexes if self.is_named else chat.question_indexes[:-1]
        self.send(chat, starts[position % len(starts)])

    @rule(index=CHAT_INDEXES)
    def run_tool_loop(self, index):
        chat, call_id = self.chats[index], f"call_{next(self.numbers)}"
        chat.messages.append(make_user_message(self.create_text("task")))
        self.send(chat, reply=make_tool_calls(call_id))
        chat.messages.append(make_tool_result(call_id, self.create_text("result")))
        self.send(chat, fails_first=True)

    @rule(index=CHAT_INDEXES, position=POSITIONS, is_edited=st.booleans())
    def regenerate_or_edit(self, index, position, is_edited):
        chat = self.chats[index]
        starts = chat.question_indexes[1:]
        self.replace_from(chat, starts[position % len(starts)] + (not is_edited))
        if is_edited:
            chat.messages.append(make_user_message(self.create_text("edit")))
        self.send(chat)

    @rule(index=CHAT_INDEXES, position=POSITIONS)
    def edit_and_keep_later_messages(self, index, position):
        chat = self.chats[index]
        edited_index = chat.question_indexes[position % len(chat.question_indexes)]
        if "K1" in (text := chat.messages[edited_index]["content"]):
            self.replaced_texts.add(text)
        chat.messages[edited_index] = make_user_message(self.create_text("edit"))
        self.append(index, None, False)

    def teardown(self):
        sessions = [self.user.session(info.id) for info in self.user.sessions()]
        assert self.sent_texts <= {message.text for session in sessions for message in session.messages()}


@pytest.mark.parametrize("is_named", [True, False])
def test_sessions_follow_a_resending_client(is_named):
    with Memory(":memory:", Settings(embedder=None, background=False)) as memory:
        run_state_machine_as_test(
            lambda: ResendingClient(memory, is_named),
            settings=settings(max_examples=10, stateful_step_count=14),
        )
