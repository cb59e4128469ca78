import asyncio

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import DocumentBlock, ImageBlock, TextBlock, ToolCallBlock
from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.schema import MetadataMode

from memory_engine.integrations.llamaindex import MemoryRetriever, SessionMemory
from tests.support.proxy import list_texts, remove_memory


def create_llm(*replies):
    """Return a model that gives the blocks `replies` and then "OK", and the list of its requests."""
    requests, remaining_replies = [], iter(replies)

    def respond(messages, **_):
        requests.append(list(messages))
        return ChatMessage([next(remaining_replies, TextBlock(text="OK"))], role="assistant")

    return MockFunctionCallingLLM(response_generator=respond, is_chat_model=True), requests


def list_contents(messages):
    return list(filter(None, (remove_memory(message.content) for message in messages)))


def test_retriever_returns_scored_nodes(memory):
    knowledge = memory.user("alice").knowledge
    knowledge.add("# Returns\n\nRefunds take five days.", id="returns")
    retriever = MemoryRetriever(knowledge, limit=1)
    (node,) = retriever.retrieve("How long do refunds take?")
    assert node.metadata["document"] == "returns" and node.score > 0
    prompt_text = node.node.get_content(MetadataMode.LLM)
    assert "five days" in prompt_text and "title: Returns" in prompt_text and "bm25" not in prompt_text
    assert asyncio.run(retriever.aretrieve("How long do refunds take?"))[0].text == node.text


@pytest.mark.parametrize("engine_name", ["simple", "context"])
@pytest.mark.parametrize(
    ("statement", "question"),
    [
        ("My locker code is LK-2210.", "What is my locker code?"),
        ("我的储物柜密码是 LK-2210。", "储物柜密码是多少？"),
    ],
)
def test_chat_engine_gets_memory_and_each_question_once(memory, chat, engine_name, statement, question):
    alice = memory.user("alice")
    alice.session("earlier").add({"role": "user", "content": statement})
    alice.knowledge.add("Lockers are on floor two.")
    llm, requests = create_llm()
    arguments = {"llm": llm, "memory": SessionMemory(chat)}
    if engine_name == "simple":
        engine = SimpleChatEngine.from_defaults(**arguments)
    else:
        engine = ContextChatEngine.from_defaults(MemoryRetriever(alice.knowledge, threshold=0), **arguments)
    engine.chat("Hello")
    engine.chat(question)
    assert "LK-2210" in str(requests[-1])
    asyncio.run(engine.achat(question))
    dialogue = [message for message in requests[-1] if message.role != "system"]
    assert list_contents(dialogue) == ["Hello", "OK", question, "OK", question]
    assert list_texts(chat) == ["Hello", "OK", question, "OK", question, "OK"]


def test_agent_stores_tool_loop(chat):
    def get_weather(city: str) -> str:
        """Return the weather."""
        return f"-4 °C in {city}"

    call = ToolCallBlock(tool_call_id="call_1", tool_name="get_weather", tool_kwargs={"city": "Oslo"})
    llm, requests = create_llm(call)
    agent = FunctionAgent(llm=llm, tools=[get_weather])

    async def run_scenario():
        for question in ("Weather in Oslo?", "Do I need a coat?"):
            await agent.run(question, memory=SessionMemory(chat))

    asyncio.run(run_scenario())
    roles = ["user", "assistant", "tool", "assistant", "user", "assistant"]
    assert [message.role for message in chat.messages()] == roles
    assert [[message.role for message in request] for request in requests] == [
        roles[:1],
        roles[:3],
        roles[:5],
    ]
    assert requests[-1][1].blocks == [call]
    assert requests[-1][2].additional_kwargs == {"tool_call_id": "call_1"}


def test_set_matches_stored_history(chat):
    history = SessionMemory(chat)
    system = ChatMessage("Be brief.", role="system")
    messages = [ChatMessage(text, role=("user", "assistant")[index % 2]) for index, text in enumerate("abcd")]
    history.set([system, *messages])
    ids = [message.id for message in chat.messages()]
    history.set([system, *messages])
    assert [message.id for message in chat.messages()] == ids
    assert history.get_all() == [system, *messages]
    assert list_contents(history.get()) == ["Be brief.", *"abcd"]
    history.set([*messages[:2], ChatMessage("edited")])
    assert list_texts(chat) == ["a", "b", "edited"]
    assert list_texts(chat.archive) == ["c", "d"]
    history.set(messages[:2])
    assert list_texts(chat) == ["a", "b"]
    history.reset()
    assert history.get() == [] and chat.info() is None


def test_media_blocks_reach_model(chat):
    history = SessionMemory(chat)
    image = ImageBlock(image=b"pixels", image_mimetype="image/png")
    document = DocumentBlock(data=b"%PDF-1.7", document_mimetype="application/pdf")
    history.put(ChatMessage([TextBlock(text="Compare these."), image, document]))
    *_, restored_image, restored_document = history.get()[-1].blocks
    assert restored_image.resolve_image().read() == b"pixels"
    assert restored_document.resolve_document().read() == b"%PDF-1.7"


def test_budget_limits_history(chat):
    history = SessionMemory(chat, budget=300)
    for index in range(8):
        history.put_messages(
            [ChatMessage(f"Topic {index}: " + "word " * 40), ChatMessage("OK", role="assistant")]
        )
    assert len(history.get("Next topic")) < 10 and len(history.get_all()) == 16
