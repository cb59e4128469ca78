"""One preference, followed through the proxy, the inspector and MCP."""

import pytest
from openai import OpenAI
from playwright.sync_api import expect

from memory_engine import Memory
from memory_engine.server import Upstream, create_app
from tests.support.http import serve_app
from tests.support.mcp import McpClient
from tests.support.providers import StrictOpenAI


@pytest.fixture(scope="module")
def memory():
    with Memory(":memory:") as instance:
        yield instance


@pytest.fixture(scope="module")
def provider():
    with StrictOpenAI() as server:
        yield server


@pytest.fixture(scope="module")
def base_url(memory, provider):
    with serve_app(create_app(memory, Upstream(f"{provider.url}/v1"))) as url:
        yield url


@pytest.mark.parametrize(
    ("preference", "question"),
    [
        ("I prefer window seats on long flights.", "Book me a seat to Tokyo."),
        ("我坐长途飞机喜欢靠窗的座位。", "帮我订一张去东京的机票。"),
    ],
)
def test_deleted_preference_is_gone_everywhere(
    memory, tenant, alice, provider, base_url, page, sign_in, preference, question
):
    client = OpenAI(base_url=f"{base_url}/v1", api_key=memory.keys.add(tenant.id)[1])
    mcp_client = McpClient(alice)

    def send_message(text):
        """Start a conversation through the proxy, and return the request that the provider received."""
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], user="alice")
        return str(provider.requests[-1])

    def list_mcp_outputs():
        return [
            mcp_client.read_profile(),
            mcp_client.call_tool("context", query=question),
            mcp_client.call_tool("search", query=preference),
        ]

    send_message(preference)
    assert preference in send_message(question)
    sign_in(user="alice")
    expect(page.locator(".entry")).to_contain_text(preference)
    assert all(preference in output for output in list_mcp_outputs())

    (entry,) = mcp_client.call_json("list_profile")["items"]
    mcp_client.call_tool("forget_profile_entry", id=entry["id"])

    assert preference not in send_message(question)
    page.reload()
    expect(page.get_by_text("The profile is empty.")).to_be_visible()
    page.goto(f"{base_url}/#user=alice&session={entry['session']}")
    expect(page.locator("#view")).to_contain_text("Reply")
    expect(page.locator("body")).not_to_contain_text(preference)
    assert not any(preference in output for output in list_mcp_outputs())
