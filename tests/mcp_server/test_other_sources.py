"""What the tools record with Nsight's backends, and read of a stored scan."""

from driving import TESTS
from mcp_server.client import connected
from nsight.tools import MATMUL, Tools


async def test_profile_records_under_nsys_and_ncu(cli, tmp_path):
    tools = Tools(tmp_path / "tools")
    path = {"PATH": f"{tools.folder}:{cli.environment['PATH']}"}
    async with connected(cli) as agent:
        run = await agent("profile", command=["true"], backend="nsys", env=path)
        assert run["session"]["clock"] == "nsys"
        assert MATMUL in [each["name"] for each in run["kernels"]]
        assert "`ops`" not in run["next"]

        run = await agent("profile", command=["true"], backend="ncu", env=path, kernel="nvjet", launch_limit=2)
        assert "regex:nvjet" in tools.recordings()[-1]
        assert "--launch-limit" in " ".join(run["notes"])
        assert "DRAM bytes" in (await agent("kernel_detail", kernel=MATMUL))["counters"]

        assert "`backend` ncu" in await agent.refusal("profile", command=["true"], kernel="nvjet")


async def test_a_listed_scan_can_be_read(cli):
    cli("scan", str(TESTS.parent / "examples/softmax"))
    async with connected(cli) as agent:
        (listed,) = (await agent("list_sessions", search="scan"))["sessions"]
        found = await agent("read_session", session=listed["id"])
    assert [(each["language"], each["launch_sites"]) for each in found["kernels"]] == [("Triton", 1), ("CUDA", 0)]
    assert "may still run" in found["notes"][-1]
