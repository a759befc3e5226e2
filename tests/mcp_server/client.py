"""The real MCP client, on the real command."""

import json
from contextlib import asynccontextmanager

from driving import MAGE_TUI
from mcp import Client, StdioServerParameters

from mage_tui.mcp import tools

SMALL = 4700
"""Characters of JSON."""


class Agent:
    def __init__(self, client):
        self.client, self.progress = client, []

    async def result(self, tool, /, **arguments):
        async def note(progress, _total, message):
            self.progress.append((progress, message))

        self.progress.clear()
        return await self.client.call_tool(tool, arguments, progress_callback=note)

    async def __call__(self, tool, /, **arguments):
        result = await self.result(tool, **arguments)
        (content,) = result.content
        assert not result.is_error, content.text
        assert json.loads(content.text) == result.structured_content
        assert result.structured_content.keys() <= tools.load(tool).gives.keys()
        assert "limit" in arguments or len(content.text) <= SMALL
        return result.structured_content

    async def refusal(self, tool, /, **arguments):
        result = await self.result(tool, **arguments)
        assert result.is_error
        assert "\n" not in result.content[0].text
        return result.content[0].text


@asynccontextmanager
async def connected(cli, command=(*MAGE_TUI, "mcp"), **options):
    server = StdioServerParameters(command=command[0], args=list(command[1:]), env=cli.environment, cwd=cli.folder)
    async with Client(server, **options) as client:
        yield Agent(client)
