"""A synchronous client for an in-process MCP server."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from mcp import Client

from memory_engine.integrations.mcp import create_server


class McpClient:
    def __init__(self, user, **options):
        self._server = create_server(user, **options)

    def call_tool(self, tool, *, is_error=False, **arguments):
        """Return the text of the tool's result, after asserting whether it is an error."""
        result = self._send_request(lambda client: client.call_tool(tool, arguments))
        assert result.is_error == is_error, result.content
        return result.content[0].text

    def call_json(self, tool, **arguments):
        return json.loads(self.call_tool(tool, **arguments))

    def list_texts(self, tool, **arguments):
        """Return the text of each item or hit in the tool's result."""
        result = self.call_json(tool, **arguments)
        return [item["text"] for item in result.get("items", result.get("hits"))]

    def read_profile(self):
        return self._send_request(lambda client: client.read_resource("memory://profile")).contents[0].text

    def _send_request(self, request):
        async def connect_and_send():
            async with Client(self._server) as client:
                return await request(client)

        with ThreadPoolExecutor(1) as executor:  # Playwright runs an event loop in the test's thread
            return executor.submit(asyncio.run, connect_and_send()).result()
