"""Import of ChatGPT and Claude exports, including zip and gzip archives."""

import gzip
import json
import zipfile
from datetime import UTC, datetime

import pytest

from memory_engine import InputError
from memory_engine.importers import import_files

START = 1_740_000_000


def make_chatgpt_node(parent, role, text, second, kind="text", **fields):
    content = {"content_type": kind, "parts": text if isinstance(text, list) else [text]}
    message = {"author": {"role": role}, "content": content, "create_time": START + second}
    return {"parent": parent, "message": message | fields}


TRIP_MAPPING = {
    "root": {"parent": None, "message": None},
    "q": make_chatgpt_node("root", "user", "Where should I go?", 1),
    "a1": make_chatgpt_node("q", "assistant", "Go to Lisbon.", 2),
}
REGENERATED_MAPPING = TRIP_MAPPING | {
    "a2": make_chatgpt_node("q", "assistant", "Go to Porto.", 3),
    "t": make_chatgpt_node("a2", "user", "Thanks", 4),
}


def make_chatgpt_conversation(mapping, current=None, id="trip"):
    return {"id": id, "title": "Trip", "mapping": mapping, "current_node": current}


def make_claude_message(uuid, sender, content, second, parent=None, **fields):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    at = f"2025-03-04T10:00:{second:02}Z"
    links = {"uuid": uuid, "parent_message_uuid": parent, "created_at": at}
    return links | {"sender": sender, "text": "stale", "content": blocks} | fields


@pytest.fixture
def import_export(memory, tmp_path):
    def write_and_import(value):
        file = tmp_path / "conversations.json"
        file.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return import_files(memory, [file], user="alice")

    return write_and_import


def get_stored_texts(memory, session="trip"):
    return [message.text for message in memory.user("alice").session(session).messages()]


@pytest.mark.parametrize(
    ("current", "answers"),
    [("a1", ["Go to Lisbon."]), ("t", ["Go to Porto.", "Thanks"]), (None, ["Go to Porto.", "Thanks"])],
)
def test_active_branch_is_imported_with_timestamps(memory, import_export, current, answers):
    report = import_export(
        {"conversations": [make_chatgpt_conversation(dict(reversed(REGENERATED_MAPPING.items())), current)]}
    )
    assert get_stored_texts(memory) == ["Where should I go?", *answers]
    assert memory.user("alice").session("trip").info().start == datetime.fromtimestamp(START + 1, UTC)
    assert report.skipped == {"on a branch that the user left": 3 - len(answers)}


def test_only_newer_export_switches_branch(memory, import_export):
    import_export([make_chatgpt_conversation(TRIP_MAPPING, "a1")])
    memory.user("alice").session("trip").add({"role": "user", "content": "Said here"})
    report = import_export([make_chatgpt_conversation(REGENERATED_MAPPING, "t")])
    assert (report.messages, report.already_stored, report.replaced) == (2, 1, 1)
    assert import_export([make_chatgpt_conversation(REGENERATED_MAPPING, "t")]).messages == 0
    assert import_export([make_chatgpt_conversation(TRIP_MAPPING, "a1")]).skipped == {
        "older than the export that is stored": 1
    }
    assert get_stored_texts(memory) == ["Where should I go?", "Said here", "Go to Porto.", "Thanks"]


def test_conversation_id_collision_creates_new_session(memory, import_export):
    for _ in range(2):
        import_export([make_chatgpt_conversation(TRIP_MAPPING)])
        import_export(
            [make_chatgpt_conversation({"x": make_chatgpt_node(None, "user", "Something else", 9)})]
        )
    assert [(s.id, s.messages) for s in memory.user("alice").sessions()] == [("trip", 2), ("trip~2", 1)]


def test_chatgpt_keeps_tools_but_drops_reasoning_hidden_messages_and_citations(memory, import_export):
    cited = 'Sunny in \ue200entity\ue202["city","Porto","Portugal"]\ue201. \ue200cite\ue202turn0search1\ue201'
    mapping = {
        "s": make_chatgpt_node(
            None, "system", "Rules", 0, metadata={"is_visually_hidden_from_conversation": True}
        ),
        "q": make_chatgpt_node(
            "s", "user", [{"content_type": "image_asset_pointer"}, "Weather?"], 1, metadata=None
        ),
        "r": make_chatgpt_node("q", "assistant", "Hmm", 2, "thoughts"),
        "c": make_chatgpt_node("r", "assistant", "porto", 3, "code", recipient="web.run"),
        "o": make_chatgpt_node("c", "tool", "21 degrees", 4),
        "a": make_chatgpt_node("o", "assistant", cited, 5),
    }
    assert import_export([make_chatgpt_conversation(mapping)]).skipped == {
        "hidden from the user": 1,
        "the model's reasoning": 1,
    }
    assert get_stored_texts(memory) == [
        "[image]\nWeather?",
        'web_run {"input": "porto"}',
        "21 degrees",
        "Sunny in Porto.",
    ]
    _, call, result, _ = memory.user("alice").session("trip").messages()
    assert result.tool_call_id == call.tool_calls[0]["id"]


def test_claude_imports_latest_edit_with_attachments_and_tools(memory, import_export):
    loop = [
        {"type": "thinking", "thinking": "Hmm"},
        {"type": "tool_use", "id": None, "name": "add", "input": {"a": 1}},
        {"type": "tool_result", "content": [{"type": "text", "text": "2"}]},
        {"type": "text", "text": "It is 2."},
    ]
    files = {"attachments": [{"file_name": "a.txt", "extracted_content": "1+1"}], "files": ["a.txt"]}
    first = [
        make_claude_message("q1", "human", "Old", 1, "0000"),
        make_claude_message("a1", "assistant", loop, 2, "q1"),
    ]
    edit = [
        make_claude_message("q2", "human", "Sum", 3, "0000", **files),
        make_claude_message("a2", "assistant", loop, 4, "q2"),
    ]
    import_export([{"uuid": "trip", "chat_messages": first}])
    assert import_export([{"uuid": "trip", "chat_messages": first + edit}]).replaced == 4
    assert get_stored_texts(memory) == ["Sum\n\n[file: a.txt]\n1+1", 'add {"a": 1}', "2", "It is 2."]
    _, call, result, _ = memory.user("alice").session("trip").messages()
    assert (result.effective_role, result.parts[0].call_id) == ("tool", call.parts[0].id)


def test_claude_export_without_parents_preserves_order(memory, import_export):
    import_export([{"uuid": "trip", "chat_messages": [make_claude_message(n, "human", n, 1) for n in "cab"]}])
    assert get_stored_texts(memory) == ["c", "a", "b"]


def test_malformed_record_is_reported_and_skipped(memory, import_export):
    cycle = {"a": make_chatgpt_node("b", "user", "x", 1), "b": make_chatgpt_node("a", "user", "y", 2)}
    malformed = TRIP_MAPPING | {"z": {"parent": "a1", "message": {"content": None}}}
    report = import_export(
        [
            make_chatgpt_conversation(cycle, "a", "cycle"),
            {"mapping": 5},
            make_chatgpt_conversation(malformed, "z"),
        ]
    )
    assert len(get_stored_texts(memory)) == 2
    expected = ["record 1: the message 'a' is its own", "record 2: mapping", "record 3, message z: author"]
    assert all(f"conversations.json, {e}" in p for e, p in zip(expected, report.problems, strict=True))


def test_truncated_export_imports_complete_conversations(memory, import_export):
    with pytest.raises(InputError, match="record 2: the JSON is truncated"):
        import_export(
            json.dumps(
                [make_chatgpt_conversation(TRIP_MAPPING), make_chatgpt_conversation(TRIP_MAPPING, id="b")]
            ).encode()[:-40]
        )
    assert len(get_stored_texts(memory)) == 2


def test_lone_surrogates_are_replaced(memory, import_export):
    import_export(
        [
            make_chatgpt_conversation(
                {"q": make_chatgpt_node(None, "user", "\udc00 \ud83d中 \\ud83d" + "😀" * 20_000, 1)}
            )
        ]
    )
    assert get_stored_texts(memory) == ["\ufffd \ufffd中 \\ud83d" + "😀" * 20_000]


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_zip_imports_only_conversation_files(memory, tmp_path):
    files = {
        f"export/conversations-00{n}.json": json.dumps([make_chatgpt_conversation(TRIP_MAPPING, id=f"c{n}")])
        for n in (0, 1)
    }
    files |= {"export/user.json": '{"email": "a@example.com"}', "__MACOSX/._conversations.json": "\0"}
    report = import_files(memory, write_zip(tmp_path / "export.bin", files))
    assert (report.sessions, report.messages, report.problems) == (2, 4, [])
    assert report.bytes_read == report.bytes_total > 0


def test_archive_and_nesting_limits_are_enforced(memory, import_export, tmp_path):
    padding = b"[" + b" " * 70_000_000
    valid_archive = write_zip(
        tmp_path / "a.zip", {"conversations.json": json.dumps([make_chatgpt_conversation(TRIP_MAPPING)])}
    ).read_bytes()
    nested_archive = write_zip(tmp_path / "c.zip", {"inner.zip": valid_archive}).read_bytes()
    for content, error_pattern in [
        (write_zip(tmp_path / "b.zip", {"conversations.json": padding}).read_bytes(), "over 200 times"),
        (gzip.compress(padding, 6), "over 200 times"),
        (
            write_zip(tmp_path / "d.zip", {"middle.zip": nested_archive}).read_bytes(),
            "no zip with a conversations.json",
        ),
        (valid_archive[:-30], "truncated"),
        (gzip.compress(json.dumps([make_chatgpt_conversation(TRIP_MAPPING)]).encode())[:-30], "truncated"),
        (b"[" * 1_000_000, "limit of 64 levels"),
        (b"\xd0\xcf\x11\xe0 old", r"\.xlsx"),
        (b"", "empty"),
    ]:
        with pytest.raises(InputError, match=error_pattern):
            import_export(content)
    assert memory.stats().messages == 0
