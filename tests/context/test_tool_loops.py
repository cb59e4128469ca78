"""Chat loops and tool loops through the official clients, against servers that enforce the providers' rules."""

import json
from datetime import UTC, datetime, timedelta

import anthropic
import openai
import pytest

from tests.support.messages import (
    make_assistant_message,
    make_dialogue,
    make_small_talk,
    make_tool_calls,
    make_tool_result,
    make_user_message,
)
from tests.support.prompts import assert_valid_prompt
from tests.support.providers import StrictAnthropic, StrictOpenAI

SYSTEM = "You are a support agent."
QUESTIONS = ["Where did the courier leave parcel A{}-X?", "快递员把包裹 B{}-Y 放在哪里了？"]
THINKING = {"type": "thinking", "thinking": "The tracking tool knows."}
START = datetime(2030, 1, 1, 23, 50, tzinfo=UTC)


@pytest.fixture(scope="module")
def anthropic_server():
    with StrictAnthropic() as server:
        server.client = anthropic.Anthropic(base_url=server.url, api_key="test", max_retries=0)
        yield server


@pytest.fixture
def ask_anthropic(anthropic_server):
    def create_reply(context, *blocks):
        assert context.tokens <= context.budget
        anthropic_server.replies.clear()
        anthropic_server.replies.append([THINKING, *blocks])
        return anthropic_server.client.messages.create(model="test", max_tokens=99, **context.to_anthropic())

    return create_reply


def make_tool_use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "track", "input": {"parcel": call_id}}


def make_result_message(call_id, text="At the depot."):
    return make_user_message([{"type": "tool_result", "tool_use_id": call_id, "content": text}])


def count_thinking(context):
    return json.dumps(context.to_anthropic()).count('"type": "thinking"')


def store_history(memory):
    """Store a session that exceeds the budget, and another that the questions recall."""
    user = memory.user("alice")
    user.session("old").add(
        make_dialogue(
            "Where does the courier leave a parcel?", "The courier uses the greenhouse.", start=START
        )
    )
    user.session("chat").add([make_user_message("I want a refund of $240."), *make_small_talk(90)])
    memory.flush()
    return user.session("chat")


@pytest.mark.parametrize("layout", ["chronological", "cache"])
@pytest.mark.parametrize("step_count", [0, 2])
def test_anthropic_loop_runs_for_30_turns(chat, ask_anthropic, layout, step_count):
    options = {"system": SYSTEM, "budget": 1500, "layout": layout}
    loop_thinking_counts = []
    for turn in range(30):
        question = QUESTIONS[turn % 2].format(turn)
        context, unstored = chat.context(question, **options), [make_user_message(question)]
        assert count_thinking(context) == 0
        for step in range(step_count):
            call_id = f"toolu_{turn}_{step}"
            reply = ask_anthropic(context, make_tool_use(call_id))
            chat.add([*unstored, reply, make_result_message(call_id)])
            context, unstored = chat.context(**options), []
        loop_thinking_counts.append(count_thinking(context))
        reply = ask_anthropic(context, {"type": "text", "text": f"It is at gate {turn}. " * 8})
        chat.add([*unstored, reply])
    assert loop_thinking_counts == [step_count] * 30
    assert context.window_turns[0] > 1


@pytest.mark.parametrize("step_count", [0, 2])
def test_openai_loop_runs_for_30_turns(chat, step_count):
    with StrictOpenAI() as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="test", max_retries=0)
        for turn in range(30):
            question = QUESTIONS[turn % 2].format(turn)
            unstored, previous_messages = [make_user_message(question)], []
            for step in range(step_count + 1):
                messages = chat.context(question, system=SYSTEM, budget=1200).to_openai()
                assert messages[: len(previous_messages)] == previous_messages
                call = {
                    "id": f"call_{turn}_{step}",
                    "extra_content": {"google": {"thought_signature": "abc"}},
                }
                call |= (
                    {"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
                    if step
                    else {"type": "function", "function": {"name": "track", "arguments": "{}"}}
                )
                is_final = step == step_count
                server.replies.append(
                    f"It is at gate {turn}. " * 8
                    if is_final
                    else {"tool_calls": [call], "reasoning_content": "Look."}
                )
                reply = client.chat.completions.create(model="test", messages=messages).choices[0].message
                chat.add(
                    [*unstored, reply, *([] if is_final else [make_tool_result(call["id"], "At the depot.")])]
                )
                unstored, previous_messages = [], messages
    assert "<memory_" in messages[1]["content"]


@pytest.mark.parametrize("layout", ["chronological", "cache"])
def test_prefix_survives_changes_in_another_instance(open_memory, ask_anthropic, layout):
    instances = [open_memory("store", background=False) for _ in range(2)]
    store_history(instances[0])
    instances[0].user("alice").knowledge.add("The courier may leave a parcel with a neighbour.", id="rules")
    question = QUESTIONS[0].format(1)
    unstored, contexts = [make_user_message(question)], []
    for step in range(4):
        user = instances[step % 2].user("alice")
        now = START + timedelta(days=1 + 40 * step)
        contexts.append(
            user.session("chat").context(question, budget=2500, now=now, layout=layout, threshold=0)
        )
        reply = ask_anthropic(contexts[-1], make_tool_use(f"toolu_{step}"))
        user.facts.add(f"Has {step} parcels.")
        user.session("chat").add([*unstored, reply, make_result_message(f"toolu_{step}", "The fee is $9.")])
        user.session(f"other-{step}").add(
            make_user_message(f"I am vegan. The courier did leave parcel A1-X {step}.")
        )
        user.knowledge.add(f"Where the courier did leave parcel A1-X: shelf {step}.")
        instances[step % 2].flush()
        unstored = []
    first, last = contexts[0], contexts[-1]
    assert "greenhouse" in first.to_text() and first.sources
    assert last.to_text().startswith(first.to_text())
    assert (last.sources, last.hits, last.facts) == (first.sources, first.hits, first.facts)
    assert count_thinking(last) == 3
    assert sum(last.blocks.values()) == last.tokens


def test_prefix_is_kept_when_another_instance_stores_the_reply(open_memory, ask_anthropic):
    reader, writer = (open_memory("store", background=False) for _ in range(2))
    chat, question = store_history(writer), QUESTIONS[0].format(1)
    unstored = [make_user_message(question)]
    for step in range(3):
        context = reader.user("alice").session("chat").context(question, budget=2000)
        chat.add(
            [*unstored, ask_anthropic(context, make_tool_use(f"t{step}")), make_result_message(f"t{step}")]
        )
        writer.user("alice").session("other").add(
            make_user_message("The courier did leave parcel A1-X here.")
        )
        writer.flush()
        unstored = []
    assert count_thinking(context) == 2 and "greenhouse" in context.to_text()


def test_prefix_survives_the_first_embedding_batch(open_memory):
    memory = open_memory(background=False)
    chat, question = memory.user("alice").session("chat"), "Where is my parcel?"
    memory.user("alice").session("old").add(make_user_message("My parcel is in the greenhouse."))
    chat.add(make_dialogue("Hello.", "Hi."))
    prefix = chat.context(question).to_openai()
    chat.add([make_user_message(question), make_tool_calls("a"), make_tool_result("a", "In transit.")])
    memory.flush()
    assert chat.context(question, now=START).to_openai()[: len(prefix)] == prefix


def test_request_is_valid_when_every_call_uses_a_new_instance(open_memory, ask_anthropic):
    chat, question = store_history(open_memory("store", background=False)), QUESTIONS[0].format(1)
    unstored = [make_user_message(question)]
    for step in range(3):
        user = open_memory("store", background=False).user("alice")
        context = user.session("chat").context(question)
        chat.add(
            [*unstored, ask_anthropic(context, make_tool_use(f"t{step}")), make_result_message(f"t{step}")]
        )
        user.session("other").add(make_user_message("The courier did leave parcel A1-X in the shed."))
        unstored = []
    assert "shed" not in context.to_text()


@pytest.mark.parametrize("result_words", [30, 400, 20_000])
def test_request_stays_valid_when_loop_outgrows_budget(memory, ask_anthropic, result_words):
    chat, question = store_history(memory), QUESTIONS[1].format(1)
    unstored, thinking_counts = [make_user_message(question)], []
    for step in range(20 if result_words < 1000 else 3):
        context = chat.context(question, budget=1500)
        assert question in context.to_text()
        thinking_counts.append(count_thinking(context))
        result = make_result_message(f"t{step}", "row " * result_words)
        chat.add([*unstored, ask_anthropic(context, make_tool_use(f"t{step}")), result])
        unstored = []
    assert thinking_counts[-1] == 0
    if result_words == 30:  # thinking resumes after the prefix is shortened
        assert thinking_counts.count(1) > 1


@pytest.mark.parametrize("erase_before_add", [False, True])
@pytest.mark.parametrize("target", ["session", "fact", "document"])
def test_pinned_text_follows_erasure(open_memory, tmp_path, ask_anthropic, target, erase_before_add):
    memory, other = (open_memory("store", background=False) for _ in range(2))
    user, text = other.user("alice"), "The courier did leave the parcel at zanzibarquay."
    if target == "session":
        user.session("old").add(make_user_message(text))
    elif target == "fact":
        user.facts.add(text, key="depot")
    else:
        other.tenant("default").knowledge.add(text, id="depot")
    erase_text = {
        "session": user.session("old").forget,
        "fact": lambda: user.facts.delete("depot"),
        "document": lambda: other.tenant("default").knowledge.delete("depot"),
    }[target]
    chat, question = memory.user("alice").session("chat"), "Where did the courier leave the parcel?"
    context = chat.context(question)
    assert "zanzibarquay" in context.to_text()
    messages = [
        make_user_message(question),
        ask_anthropic(context, make_tool_use("t")),
        make_result_message("t"),
    ]
    operations = [lambda: chat.add(messages), erase_text]
    for run_operation in reversed(operations) if erase_before_add else operations:
        run_operation()
    context = chat.context()
    ask_anthropic(context, {"type": "text", "text": "Done."})
    assert "zanzibarquay" not in context.to_text()
    files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert not any(b"zanzibarquay" in path.read_bytes() for path in files)


def test_unredacted_live_text_is_not_pinned(open_memory, tmp_path):
    tenant = open_memory("store", background=False).tenant("acme")
    tenant.configure(redaction={"presets": ["email"]})
    chat, live = tenant.user("alice").session("chat"), "Write to depot@example.org."
    first = chat.context("Who has it?", live=live)
    chat.add([make_user_message("Who has it?"), make_tool_calls("a"), make_tool_result("a", "The depot.")])
    assert chat.context(live=live).to_text().startswith(first.to_text())
    assert not any(b"depot@example" in path.read_bytes() for path in (tmp_path / "store").glob("*.*"))


def test_changed_arguments_omit_thinking(memory, ask_anthropic):
    chat = store_history(memory)
    reply = ask_anthropic(chat.context("Any news?", system=SYSTEM), make_tool_use("t"))
    chat.add([make_user_message("Any news?"), reply, make_result_message("t")])
    context = chat.context(system="Be brief.")
    ask_anthropic(context, {"type": "text", "text": "No."})
    assert count_thinking(context) == 0 and count_thinking(chat.context(system=SYSTEM)) == 1


def test_tool_tokens_are_left_unused_until_loop_needs_them(memory):
    chat, options = store_history(memory), {"mode": "window", "budget": 1000, "tool_tokens": 450}
    first = chat.context("Any news?", **options)
    chat.add([make_user_message("Any news?"), make_tool_calls("a"), make_tool_result("a", "row " * 380)])
    assert 500 < first.tokens <= 550
    assert chat.context(**options).to_text().startswith(first.to_text())


def test_large_result_in_earlier_round_is_truncated(chat):
    rows = json.dumps([{"id": index, "state": "shipped"} for index in range(18_500)])
    assert len(rows) > 600_000
    chat.add([make_user_message("List the orders."), make_tool_calls("a"), make_tool_result("a", rows)])
    chat.add(make_assistant_message("All have shipped."))
    for question in ("Thanks.", "还有别的吗？", "And the first?"):
        context = chat.context(question, budget=2000, mode="window")
        assert_valid_prompt(context)
        assert context.tokens <= 2000 and len(json.dumps(context.to_openai())) < 10_000
        assert "List the orders." in context.to_text()
        chat.add(make_dialogue(question, "Yes."))
