import asyncio

import agents
import langsmith
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from memory_engine.integrations.agents import MemorySession
from memory_engine.integrations.langchain import MemoryMiddleware, MemoryRetriever
from tests.support.proxy import list_contents, list_texts, remove_memory
from tests.support.responses_api import StrictResponses

agents.set_tracing_disabled(True)
langsmith.configure(enabled=False)

QUESTION = "Where is parcel PX-4471?"


@pytest.fixture
def alice(memory):
    user = memory.user("alice")
    user.session("earlier").add({"role": "user", "content": "Parcel PX-4471 holds a blue teapot."})
    return user


def track(parcel: str) -> str:
    """Say where a parcel is."""
    return "In Oslo"


class RecordingChatModel(GenericFakeChatModel):
    received_prompts: list

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *arguments, **options):
        self.received_prompts.append(messages)
        return super()._generate(messages, *arguments, **options)


def test_langchain_retriever_returns_source_metadata(alice):
    alice.knowledge.add("# Parcels\n\nA lost parcel is refunded.", id="lost")
    (document,) = MemoryRetriever(source=alice).invoke(QUESTION)
    assert (document.page_content, document.metadata["session"]) == (
        "Parcel PX-4471 holds a blue teapot.",
        "earlier",
    )
    retriever = MemoryRetriever(source=alice.knowledge, options={"threshold": 0})
    assert asyncio.run(retriever.ainvoke(QUESTION))[0].metadata["document"] == "lost"


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("has_checkpointer", [False, True])
def test_langchain_middleware_recalls_and_stores_messages_once(alice, chat, is_async, has_checkpointer):
    call = AIMessage("", tool_calls=[{"name": "track", "args": {"parcel": "PX-4471"}, "id": "call_1"}])
    model = RecordingChatModel(
        messages=iter([call, "It is in Oslo.", "You are welcome."]), received_prompts=[]
    )
    agent = create_agent(
        model,
        [track],
        system_prompt="Be brief.",
        middleware=[MemoryMiddleware(lambda runtime: alice.session(runtime.context["session"]))],
        checkpointer=InMemorySaver() if has_checkpointer else None,
    )
    for text in (QUESTION, "Thanks"):
        arguments = {"input": {"messages": [("user", text)]}, "config": {"configurable": {"thread_id": "1"}}}
        arguments["context"] = {"session": "chat"}
        state = asyncio.run(agent.ainvoke(**arguments)) if is_async else agent.invoke(**arguments)
    system, *round_messages = model.received_prompts[1]
    assert system.text == "Be brief." and "blue teapot" in round_messages[0].text
    assert [message.type for message in round_messages] == ["human", "ai", "tool"]
    assert [remove_memory(message.text) for message in round_messages] == [QUESTION, "", "In Oslo"]
    conversation = [remove_memory(message.text) for message in model.received_prompts[2][1:]]
    assert conversation == [QUESTION, "", "In Oslo", "It is in Oslo.", "Thanks"]
    assert [m.role for m in chat.messages()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    assert "teapot" not in str(state) + str(chat.messages())


ITEMS = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "input_text", "text": "看这个"}, {"type": "input_image", "file_id": "f"}],
    },
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA=="},
    {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c1",
        "name": "track",
        "arguments": "{broken",
        "status": None,
    },
    {"type": "function_call_output", "call_id": "c1", "output": "In Oslo"},
    {"type": "function_call_output", "call_id": "c2", "output": [{"type": "input_text", "text": ""}]},
    {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "x"},
    },
    {"type": "item_reference", "id": "msg_0"},
    *2
    * [
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "phase": "final_answer",
            "content": [{"type": "output_text", "text": "Oslo.", "annotations": [], "logprobs": []}],
        }
    ],
]


def test_agents_session_items_round_trip(chat):
    async def run_scenario(session):
        await session.add_items(ITEMS)
        assert await session.get_items() == ITEMS
        assert (await session.get_items(3), await session.get_items(0)) == (ITEMS[-3:], [])
        assert [await session.pop_item() for _ in range(len(ITEMS) + 1)] == [*reversed(ITEMS), None]
        await session.add_items(ITEMS)
        await session.clear_session()
        assert await session.get_items() == []

    assert isinstance(MemorySession(chat), agents.Session)
    asyncio.run(run_scenario(MemorySession(chat)))


def run_agent(session, model, text):
    agent = agents.Agent("Helper", instructions="Be brief.", model=model, tools=[agents.function_tool(track)])
    config = agents.RunConfig(call_model_input_filter=session.recall)
    return asyncio.run(agents.Runner.run(agent, text, session=session, run_config=config))


def test_agents_recall_is_sent_but_not_stored(alice, chat):
    call = function_call("track", {"parcel": "PX-4471"}, call_id="c1")
    model = ScriptedModel([[call], [assistant_message("It is in Oslo.")], [assistant_message("Bye.")]])
    session = MemorySession(chat)
    result = run_agent(session, model, QUESTION)
    question, *loop_items = model.calls[1].input
    assert "blue teapot" in question["content"] and remove_memory(question["content"]) == QUESTION
    assert loop_items == result.to_input_list()[1:3]
    assert asyncio.run(session.get_items()) == result.to_input_list()
    run_agent(session, model, "Thanks")
    assert model.calls[2].input[1:-1] == result.to_input_list()[1:]
    assert list_contents(model.calls[2].input[::4]) == [QUESTION, "Thanks"]


def test_agents_rounds_over_budget_are_replaced_by_recall(chat):
    chat.add({"role": "user", "content": "Parcel PX-4471 holds a blue teapot."})
    chat.add(
        [{"role": role, "content": f"Remark {n} " * 9} for n in range(50) for role in ("assistant", "user")]
    )
    chat.add({"role": "assistant", "content": "Go on."})
    model = ScriptedModel([[assistant_message("A teapot.")]])
    run_agent(MemorySession(chat, budget=500), model, "What does parcel PX-4471 hold?")
    window = model.calls[0].input
    assert "blue teapot" in str(window)
    assert 2 < len(window) < 20 and window[0]["role"] == "user" and window[-2]["content"] == "Go on."


def test_agents_oversized_earlier_result_is_cut_to_the_budget(chat):
    session = MemorySession(chat, budget=2000)
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "track", "arguments": "{}"}
        for id in "ab"
    ]
    outputs = [{"type": "function_call_output", "call_id": id, "output": "stop " * 60_000} for id in "ab"]
    question, answer = (
        {"role": "user", "content": "Track both."},
        {"role": "assistant", "content": "In Oslo."},
    )
    asyncio.run(session.add_items([question, ITEMS[2], *calls, *outputs, answer]))
    model = ScriptedModel([[assistant_message("Soon.")], [assistant_message("Bye.")]])
    for index, text in enumerate(["When do they arrive?", "Thanks"]):
        run_agent(session, model, text)
        items = model.calls[index].input
        assert len(str(items)) < 2000 * 6 and "In Oslo." in str(items)
        StrictResponses().check_request({"input": items})
        assert [item.get("call_id") for item in items if "call_id" in item] == ["a", "b", "a", "b"]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "file", "url": "https://example.org/a.pdf"},
        {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"},
        {"type": "text-plain", "text": "Minutes of the meeting", "mime_type": "text/plain"},
        {"type": "image", "file_id": "file-1"},
        {"type": "image", "source": {"type": "url", "url": "https://example.org/a.png"}},
        {"type": "media", "mime_type": "audio/wav", "data": b"\x00\xff"},
        {"cachePoint": {"type": "default"}},
    ],
)
@pytest.mark.parametrize("has_checkpointer", [False, True])
def test_langchain_content_blocks_reach_the_model(chat, block, has_checkpointer):
    reply = AIMessage([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Seen."}])
    model = RecordingChatModel(messages=iter([reply, "Bye."]), received_prompts=[])
    agent = create_agent(
        model, middleware=[MemoryMiddleware(chat)], checkpointer=InMemorySaver() if has_checkpointer else None
    )
    for content in ([{"type": "text", "text": "Look"}, block], "Thanks"):
        agent.invoke(
            {"messages": [{"role": "user", "content": content}]}, {"configurable": {"thread_id": "1"}}
        )
    assert model.received_prompts[0][0].content[-1] == block
    question, answer, _ = model.received_prompts[1]
    if has_checkpointer or "url" in str(block):
        assert question.content[-1] == block
    assert answer.text == "Seen." and "[attachment]" not in str(model.received_prompts)
    assert len(chat.messages()) == 4


def test_langchain_edit_replaces_the_stored_question(alice):
    model = RecordingChatModel(messages=iter(["Hello!", "Paid Bob.", "Paid Carol."]), received_prompts=[])
    agent = create_agent(model, middleware=[MemoryMiddleware(alice, threshold=0)])
    history = agent.invoke({"messages": "Hi"})["messages"]
    for question in ("Pay Bob", "Pay Carol"):
        agent.invoke({"messages": [*history, ("user", question)]})
    assert "Bob" not in str(model.received_prompts[-1])
    assert list_texts(alice.session(alice.sessions()[1].id)) == ["Hi", "Hello!", "Pay Carol", "Paid Carol."]
