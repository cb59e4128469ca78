"""Recordings, `replay` and `stats`."""

import json

import pytest

from memory_engine import InputError, Policy
from memory_engine.evaluation.replay import Recording, Replay
from tests.support.embedders import fake_embedder
from tests.support.messages import make_assistant_message, make_small_talk, make_user_message
from tests.support.stores import NO_EMBEDDER_ENV

SESSION_OPTIONS = ("--user", "alice", "--session", "chat")


def run_conversation(memory, messages, **options):
    chat = memory.user("alice").session("chat")
    for question, answer in zip(messages[::2], messages[1::2], strict=True):
        chat.context(question["content"], **options)
        chat.add([question, answer])
        memory.flush()
    return chat


def test_replay_excludes_later_data(memory, chat):
    alice = memory.user("alice")
    question = "Where is the spare key?"
    chat.add(
        [make_user_message(question, at=f"2025-0{month}-01") for month in (2, 4)]
        + [make_assistant_message("Later.", at="2025-04-02")]
    )
    alice.session("other").add([make_user_message("The spare key is in the shed.", at="2025-03-01")])
    alice.facts.add("Has a dog.", at="2025-03-01")
    alice.knowledge.add("A spare key costs little.", id="keys", at="2025-03-01")
    replay = Replay(memory, "alice", "chat", embedder=fake_embedder)
    first, second = replay.between(Policy(threshold=0), Policy(mode="stateless"))
    assert (first.turn, first.before, first.differs) == (1, f"User: {question}", False)
    assert all(substring in second.before for substring in ("shed", "dog", "costs little", "31 days ago"))
    assert "Later" not in second.before and "-- Has a dog. (2025-03-01)" in second.diff()


def test_replay_uses_stored_prefixes(open_memory):
    prefix = "Dogs, puppies, canine pets, barking and walks on a leash. " * 5
    writer = open_memory("store", real=True, debug=True, background=False, query_prefix=prefix)
    for name, text in [("pet", "The greyhound sleeps all day."), ("car", "The sedan needs new tyres.")]:
        writer.user("alice").session(name).add(make_user_message(text))
    writer.flush()
    messages = [make_user_message("Which vehicle?"), make_assistant_message("One moment.")]
    run_conversation(writer, messages, max_hits=1, threshold=0, profile=False)
    reader = open_memory("store", real=True)
    assert reader.embedder_spec.query_prefix == prefix
    (comparison,) = Replay(reader, "alice", "chat").against()
    assert "greyhound" in comparison.after and not comparison.differs


def test_replay_reproduces_recorded_prompts(open_memory):
    memory = open_memory("store", debug=True, background=False, llm=lambda prompt: "Goal:\n- an LLM's words")
    alice = memory.user("alice")
    alice.configure(timezone="Asia/Shanghai")
    alice.session("before").add(make_user_message("The kkkp weather was wild."))
    alice.knowledge.add("# Weather\nThe weather is mild.", id="guide")
    memory.flush()
    chat = run_conversation(
        memory, make_small_talk(12), budget=600, system="Be kind.", live="Rain is due.", since="2001-01-01"
    )
    chat.context(window_rounds=1)
    chat.add(make_user_message("The end."))
    alice.session("after").add(make_user_message("The weather was imported later.", at="2001-06-01"))
    comparisons = list(Replay(memory, "alice", "chat", embedder=fake_embedder).against())
    assert len(comparisons) == 13 and "an LLM's words" in comparisons[-1].after
    assert [comparison.diff() for comparison in comparisons if comparison.differs] == []
    alice.forget()
    assert chat.recordings() == []


def test_replay_command_reports_diff_with_exit_status_1(open_memory, run_cli, tmp_path):
    memory = open_memory("memory", embedder=None, debug=True)
    chat = run_conversation(memory, make_small_talk(3))
    assert "0 of 3 prompts differ" in run_cli("replay", *SESSION_OPTIONS, env=NO_EMBEDDER_ENV).stdout
    policies = ("--policy", "full", "--policy", '{"mode": "window", "window_rounds": 1}')
    output = run_cli("replay", *SESSION_OPTIONS, *policies, status=1, env=NO_EMBEDDER_ENV).stdout
    assert "Turn 5" in output and "-Assistant: It is mild over kkkk." in output and "1 of 3" in output
    # `edit` deletes the store's recordings, so the test replays copies.
    files = sorted((tmp_path / "memory" / "debug").copy(tmp_path / "saved").rglob("*.json"))
    chat.edit(chat.messages()[3].id, "It is [bold]stormy.")
    comparisons = json.loads(run_cli("replay", *files[1:], "--json", status=1, env=NO_EMBEDDER_ENV).stdout)
    assert [
        comparison["turn"]
        for comparison in comparisons
        if "+Assistant: It is [bold]stormy." in comparison["diff"]
    ] == [5]


def test_replay_without_input_raises_error(memory, chat, tmp_path):
    with pytest.raises(InputError, match="no messages"):
        list(Replay(memory, "alice", "chat").between(Policy(), Policy()))
    with pytest.raises(InputError, match="no recordings"):
        list(Replay(memory, "alice", "chat").against())
    (tmp_path / "notes.json").write_text("{}")
    with pytest.raises(InputError, match=r"notes\.json is not a recording"):
        Recording.from_file(tmp_path / "notes.json")


def test_stats_command_suggests_window_size(open_memory, run_cli):
    memory = open_memory("memory", embedder=None)
    chat = memory.user("alice").session("chat")
    chat.configure(window_rounds=2)
    for n in range(30):
        chat.add(
            [make_user_message(f"PX-{7000 + n - 4}"), make_assistant_message(f"Done. Next is PX-{7000 + n}.")]
        )
    memory.user("bob").session("chat").add(make_user_message("Hello."))
    stats = json.loads(run_cli("stats", "--user", "alice", "--json", env=NO_EMBEDDER_ENV).stdout)
    assert (stats["messages"], stats["sample"]["trimmed_messages"]) == (60, 56)
    assert stats["suggested_window"]["rounds"] == 4
    output = run_cli("stats", env=NO_EMBEDDER_ENV).stdout
    assert "1 of 2 sampled sessions" in output and "window_rounds = 4" in output and "lag seconds" in output
