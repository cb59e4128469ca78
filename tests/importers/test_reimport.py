"""An import deletes nothing: gaps are reported, and abandoned branches move to the session's archive."""

import json

import pytest

from memory_engine.importers import export_records, import_files, write_export
from tests.importers.test_chat_exports import (
    make_chatgpt_conversation,
    make_chatgpt_node,
    make_claude_message,
)

ROLES = ("user", "assistant")


def make_branch(prefix, count, parent="root", start=1):
    """Return `(id, parent, role, text, second)` for `count` consecutive messages."""
    ids = [f"{prefix}{number}" for number in range(count)]
    return [
        (node_id, parent_id, ROLES[number % 2], f"{node_id} parcel 包裹", start + number)
        for number, (node_id, parent_id) in enumerate(zip(ids, [parent, *ids], strict=False))
    ]


def format_chatgpt(nodes, current, *, with_children=False):
    mapping = {"root": {"parent": None}} | {node[0]: make_chatgpt_node(*node[1:]) for node in nodes}
    for node_id, parent_id, *_ in nodes if with_children else ():
        mapping[parent_id].setdefault("children", []).append(node_id)
    return make_chatgpt_conversation(mapping, current)


def format_claude(nodes, _current):
    messages = [
        make_claude_message(uuid, role, text, second, parent) for uuid, parent, role, text, second in nodes
    ]
    return {"uuid": "trip", "chat_messages": messages}


def list_ids(session):
    return [message.id for message in session.messages()]


def get_ids(nodes):
    return [node[0] for node in nodes]


@pytest.fixture
def trip(memory):
    return memory.user("alice").session("trip")


@pytest.fixture
def import_conversation(memory, tmp_path):
    def write_and_import(conversation):
        (path := tmp_path / "conversations.json").write_text(json.dumps([conversation]))
        return import_files(memory, path, user="alice")

    return write_and_import


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("with_children", [False, True])
@pytest.mark.parametrize("missing_indices", [[0], [1], [16], [19], [4, 5], [3, 12]])
def test_missing_chatgpt_node_is_reported_without_loss(
    trip, import_conversation, missing_indices, with_children, is_stored
):
    nodes = make_branch("m", 20)
    conversation = format_chatgpt(nodes, "m19", with_children=with_children)
    if is_stored:
        assert import_conversation(conversation).problems == []
    for index in missing_indices:
        del conversation["mapping"][f"m{index}"]
    report = import_conversation(conversation)
    assert (
        f"'m{missing_indices[-1]}'" in report.problems[-1] and "missing from the file" in report.problems[-1]
    )
    assert list_ids(trip) == [f"m{index}" for index in range(20) if is_stored or index not in missing_indices]
    assert (report.replaced, trip.archive.info()) == (0, None)


@pytest.mark.parametrize("format_export", [format_chatgpt, format_claude])
def test_export_with_gap_appends_new_messages(trip, import_conversation, format_export):
    nodes = make_branch("m", 10)
    import_conversation(format_export(nodes[:6], "m5"))
    report = import_conversation(format_export(nodes[:3] + nodes[4:], "m9"))
    assert (len(report.problems), report.messages, list_ids(trip)) == (1, 4, get_ids(nodes))


def test_wrongly_inferred_parent_changes_no_branch(trip, import_conversation):
    rejected = make_branch("rejected", 1, parent="m0", start=3)
    nodes = make_branch("m", 2) + make_branch("n", 3, parent="m1", start=4)
    import_conversation(format_chatgpt(nodes + rejected, "n2"))
    report = import_conversation(format_chatgpt(nodes[:2] + rejected + nodes[3:], "n2"))
    assert (len(report.problems), list_ids(trip)) == (1, get_ids(nodes))


@pytest.mark.parametrize("format_export", [format_chatgpt, format_claude])
def test_abandoned_branch_is_archived_with_edits_and_anchors(
    memory, trip, import_conversation, format_export
):
    old, new = make_branch("old", 40), make_branch("new", 2, start=50)
    import_conversation(format_export(old, "old39"))
    trip.anchor("old2", True)
    trip.edit("old4", "Corrected by hand.")
    assert import_conversation(format_export(old + new, "new1")).replaced == 40
    assert (list_ids(trip), list_ids(trip.archive)) == (get_ids(new), get_ids(old))
    assert "old" not in repr([hit.text for hit in memory.user("alice").search("old7 parcel", threshold=0)])
    continued = make_branch("later", 2, parent="old39", start=55)
    assert import_conversation(format_export(old + new + continued, "later1")).replaced == 2
    messages = trip.messages()
    assert [message.id for message in messages] == get_ids(old + continued)
    assert (messages[2].anchor, messages[4].text) == (True, "Corrected by hand.")
    assert list_ids(trip.archive)[-2:] == get_ids(new)


def test_branch_absent_from_newer_export_is_archived(trip, import_conversation):
    old, new = make_branch("old", 6), make_branch("new", 2, parent="old1", start=20)
    import_conversation(format_chatgpt(old, "old5"))
    import_conversation(format_chatgpt(old[:2] + new, "new1"))
    assert (list_ids(trip), list_ids(trip.archive)) == (get_ids(old[:2] + new), get_ids(old[2:]))


@pytest.mark.parametrize("scope", [{}, {"user": "alice", "session": "trip"}])
@pytest.mark.parametrize("order", [["after"], ["before", "after"], ["after", "before"], ["after", "after"]])
def test_archive_survives_export_and_import(memory, open_memory, import_conversation, tmp_path, scope, order):
    old, new = make_branch("old", 4), make_branch("new", 2, parent="old1", start=20)
    for name, nodes in {"before": old, "after": old + new}.items():
        import_conversation(format_chatgpt(nodes, nodes[-1][0]))
        write_export(export_records(memory, tenant="default", **scope), tmp_path / name)
    copy = open_memory()
    assert import_files(copy, [tmp_path / name for name in order]).problems == []
    trip = copy.user("alice").session("trip")
    assert (list_ids(trip), list_ids(trip.archive)) == (get_ids(old[:2] + new), get_ids(old[2:]))
    assert {hit.session for hit in copy.user("alice").search("old3 parcel", threshold=0)} == {"trip"}


@pytest.mark.parametrize("turn", [10**9, 2**31, 10**30, -1])
def test_excessive_turn_is_refused(memory, trip, open_memory, tmp_path, turn):
    trip.add([{"role": "user", "content": text} for text in ("First", "第二")])
    records = list(export_records(memory, tenant="default"))
    [record for record in records if record["type"] == "message"][-1]["message"]["turn"] = turn
    write_export(records, tmp_path / "export.jsonl")
    copy = open_memory()
    (problem,) = import_files(copy, tmp_path / "export.jsonl").problems
    restored = copy.user("alice").session("trip")
    restored.add({"role": "user", "content": "Next"})
    assert "turn" in problem and [message.text for message in restored.messages()] == ["First", "Next"]
