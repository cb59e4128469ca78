"""Context assembly: modes, window, anchors, token budget and `explain`."""

import logging

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from memory_engine import BudgetError, InputError, Live, ModelError, Shares
from tests.support.messages import make_assistant_message, make_small_talk, make_user_message

OPENING_MESSAGES = [
    make_user_message("I want to return a kettle."),
    make_assistant_message("The courier hides parcels behind the greenhouse."),
]
QUESTION = "Where does the courier hide parcels?"


@pytest.fixture
def long_chat(memory, chat):
    history = make_small_talk(80)
    history[41] = make_assistant_message("The fee is $240.")
    chat.add([*OPENING_MESSAGES, *history])
    memory.flush()
    return chat


@pytest.mark.parametrize(
    ("mode", "blocks"),
    [
        ("stateless", ""),
        ("full", "window"),
        ("window", "window"),
        ("summary", "summary window"),
        ("retrieval", "summary recall window"),
        (None, "summary recall window"),
    ],
)
def test_mode_determines_blocks(long_chat, mode, blocks):
    context = long_chat.context(QUESTION, system="Be kind.", mode=mode, budget=800)
    assert [name for name, tokens in context.blocks.items() if tokens] == [
        "system",
        *blocks.split(),
        "question",
    ]
    assert ("greenhouse" in context.to_text()) == ("recall" in blocks)
    assert context.mode == context.policy == (mode or "retrieval")


def test_block_order_with_single_system_message(long_chat):
    messages = long_chat.context(QUESTION, system="Be kind.", live="Open on Sundays.", budget=800).to_openai()
    text = "\n".join(message["content"] for message in messages)
    offsets = [
        text.index(substring) for substring in ("Be kind", "$240", "greenhouse", "kkrt", "Sundays", QUESTION)
    ]
    assert offsets == sorted(offsets)
    assert [message["role"] for message in messages].count("system") == 1


def test_system_argument_overrides_latest_stored_system_message(chat):
    chat.add(
        [{"role": "system", "content": "Old."}, *OPENING_MESSAGES, {"role": "developer", "content": "New."}]
    )
    assert chat.context("Hi").to_anthropic()["system"] == "New."
    assert chat.context("Hi", system="Mine.").to_anthropic()["system"] == "Mine."


def test_context_does_not_store_or_duplicate_query(memory, chat):
    assert chat.context(QUESTION).to_openai() == [make_user_message(QUESTION)]
    assert memory.tenants() == []
    chat.add([*OPENING_MESSAGES, make_user_message(QUESTION)])
    assert (
        chat.context(QUESTION).to_openai()
        == chat.context().to_openai()
        == [*OPENING_MESSAGES, make_user_message(QUESTION)]
    )


def test_full_mode_applies_max_messages_and_overflow_policy(chat):
    chat.add(make_small_talk(10))
    assert len(chat.context("Hi", mode="full", window_rounds=1).window_turns) == 20
    assert chat.context("Hi", mode="full", max_messages=5).window_turns == (17, 18, 19, 20)
    with pytest.raises(InputError, match="max_messages"):
        chat.context("Hi", mode="full", max_messages=5, overflow="error")
    with pytest.raises(BudgetError, match="full history") as raised:
        chat.context("Hi", mode="full", budget=300, overflow="error")
    exact_fit = chat.context(
        "Hi", mode="full", budget=raised.value.needed, overflow="error", live="Note. " * 99
    )
    assert len(exact_fit.window_turns) == 20


def test_auto_mode_selects_cheapest_lossless_mode(memory, chat):
    chat.add(OPENING_MESSAGES)
    assert chat.context(QUESTION, mode="auto", budget=600).mode == "full"
    memory.user("alice").facts.add("Lives in Porto.")
    context = chat.context(QUESTION, mode="auto", budget=600, window_rounds=None)
    assert (context.mode, context.window_turns) == ("summary", (1, 2)) and "Porto" in context.to_text()
    chat.add(make_small_talk(40))
    memory.flush()
    context = chat.context(QUESTION, mode="auto", budget=600)
    assert context.mode == "retrieval" and "greenhouse" in context.to_text()
    assert memory.user("alice").session("new").context(QUESTION, mode="auto").mode == "retrieval"


def test_window_respects_round_and_token_limits(long_chat):
    def get_window_turns(**limits):
        return long_chat.context("Hi", mode="window", **limits).window_turns

    assert (
        get_window_turns(window_rounds=2)
        == get_window_turns(window_rounds=2, window_tokens=900)
        == (159, 160, 161, 162)
    )
    assert long_chat.context("Hi", mode="window", window_tokens=100).blocks["window"] <= 100
    assert 2 < len(get_window_turns(window_rounds=50, window_tokens=100)) < 10
    assert all(get_window_turns(window_tokens=tokens)[0] % 2 == 1 for tokens in range(20, 200, 7))
    assert get_window_turns(window_tokens=1) == (161, 162)


def test_recall_excludes_window_messages(chat):
    chat.add([*make_small_talk(30), *OPENING_MESSAGES, *make_small_talk(12)])
    assert chat.context(QUESTION, budget=900).to_text().count("greenhouse") == 1


@pytest.mark.parametrize("mode", ["full", "window", "summary", "retrieval"])
def test_anchors_persist_in_order_up_to_limit(chat, mode):
    colors = ["red", "orange", "yellow", "green", "blue", "violet"]
    for color in colors:
        chat.add([make_assistant_message(f"Flag {color}.", anchor=True), *make_small_talk(12)])
    text = chat.context("Hi", mode=mode, budget=700).to_text()
    offsets = [text.find(f"Flag {color}.") for color in colors]
    assert offsets[0] == -1 and offsets[1] > 0 and offsets == sorted(offsets)


def test_anchor_can_be_set_and_cleared(long_chat):
    message = long_chat.messages()[1]
    for anchored in (True, False):
        long_chat.anchor(message.id, anchored)
        assert (message.id in long_chat.context("Hi", mode="window", budget=400).message_ids) == anchored


def test_unused_budget_share_is_redistributed(long_chat):
    assert long_chat.context("Hi", mode="window", budget=1000).blocks["window"] > 950
    assert long_chat.context("Hi", mode="stateless", budget=1000, live="A note. " * 900).blocks["live"] > 750


def test_irrelevant_document_does_not_displace_relevant_message(memory, chat):
    alice = memory.user("alice")
    alice.session("before").add(
        make_assistant_message(f"The courier hides parcels {'well ' * 40}behind the greenhouse.")
    )
    alice.knowledge.add("Bread is baked daily. " * 200, id="bakery")
    chat.add(make_small_talk(20))
    memory.flush()
    assert "greenhouse" in chat.context(QUESTION, budget=320, threshold=0).to_text()


def test_shares_allocate_oversubscribed_budget(long_chat):
    options = {"mode": "window", "budget": 1000, "live": [f"Note {n} of many." for n in range(200)]}
    assert 150 < long_chat.context("Hi", **options).blocks["live"] < 250
    live_heavy_shares = Shares(system=0, summary=0, recall=0, window=0.3, live=0.7)
    assert long_chat.context("Hi", shares=live_heavy_shares, **options).blocks["live"] > 650


def test_least_relevant_live_items_are_dropped_before_oldest_rounds(chat):
    chat.add(make_small_talk(3))
    live = [
        "Ferries run hourly. " * 25,
        "The courier leaves parcels at the gate.",
        "Bread is baked daily. " * 20,
    ]
    observed_counts = []
    for budget in range(700, 60, -10):
        context = chat.context(QUESTION, system="Be kind.", mode="window", budget=budget, live=live)
        system_message, *_, last_message = context.to_openai()
        assert system_message["content"] == "Be kind."
        assert last_message["content"].split("\n\n")[-1] == QUESTION
        assert not context.sources or context.sources[0].text == live[1]
        observed_counts.append((len(context.sources), len(context.window_turns)))
    assert observed_counts[0] == (3, 6) and (1, 6) in observed_counts and observed_counts[-1] == (0, 2)
    assert all(turns == 6 for sources, turns in observed_counts if sources > 1)


def test_live_items_keep_caller_ranking_and_relevant_sentences(chat):
    long_text = "Ferries run hourly. " * 300 + "Parcels wait at the gate. " + "Bread is baked daily. " * 300
    context = chat.context(
        QUESTION, budget=300, live=[Live(QUESTION, score=0.1), Live(long_text, "Guide", score=0.9)]
    )
    assert context.sources[0].title == "Guide"
    assert "[…] Parcels wait at the gate." in context.to_text()


def test_context_size_reserves_reply_tokens(chat):
    assert chat.context("Hi").budget == 4000
    assert chat.context("Hi", context_size=8192).budget == 8192 - 1024
    assert chat.context("Hi", context_size=8192, reply_tokens=192).budget == 8000
    assert chat.context("Hi", context_size=8192, budget=500).budget == 500


def test_tokenizer_file_replaces_token_estimate(open_memory, tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(2)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    chat = open_memory(tokenizer=str(tmp_path / "tokenizer.json")).user("alice").session("chat")
    assert chat.add(make_user_message("一二三四五六 <|endoftext|> three"))[0].tokens == 3
    with pytest.raises(ModelError, match="tiktoken:nonesuch"):
        open_memory(tokenizer="tiktoken:nonesuch")


def test_explain_reports_prompt_without_message_text(long_chat, caplog):
    with caplog.at_level(logging.DEBUG, "memory_engine"):
        context = long_chat.context(QUESTION, budget=800)
    explanation = context.explain()
    for expected in (
        context.trace_id,
        "policy retrieval",
        f"{context.blocks['window']} tokens",
        "score",
        "search",
    ):
        assert expected in explanation
    assert (
        f"dropped from window: turns 1-{context.window_turns[0] - 1}: past the window's limit" in explanation
    )
    assert context.trace_id in caplog.text
    assert "courier" not in explanation + caplog.text


def test_prefetch_avoids_recounting_history(open_memory):
    def count_tokenized_history_texts(prefetch):
        counted_texts = []
        memory = open_memory(
            counter=lambda text: counted_texts.append(text) or len(text) // 4, background=False
        )
        chat = memory.user("alice").session("chat")
        chat.add(make_small_talk(300))
        memory.flush()
        if prefetch:
            chat.prefetch(budget=2000)
        counted_texts.clear()
        assert len(chat.context("Hi", system="Be kind.", budget=2000).window_turns) > 50
        return sum("Tell me about" in text or "It is mild" in text for text in counted_texts)

    assert count_tokenized_history_texts(prefetch=False) > 50
    assert count_tokenized_history_texts(prefetch=True) == 0
