"""The cache layout keeps the start of the prompt the same between turns."""

import json
import random
import tracemalloc

import pytest

from memory_engine.evaluation.prefix_reuse import measure_prefix_reuse
from memory_engine.extraction.profile import view
from tests.support.messages import make_assistant_message, make_dialogue, make_small_talk, make_user_message
from tests.support.prompts import assert_valid_prompt
from tests.support.providers import count_cache_marks, remove_cache_marks

OPTIONS = {"layout": "cache", "budget": 2500, "system": "Be kind."}


def make_rounds(count):
    """Return questions and replies that state new values, so that the rolling summary keeps changing."""
    generator = random.Random(1)

    def make_words(word_count):
        return " ".join("".join(generator.choices("klmnoprst", k=4)) for _ in range(word_count))

    return [
        make_dialogue(f"I want {make_words(3)}.", f"It is confirmed at ${index + 10}. {make_words(25)}.")
        for index in range(count)
    ]


def test_prompts_repeat_across_instances(open_memory):
    chats = [open_memory("store", background=False, embedder=None).user("ann").session("s") for _ in range(2)]
    prompts = {"cache": [], "chronological": []}
    for index, messages in enumerate(make_rounds(70)):
        for layout, texts in prompts.items():
            context = chats[index % 2].context(messages[0]["content"], **OPTIONS | {"layout": layout})
            texts.append(context.to_text())
            assert context.tokens <= 2500
        chats[index % 2].add(messages)
    assert measure_prefix_reuse(prompts["cache"][30:]) > 0.7
    assert measure_prefix_reuse(prompts["chronological"][30:]) < 0.3


def test_window_of_short_messages_stays_above_half_of_its_peak(open_memory):
    chat = open_memory(background=False, embedder=None).user("ann").session("s")
    chat.add(make_small_talk(300))
    contexts = []
    for _ in range(60):
        contexts.append(chat.context("Hi", **OPTIONS))
        chat.add(make_dialogue("Is it going to rain later today?", "The forecast says it will stay dry."))
    window_tokens = [context.blocks["window"] for context in contexts]
    assert min(window_tokens) > 0.6 * max(window_tokens)
    assert measure_prefix_reuse(context.to_text() for context in contexts) > 0.7


def test_query_dependent_text_follows_last_breakpoint(memory, chat):
    memory.user("alice").session("old").add(make_user_message("The courier hides parcels in the greenhouse."))
    chat.add([make_assistant_message("The fee is $240."), *make_small_talk(120)])
    memory.flush()
    context = chat.context("Where does the courier hide parcels?", **OPTIONS)
    assert_valid_prompt(context)
    request = context.to_anthropic()
    cached, _, uncached = json.dumps(request).rpartition("cache_control")
    assert count_cache_marks(request) == 3
    assert "$240" in cached and "greenhouse" in uncached and "greenhouse" not in cached
    other_request = chat.context("快递在哪里？", **OPTIONS).to_anthropic()
    assert remove_cache_marks(other_request["messages"][:-1]) == remove_cache_marks(request["messages"][:-1])


def test_possible_update_in_window_leaves_cached_front_unchanged(open_memory, monkeypatch):
    # No link reaches this probability, so the old instruction stays current and has a possible update.
    monkeypatch.setattr(view, "_MIN_SUPERSEDE_RULE_PROBABILITY", 2)
    user = open_memory(real=True, background=False).user("ann")
    user.session("old").add(make_user_message("Always answer in formal English."))
    chat = user.session("new")
    _, front, *_ = chat.context("What is a comet?", **OPTIONS).steps
    chat.add(make_dialogue("From now on, answer in casual English instead.", "Sure."))
    context = chat.context("What is a comet?", **OPTIONS)
    assert "formal English" in front.text and context.steps[1].text == front.text
    assert context.to_text().count("casual English") == 1


def test_frozen_summary_follows_erasure(chat):
    goal, *_ = chat.add([make_user_message("I want to move my harpsichord."), *make_small_talk(120)])
    assert "harpsichord" in chat.context("Hi", **OPTIONS).summary
    chat.add(make_dialogue("Hi", "Hello."))
    chat.forget_message(goal.id)
    assert "harpsichord" not in chat.context("Hi", **OPTIONS).to_text()


def test_prefix_reuse_counts_bytes_after_first_prompt():
    assert measure_prefix_reuse(["猫a", "猫b", "x"]) == 3 / 5
    assert measure_prefix_reuse(["only"]) == 0


@pytest.mark.parametrize("media_tokens", [0, 1000])
def test_photos_are_not_retained_beyond_cache_bytes(open_memory, media_tokens):
    chat = open_memory("store", background=False, embedder=None, cache_bytes=4 * 2**20).user("a").session("s")
    chat.context("Hi")
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 25_000}}
    chat.add([make_user_message([photo]), make_assistant_message("Nice.")] * 100)
    chat.context("Hi", mode="stateless", budget=50)  # loads the lazy imports
    tracemalloc.start()
    try:
        chat.context("Which is best?", mode="window", media_tokens=media_tokens)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 4 * 2**20
