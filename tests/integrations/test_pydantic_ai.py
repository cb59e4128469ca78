import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRetry
from pydantic_ai.messages import ModelResponse, SystemPromptPart, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from memory_engine.integrations.pydantic_ai import MemoryCapability
from tests.support.proxy import list_texts


def create_agent(owner, *replies, options=None, **arguments):
    """Return an agent whose model gives `replies` and then "OK", and the list of the model's requests."""
    requests, remaining_replies = [], iter(replies)

    def respond(messages, info):
        requests.append(messages)
        return ModelResponse([next(remaining_replies, TextPart("OK"))])

    async def stream_response(messages, info):
        requests.append(messages)
        yield "O"
        yield "K"

    model = FunctionModel(respond, stream_function=stream_response)
    return Agent(model, capabilities=[MemoryCapability(owner, **options or {})], **arguments), requests


def list_parts(messages):
    return [part for message in messages for part in message.parts]


@pytest.mark.parametrize(
    ("statement", "question", "expected"),
    [
        ("My locker code is LK-2210.", "What is my locker code?", "LK-2210"),
        ("我的储物柜密码是 LK-7731。", "储物柜密码是多少？", "LK-7731"),
    ],
)
def test_memory_reaches_model_but_not_run_history(memory, chat, statement, question, expected):
    memory.user("alice").session("earlier").add({"role": "user", "content": statement})
    agent, requests = create_agent(chat, system_prompt="Be brief.", instructions="Be kind.")
    result = agent.run_sync(question)
    assert expected in str(requests[0])
    assert isinstance(list_parts(requests[0])[0], SystemPromptPart)
    assert requests[0][-1].instructions == "Be kind."
    assert expected not in result.all_messages_json().decode()
    assert list_texts(chat) == [question, "OK"]


@pytest.mark.parametrize("resends_history", [False, True])
def test_tool_loop_is_stored_once(chat, resends_history):
    def get_weather(city: str) -> dict:
        if city == "Olso":
            raise ModelRetry("Unknown city.")
        return {"celsius": -4}

    calls = [ToolCallPart("get_weather", {"city": city}, city) for city in ("Olso", "Oslo")]
    agent, requests = create_agent(chat, *calls, tools=[get_weather], system_prompt="Be brief.")
    result = agent.run_sync("Weather in Oslo?")
    agent.run_sync("Do I need a coat?", message_history=result.all_messages() if resends_history else None)
    roles = [message.role for message in chat.messages()]
    assert roles == ["user", "assistant", "tool", "assistant", "tool", "assistant", "user", "assistant"]
    results = [part for part in list_parts(requests[-1]) if isinstance(part, ToolReturnPart)]
    assert [(part.tool_name, part.tool_call_id) for part in results] == [
        ("get_weather", "Olso"),
        ("get_weather", "Oslo"),
    ]
    assert "-4" in results[-1].model_response_str()
    assert chat.archive.messages() == []


def test_concurrent_streams_use_their_own_sessions(memory):
    agent, _ = create_agent(lambda run: memory.user(run.deps).session("chat"), deps_type=str)

    async def stream_reply(user):
        async with agent.run_stream(f"I am {user}.", deps=user) as stream:
            return await stream.get_output()

    async def run_scenario():
        return await asyncio.gather(stream_reply("alice"), stream_reply("bob"))

    assert asyncio.run(run_scenario()) == ["OK", "OK"]
    for user in ("alice", "bob"):
        assert list_texts(memory.user(user).session("chat")) == [f"I am {user}.", "OK"]


def test_budget_cuts_resent_history(chat):
    agent, requests = create_agent(chat, options={"budget": 300})
    history = None
    for index in range(8):
        history = agent.run_sync(f"Topic {index}: " + "word " * 40, message_history=history).all_messages()
    assert len(history) == len(chat.messages()) == 16
    assert len(requests[-1]) < 10


def test_structured_output_continues_conversation(chat):
    class City(BaseModel):
        name: str

    model = TestModel(custom_output_args={"name": "Oslo"})
    agent = Agent(model, output_type=City, capabilities=[MemoryCapability(chat)])
    result = agent.run_sync("Capital of Norway?")
    assert result.output == City(name="Oslo")
    agent.run_sync("And of Sweden?", message_history=result.all_messages())
    assert [message.role for message in chat.messages()][:4] == ["user", "assistant", "tool", "user"]
    assert chat.archive.messages() == []


def test_image_is_sent_again_in_next_run(chat):
    agent, requests = create_agent(chat)
    agent.run_sync(["What is this?", BinaryContent(b"pixels", media_type="image/png")])
    agent.run_sync("Which colour is it?")
    assert list_parts(requests[-1])[0].content[-1].data == b"pixels"
