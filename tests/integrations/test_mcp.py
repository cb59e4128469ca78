import asyncio
import json
import sys

from mcp import Client, StdioServerParameters

from memory_engine.integrations.mcp import create_server
from tests.support.stores import NO_EMBEDDER_ENV


async def call_tool(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


async def search_hits(client, query):
    return json.loads(await call_tool(client, "search", query=query))["hits"]


def test_tools_are_scoped_to_one_user(memory):
    memory.user("bob").session("s").add({"role": "user", "content": "My locker code is LK-9999."})
    memory.user("alice").session("old").add({"role": "user", "content": "The locker is on floor two."})

    async def run_scenario():
        async with Client(create_server(memory.user("alice"))) as client:
            tools = (await client.list_tools()).tools
            assert {tool.name: list(tool.input_schema["properties"]) for tool in tools}.items() >= {
                "remember": ["text", "role"],
                "search": ["query", "limit", "since", "until"],
                "context": ["query", "budget"],
                "forget": ["session", "id"],
            }.items()
            assert not any(
                {"user", "tenant", "project"} & tool.input_schema["properties"].keys() for tool in tools
            )
            stored = json.loads(await call_tool(client, "remember", text="My locker code is LK-2210."))
            assert stored.items() <= (await search_hits(client, "locker code"))[0].items()
            context = await call_tool(client, "context", query="Which floor is the locker on?")
            assert "LK-2210" in context and "floor two" in context and "LK-9999" not in context
            await call_tool(client, "forget", **stored)
            assert "LK-2210" not in await call_tool(client, "context", query="What is my locker code?")

    asyncio.run(run_scenario())


def test_tool_error_names_invalid_field(memory):
    async def run_scenario():
        async with Client(create_server(memory.user("alice"))) as client:
            for tool, arguments, field in [
                ("search", {"query": "x", "since": "whenever"}, "since"),
                ("search", {"query": "x", "limit": 10**6}, "limit"),
                ("remember", {"text": " "}, "text"),
                ("forget", {"session": "none", "id": "1"}, "session"),
            ]:
                result = await client.call_tool(tool, arguments)
                assert result.is_error and field in result.content[0].text

    asyncio.run(run_scenario())


def test_two_stdio_clients_share_store(tmp_path):
    arguments = ["-m", "memory_engine.cli", "mcp", "--store", str(tmp_path / "store"), "--user", "王芳"]
    server_parameters = StdioServerParameters(command=sys.executable, args=arguments, env=NO_EMBEDDER_ENV)

    async def run_scenario():
        async with Client(server_parameters) as first_client, Client(server_parameters) as second_client:
            await call_tool(first_client, "remember", text="我的储物柜密码是 LK-2210。")
            (hit,) = await search_hits(second_client, "储物柜密码")
            assert hit["text"] == "我的储物柜密码是 LK-2210。"
            await call_tool(second_client, "forget", session=hit["session"], id=hit["id"])
            assert await search_hits(first_client, "储物柜密码") == []

    asyncio.run(run_scenario())
