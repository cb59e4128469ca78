"""Parity of the asynchronous and synchronous APIs."""

import asyncio
import inspect

import pytest

from memory_engine import AsyncMemory, BudgetError, Session, Settings
from tests.support.embedders import fake_embedder
from tests.support.messages import make_assistant_message, make_user_message

NOW = "2026-03-02T12:00:00Z"
QUESTION = "Where does the courier hide parcels?"
MESSAGES = [
    make_user_message("I want to return order A8812-X.", id="request", at=NOW),
    make_assistant_message("The courier hides parcels behind the greenhouse.", id="reply", at=NOW),
]

# (method name, positional arguments, keyword arguments), in call order
SESSION_CALLS = [
    ("preview", [MESSAGES], {}),
    ("add", [MESSAGES], {}),
    ("anchor", ["request"], {}),
    ("edit", ["request", "I want to return order B7710-Y."], {}),
    ("tag", ["open", "urgent"], {}),
    ("untag", ["urgent"], {}),
    ("configure", [], {"budget": 500}),
    ("prefetch", [], {}),
    ("search", [QUESTION], {"now": NOW, "threshold": 0}),
    ("context", [QUESTION], {"now": NOW}),
    *((name, [], {}) for name in ("policy", "info", "messages", "chunks", "facts", "summary", "recordings")),
    ("undo", [], {}),
    ("forget_message", ["request"], {}),
    ("messages", [], {}),
    ("add", [MESSAGES], {}),
    ("archive_messages", [["reply"]], {}),
    ("messages", [], {}),
    ("forget", [], {}),
    ("info", [], {}),
]


def test_async_session_matches_sync_session(open_memory):
    public_methods = {name for name, _ in inspect.getmembers(Session, callable) if not name.startswith("_")}
    assert {name for name, _, _ in SESSION_CALLS} == public_methods
    sync_session = open_memory(background=False).user("alice").session("chat")

    async def compare_calls():
        async with AsyncMemory(":memory:", Settings(background=False), embedder=fake_embedder) as memory:
            async_session = memory.user("alice").session("chat")
            for name, arguments, options in SESSION_CALLS:
                actual = await getattr(async_session, name)(*arguments, **options)
                expected = getattr(sync_session, name)(*arguments, **options)
                if name == "context":  # trace ids and timings differ between calls
                    actual, expected = actual.to_text(), expected.to_text()
                assert actual == expected, name

    asyncio.run(compare_calls())


def test_async_context_includes_concurrent_writes_and_propagates_errors():
    async def build_prompts():
        async with AsyncMemory(":memory:", embedder=fake_embedder) as memory:
            alice = memory.tenant("acme").user("alice")
            chat = alice.session("chat")
            await asyncio.gather(chat.add(MESSAGES), alice.facts.add("Is tall."))
            with pytest.raises(BudgetError):
                await chat.context(QUESTION, budget=1)
            return (await chat.context(QUESTION)).to_text(), chat.sync.context(QUESTION).to_text()

    async_prompt, sync_prompt = asyncio.run(build_prompts())
    assert async_prompt == sync_prompt
    assert "Is tall." in sync_prompt and "greenhouse" in sync_prompt
