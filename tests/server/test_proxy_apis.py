"""The official clients, through the proxy, against loopback providers that enforce each API's rules."""

import json
from contextlib import ExitStack
from itertools import pairwise

import anthropic
import openai
import pytest

from memory_engine.server import Upstream, create_app
from tests.support.http import serve_app
from tests.support.messages import make_dialogue, make_tool_calls, make_tool_result, make_user_message
from tests.support.providers import StrictAnthropic, StrictOpenAI, count_cache_marks, remove_cache_marks
from tests.support.proxy import list_contents, list_texts
from tests.support.responses_api import StrictResponses


class ChatApi:
    provider_type, field = StrictOpenAI, "messages"

    def __init__(self, url, key):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    def send(self, messages, stream, **options):
        """Return the messages that the client appends to its history."""
        if not stream:
            completion = self.client.chat.completions.create(model="m", messages=messages, **options)
            return [completion.choices[0].message.to_dict()]
        with self.client.chat.completions.stream(model="m", messages=messages, **options) as events:
            return [events.get_final_completion().choices[0].message.to_dict()]

    def build_calls(self, call_ids):
        return make_tool_calls(*call_ids) | {"reasoning_content": "I need a tool."}

    def build_answer(self, text):
        return text

    def build_results(self, call_ids, text):
        return [make_tool_result(call_id, text) for call_id in call_ids]


class ResponsesApi(ChatApi):
    provider_type, field = StrictResponses, "input"

    def send(self, messages, stream, **options):
        if stream:
            with self.client.responses.stream(model="m", input=messages, **options) as events:
                self.response = events.get_final_response()
        else:
            self.response = self.client.responses.create(model="m", input=messages, **options)
        return [item.to_dict(warnings=False) for item in self.response.output]

    def build_calls(self, call_ids):
        calls = [
            {"type": "function_call", "call_id": id, "name": "lookup", "arguments": "{}"} for id in call_ids
        ]
        return [{"type": "reasoning", "summary": [], "encrypted_content": "gAAA"}, *calls]

    def build_results(self, call_ids, text):
        return [{"type": "function_call_output", "call_id": id, "output": text} for id in call_ids]


class AnthropicApi:
    provider_type, field = StrictAnthropic, "messages"

    def __init__(self, url, key):
        self.client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=key, max_retries=0)

    def send(self, messages, stream, **options):
        options |= {"model": "m", "max_tokens": 99, "messages": messages, "system": "Be brief."}
        if stream:
            with self.client.messages.stream(**options) as events:
                message = events.get_final_message()
        else:
            message = self.client.messages.create(**options)
        return [{"role": "assistant", "content": [block.to_dict() for block in message.content]}]

    def build_calls(self, call_ids):
        calls = [{"type": "tool_use", "id": id, "name": "lookup", "input": {"q": "北京"}} for id in call_ids]
        return [{"type": "thinking", "thinking": "I need a tool."}, *calls]

    def build_answer(self, text):
        return [{"type": "thinking", "thinking": "Easy."}, {"type": "text", "text": text}]

    def build_results(self, call_ids, text):
        return [
            make_user_message(
                [{"type": "tool_result", "tool_use_id": id, "content": text} for id in call_ids]
            )
        ]


@pytest.fixture
def connect(memory):
    """Return a function that starts a provider and a proxy, and returns a client API and the provider."""
    memory.user("alice").session("earlier").add(
        make_dialogue("Parcel PX-4471 holds a blue teapot.", "Noted.")
    )
    with ExitStack() as stack:

        def start_servers(api_type, **limits):
            provider = stack.enter_context(api_type.provider_type())
            url = stack.enter_context(
                serve_app(create_app(memory, Upstream(f"{provider.url}/v1", "operator")))
            )
            return api_type(url, memory.keys.add("default", user="alice", **limits)[1]), provider

        yield start_servers


def run_round(api, provider, history, number, *, loop_length, resends=True, between_calls=None, **options):
    """Ask one question, answer `loop_length` rounds of parallel calls, and return the forwarded prompts."""
    request_count, stream = len(provider.requests), number % 2
    new_messages = [
        make_user_message(f"What does parcel PX-4471 hold? Attempt {number}. " + "请详细说明。" * 5)
    ]
    for step in range(loop_length + 1):
        call_ids = [f"call_{number}_{step}_{side}" for side in "ab"]
        is_last = step == loop_length
        provider.replies.append(
            api.build_answer(f"Answer {number}.") if is_last else api.build_calls(call_ids)
        )
        history += new_messages
        history += api.send(history if resends else new_messages, stream, **options)
        new_messages = api.build_results(call_ids, f"Result {number}.{step} " + "data " * 40)
        if between_calls:
            between_calls(step)
    return [remove_cache_marks(request[api.field]) for request in provider.requests[request_count:]]


@pytest.mark.parametrize("api_type", [ChatApi, ResponsesApi, AnthropicApi])
@pytest.mark.parametrize("style", ["unnamed", "budget", "new_only"])
def test_thirty_turns_of_chat_and_tool_loops(connect, memory, api_type, style):
    api, provider = connect(api_type)
    memory_options = {"unnamed": {}, "budget": {"session": "chat", "budget": 1500}}.get(
        style, {"session": "chat"}
    )
    history, alice = [], memory.user("alice")
    for number in range(30):
        prompts = run_round(
            api,
            provider,
            history,
            number,
            loop_length=2 * (number % 5 == 1),
            resends=style != "new_only",
            extra_body={"memory": memory_options},
        )
        for earlier, later in pairwise(prompts):  # a tool loop only appends
            assert list_contents(later[: len(earlier)]) == list_contents(earlier)
            assert later[len(earlier) - 1] == earlier[-1]
        if len(prompts) > 1 and api_type is AnthropicApi:
            assert json.dumps(prompts[-1]).count('"signature"') == 2
        assert number or "blue teapot" in str(prompts[0])
        assert not number or f"Answer {number - 1}." in str(prompts[0])
        assert "no result was recorded" not in str(prompts)
    assert provider.errors == []
    (info,) = (info for info in alice.sessions() if info.id != "earlier")
    assert info.messages == len(history) and "teapot" not in str(list_texts(alice.session(info.id)))
    if style == "unnamed":
        assert len(prompts[0]) == len(history) - 1
    elif style == "budget":
        assert len(prompts[0]) < len(history) / 2


@pytest.mark.parametrize("change", ["add", "erase", "read_only"])
def test_signed_thinking_stays_valid_when_memory_changes_during_a_loop(connect, memory, change):
    api, provider = connect(AnthropicApi, read_only=change == "read_only")
    alice = memory.user("alice")

    def change_memory(step):
        if change == "erase":
            alice.session("earlier").forget()
        else:
            alice.session(f"other{step}").add(
                make_user_message(f"Parcel PX-4471 also holds {step + 2} cups.")
            )

    prompts = run_round(api, provider, [], 0, loop_length=3, between_calls=change_memory)
    assert provider.errors == []
    assert ("teapot" in str(prompts[-1])) == (change != "erase")
    assert json.dumps(prompts[-1]).count('"signature"') == {"add": 3, "erase": 2, "read_only": 0}[change]


def test_prompt_start_repeats_between_turns(connect):
    api, provider = connect(AnthropicApi)
    history = []
    prompts = [run_round(api, provider, history, number, loop_length=0)[0] for number in range(6)]
    assert "teapot" in str(prompts[-1][-1]) and prompts[-1][:8] == prompts[-2][:8]
    assert provider.requests[-1]["messages"][-2]["content"][-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("client_mark_count", [1, 4])
def test_cache_marks_stay_within_the_limit_and_in_lifetime_order(connect, client_mark_count):
    api, provider = connect(AnthropicApi)
    mark = {"type": "ephemeral", "ttl": "1h"}
    blocks = [{"type": "text", "text": "More", "cache_control": mark}] * client_mark_count
    api.send([*make_dialogue("Hi", "Hello"), make_user_message(blocks)], stream=False)
    assert json.dumps(provider.requests[0]).count(json.dumps(mark)) == min(client_mark_count + 1, 4)
    assert count_cache_marks(provider.requests[0]) == min(client_mark_count + 1, 4)


def test_previous_response_id_continues_its_session(connect, memory):
    api, provider = connect(ResponsesApi)
    provider.replies += ["Hello", api.build_calls(["c1"]), "Old answer", "New answer"]
    api.send("Hi", stream=False)
    api.send("What does parcel PX-4471 hold?", stream=True, previous_response_id=api.response.id)
    (question,) = provider.requests[-1]["input"]
    assert "blue teapot" in question["content"] and "Hello" not in question["content"]
    call_response_id = api.response.id
    for _ in range(2):
        api.send(api.build_results(["c1"], "tea"), stream=False, previous_response_id=call_response_id)
        assert provider.requests[-1]["input"] == api.build_results(["c1"], "tea")
    session = memory.user("alice").session(memory.user("alice").sessions()[1].id)
    assert list(filter(None, list_texts(session)))[2:] == [
        "What does parcel PX-4471 hold?",
        "lookup {}",
        "tea",
        "New answer",
    ]


@pytest.mark.parametrize("api_type", [ChatApi, AnthropicApi])
def test_models_are_listed(connect, api_type):
    api, _ = connect(api_type)
    assert [model.id for model in api.client.models.list().data] == ["test-model"]
    with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
        api.client.with_options(api_key="wrong").models.list()
