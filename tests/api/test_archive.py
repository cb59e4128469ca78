import pytest

from memory_engine import NotFoundError
from memory_engine.importers import export_records, import_files, write_export
from tests.support.messages import make_dialogue, make_user_message


@pytest.fixture
def replaced(chat):
    messages = chat.add(make_dialogue("Hello", "Hi", "Send invoice INV-2041 to bob@example.org", "Sent"))
    chat.anchor(messages[2].id)
    chat.archive_messages(message.id for message in reversed(messages[2:]))
    return messages[2:]


def test_archived_messages_are_kept_but_not_recalled(memory, chat, replaced):
    memory.flush()
    archived = chat.archive.messages()
    assert [(m.id, m.text, m.at) for m in archived] == [(m.id, m.text, m.at) for m in replaced]
    assert archived[0].anchor
    assert chat.add(make_user_message("Next"))[0].turn == 3
    assert not any("INV-2041" in hit.text for hit in memory.user("alice").search("INV-2041", threshold=0))
    for session in (chat, memory.user("alice").session("other")):
        assert "bob@" not in session.context("Who gets invoice INV-2041?", threshold=0).to_text()


def test_archive_stays_unindexed_after_export_and_import(memory, open_memory, replaced, tmp_path):
    write_export(export_records(memory, tenant="default"), tmp_path / "export.jsonl")
    import_files(copy := open_memory(), [tmp_path / "export.jsonl"])
    assert len(copy.user("alice").session("chat").archive.messages()) == 2
    assert not any("INV-2041" in hit.text for hit in copy.user("alice").search("INV-2041", threshold=0))


def test_archiving_an_id_again_keeps_each_version_once(chat):
    for text in ("first", "first", "second"):
        chat.add(make_user_message(text, id="m1"))
        chat.archive_messages(["m1"])
    assert [message.text for message in chat.archive.messages()] == ["first", "second"]


def test_unknown_id_archives_nothing(chat, replaced):
    with pytest.raises(NotFoundError, match="missing"):
        chat.archive_messages([chat.messages()[0].id, "missing"])
    assert len(chat.messages()) == 2


@pytest.mark.parametrize("session_id", ["chat", "会" * 420])
def test_forgetting_a_session_deletes_its_archive(memory, session_id):
    session = memory.user("bob").session(session_id)
    session.archive_messages([session.add(make_user_message("Hello"))[0].id])
    session.forget()
    assert memory.user("bob").sessions() == []
