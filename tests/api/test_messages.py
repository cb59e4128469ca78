"""Message storage and input validation."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from anthropic.types import Message as AnthropicReply
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

from memory_engine import InputError, Memory, Message, Settings, StoreError
from tests.support.messages import make_user_message

TOOL_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "track", "arguments": '{"order": "A8812-X"}'},
}
TOOL_USE = {"type": "tool_use", "id": "t1", "name": "track", "input": {"order": "A8812-X"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 250_000}}


def test_add_assigns_id_sequence_utc_time_and_token_count(memory, chat):
    before = datetime.now(UTC)
    first, second = chat.add(
        [make_user_message("Where is my refund?"), {"role": "assistant", "content": "On its way."}]
    )
    (other,) = memory.user("alice").session("other").add(make_user_message("Hello"))
    assert len({first.id, second.id, other.id}) == 3
    assert (first.turn, second.turn, other.turn) == (1, 2, 1)
    assert first.seq < second.seq < other.seq
    assert first.at.tzinfo is UTC and before <= first.at <= datetime.now(UTC)
    assert 3 <= first.tokens <= 10
    assert chat.messages() == [first, second]


@pytest.mark.parametrize(
    ("message", "text", "voice"),
    [
        ({"role": "developer", "content": "Be brief."}, "Be brief.", "system"),
        (
            make_user_message([{"type": "text", "text": "Look"}, IMAGE], name="Ann", future_field=[1]),
            "Look",
            "user",
        ),
        (
            {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
            'track {"order": "A8812-X"}',
            "assistant",
        ),
        ({"role": "tool", "tool_call_id": "c1", "content": "Shipped"}, "Shipped", "tool"),
        ({"role": "assistant", "content": None, "refusal": "No."}, "No.", "assistant"),
        (
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"}, TOOL_USE],
            },
            'track {"order": "A8812-X"}',
            "assistant",
        ),
        (
            make_user_message([{"type": "tool_result", "tool_use_id": "t1", "content": "Shipped"}]),
            "Shipped",
            "tool",
        ),
        (make_user_message(""), "", "user"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_provider_message_formats_round_trip(chat, message, text, voice):
    chat.add(message)
    (stored,) = chat.messages()
    assert (stored.to_payload(), stored.text, stored.effective_role) == (message, text, voice)
    assert stored.tokens < 30


def test_add_accepts_sdk_objects_and_stored_messages(memory, chat):
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = AnthropicReply(
        id="msg_1", role="assistant", type="message", model="m", content=[TOOL_USE], usage=usage
    )
    chat.add(
        [
            ChatCompletionMessage(role="assistant", tool_calls=[TOOL_CALL]),
            reply,
            Message(role="user", content="Hi"),
        ]
    )
    first, second, _ = stored = chat.messages()
    assert (first.tool_calls, second.content, second.id) == ([TOOL_CALL], [TOOL_USE], "msg_1")
    for name, copies in {"objects": stored, "dicts": [message.to_dict() for message in stored]}.items():
        added = memory.user("bob").session(name).add(copies)
        assert [(m.id, m.at, m.to_payload()) for m in added] == [(m.id, m.at, m.to_payload()) for m in stored]


def test_add_copies_input_dict(chat):
    message = make_user_message([{"type": "text", "text": "before"}], metadata={"tags": ["a"]})
    (added,) = chat.add(message)
    message["content"][0]["text"] = "after"
    message["metadata"]["tags"].append("b")
    assert (added.content[0]["text"], added.metadata) == ("before", {"tags": ["a"]})


@pytest.mark.parametrize(
    "at",
    [
        "2026-03-02T06:00:00Z",
        "2026-03-02 14:00",
        1772431200,
        datetime(2026, 3, 2, 1, tzinfo=timezone(timedelta(hours=-5))),
    ],
)
def test_timestamps_are_stored_in_utc(chat, at):
    chat.add(make_user_message("hello", at=at), timezone="Asia/Shanghai")
    assert chat.messages()[0].at == datetime(2026, 3, 2, 6, tzinfo=UTC)


def test_message_is_searchable_immediately_after_add(open_memory):
    chat = open_memory(background=False).user("alice").session("chat")
    chat.add(
        [
            *(make_user_message(f"small talk {number}") for number in range(50)),
            make_user_message("my order is a8812-x"),
        ]
    )
    assert "a8812-x" in chat.search("A8812-X")[0].text


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("hello", r"\[1\]: expected a message such as"),
        ({"role": "human", "content": "x"}, r"\[1\]\.role: .*'user'"),
        ({"content": "x"}, r"\[1\]\.role: Field required"),
        ({"role": "user"}, r"\[1\]\.content: missing\. Pass text"),
        (make_user_message(42), r"\[1\]\.content: expected text or a list of parts"),
        (make_user_message(b"x"), r"\[1\]\.content: b'x' is not a JSON value"),
        (make_user_message([{"type": "text"}]), r"content\[0\]: a text part needs 'text'"),
        (make_user_message([{"url": "x"}]), r"content\[0\]: a part needs a 'type'"),
        ({"role": "assistant", "tool_calls": [{"id": "c"}]}, r"tool_calls\[0\]: a tool call needs"),
        (make_user_message("x", at="yesterday"), r"\[1\]\.at: cannot read 'yesterday'.*ISO text"),
        (make_user_message("x", at=1772431200000), r"\[1\]\.at: .*not milliseconds"),
        (make_user_message("x", id=" "), r"\[1\]\.id: the id is empty"),
        (make_user_message("x", id="a\0"), r"\[1\]\.id: the id contains a NUL"),
        (make_user_message("x", anchor="maybe"), r"\[1\]\.anchor: .*boolean"),
        (make_user_message("x", metadata=[1]), r"\[1\]\.metadata: expected a dict"),
        (make_user_message("x", metadata={1: 2}), r"a key of messages\[1\]\.metadata: expected text"),
        (make_user_message("x", metadata={"n": float("nan")}), r"metadata\.n: nan is not a JSON value"),
        (make_user_message("x", metadata={"n": 10**5000}), r"metadata\.n: the number is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_message_is_rejected_with_field_name(memory, chat, message, error):
    with pytest.raises(InputError, match=error):
        chat.add([make_user_message("fine"), message])
    assert memory.tenants() == []


@pytest.mark.parametrize("invalid_id", ["", " \n", None, 7, "a\0", "\ud800"])
def test_invalid_id_is_rejected(memory, invalid_id):
    factories = {"tenant": memory.tenant, "user": memory.user, "session": memory.user("alice").session}
    for field, create_handle in factories.items():
        with pytest.raises(InputError, match=f"^{field}: "):
            create_handle(invalid_id)


WORDS = "type text role user tool function name id arguments input content tool_use tool_result tool_use_id".split()
FIELDS = "content name tool_calls tool_call_id function_call refusal audio id at anchor metadata text parts".split()
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)


def test_arbitrary_json_round_trips_or_is_rejected(memory, chat):
    @settings(max_examples=300)
    @given(
        st.sampled_from(["user", "assistant", "tool"]),
        st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2),
    )
    def add_message(role, fields):
        message = {"role": role, "content": "x"} | fields
        try:
            (added,) = chat.add(message)
        except InputError:
            return
        if added.turn == len(turns) + 1:
            turns.append(added.turn)
            expected_payload = {
                key: message[key] for key in message.keys() - {"id", "at", "anchor", "metadata"}
            }
            assert json.dumps(chat.messages(last=1)[0].to_payload(), sort_keys=True) == json.dumps(
                expected_payload, sort_keys=True
            )

    turns = []
    add_message()
    assert (memory.flush(), len(turns) > 50) == ((), True)


def test_invalid_store_path_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "theirs" / "chroma").mkdir(parents=True)
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk" / "record.sqlite3").write_text("no database" * 99)
    for name, error in {
        "file": "cannot be used as",
        "theirs": "would be overwritten",
        "junk": "not a database",
    }.items():
        with pytest.raises(StoreError, match=error):
            Memory(tmp_path / name)


def test_closed_memory_raises_store_error(memory, chat):
    memory.close()
    with pytest.raises(StoreError, match="closed"):
        chat.add(make_user_message("hello"))


def test_settings_precedence_is_arguments_environment_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    file.write_text('timezone = "Asia/Tokyo"\nthreads = 1\nchunk_bytes = 100\n', "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("MEMORY_ENGINE_THREADS", "2")
    monkeypatch.setenv("MEMORY_ENGINE_CHUNK_BYTES", "200")
    loaded = Settings.from_file(file, chunk_bytes=300)
    assert (loaded.timezone, loaded.threads, loaded.chunk_bytes) == ("Asia/Tokyo", 2, 300)
    file.write_text("thread = 1")
    with pytest.raises(InputError, match=r"settings\.toml: thread: Extra inputs"):
        Settings.from_file(file)


def test_user_tags_are_the_union_of_session_tags(memory):
    user = memory.user("alice")
    assert user.tags() == frozenset()
    user.session("a").tag("work", "urgent")
    user.session("b").tag("work", "travel")
    user.session("a").untag("urgent")
    memory.user("bob").session("a").tag("private")
    assert user.tags() == {"work", "travel"}
