import sys

from armed_jobs import BARE, started
from mcp_server.client import connected


async def test_an_agent_attaches(standin):
    with started(standin, sys.executable, "-c", BARE) as job:
        async with connected(standin) as agent:
            answer = await agent("attach", pid=job.pid, seconds=2, name="live")
            assert [each["name"] for each in answer["kernels"]] == ["steady"]
            assert "Choose one" in await agent.refusal("attach", pid=job.pid, full=True, budget=0.1)
