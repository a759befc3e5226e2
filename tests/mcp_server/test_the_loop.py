import subprocess

from driving import PROGRAMS
from mcp_server.client import connected

TASK = """
    import numpy as np

    def shift(x):
        return x + 1

    def get_inputs():
        return [np.random.randn(1000).astype("float32")]
"""
SLOW = """
    import time
    WAIT_MS = 3

    def shift(x):
        print("{not json")
        time.sleep(WAIT_MS / 1000)
        return x + 1
"""


async def test_from_a_profile_to_a_verdict_under_the_interpreter(cli):
    cli.write(
        "project/double.py",
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def double(x, out, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

        for _ in range(3):
            double[(2,)](torch.ones(100), torch.empty(100), 100, 64)
        """,
    )
    cli.write(
        "project/new.py", "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return x + x"
    )
    here = {"folder": "project"}
    async with connected(cli) as agent:
        run = await agent("profile", command=["double.py"], env={"TRITON_INTERPRET": "1"}, name="before", **here)
        assert [(each["name"], each["calls"]) for each in run["kernels"]] == [("double", 3)]
        assert "say nothing about speed" in run["notes"][0]
        assert "cannot tell" in await agent.refusal("idle_gaps")
        assert (await agent("scan", **here))["kernels"][0]["at"] == "double.py:5"

        task = {"session": "before", "kernel": "double", **here}
        created = await agent("create_task", output="task.py", **task)
        assert (created["is_complete"], created["tuned"][-1]) == (True, "WARPS")
        assert (await agent("check", task=created["task"], candidate=created["candidate"]))["passed"]
        assert "being read" in await agent.refusal("create_task", output="double.py", overwrite=True, **task)
        assert (await agent("check", task="task.py", candidate="new.py", **here))["passed"]
        assert "GPU time" not in (await agent("diff", old="before", new="before"))["headline"]


async def test_candidates_are_ranked_and_tuned(cli):
    cli.write("task.py", TASK)
    cli.write("slow.py", SLOW)
    cli.write("wrong.py", "def shift(x):\n    out = x + 1\n    out[-1] = 99\n    return out")
    async with connected(cli) as agent:
        verdict = await agent("compare", task="task.py:shift", candidates=["slow.py", "wrong.py"])
        failure, *timings, passing = verdict["results"]
        assert (verdict["passed"], failure["cause"], failure["mismatch"]["worst_index"]) == (False, "values", [999])
        assert [(each["timed"], each["rank"]) for each in timings] == [("reference", 1), ("slow.py", 2)]
        assert 3000 < timings[1]["time_us"] < 300_000
        moments = [moment for moment, _ in agent.progress]
        assert moments
        assert moments == sorted(set(moments))
        assert (await agent("read_session", session=verdict["id"], offset=3))["results"] == [passing]

        tuned = await agent("tune", task="task.py:shift", candidate="slow.py", space={"WAIT_MS": [0, 3]})
        assert tuned["search"]["paste"] == ["WAIT_MS = 0"]
        assert "missing.py" in await agent.refusal("check", task="missing.py", candidate="slow.py")


async def test_a_gpu_program_is_recorded_and_its_streams_stay_off_the_protocol(standin, standin_libraries):
    subprocess.run(["cc", PROGRAMS / "native.c", "-o", standin.folder / "native", "-ldl"], check=True)
    libraries = {"LD_LIBRARY_PATH": str(standin_libraries), "MAGE_TUI_CUPTI": f"{standin_libraries}/libcupti.so.13"}
    reply = '{"jsonrpc":"2.0","id":1,"result":{}}'
    script = f"cat; seq 3000; echo '{reply}'; printf '\\033[31mred\\377\\n' >&2; ./native"
    async with connected(standin) as agent:
        run = await agent("profile", command=["sh", "-c", script], env=libraries)
        assert (run["session"]["exit_code"], run["session"]["clock"]) == (5, "cupti")
        assert [(each["name"], each["calls"]) for each in run["kernels"]] == [("Memset", 7)]
        assert run["output_tail"].endswith(f"{reply}\nred�")
        last = await agent("read_output")
        earlier = await agent("read_output", offset=last["next_offset"], limit=2)
        assert last["total_lines"] == 3002
        assert [int(line) for line in earlier["lines"]] == [int(last["lines"][0]) - 2, int(last["lines"][0]) - 1]
        assert "each word" in await agent.refusal("profile", command=["python train.py"])
        assert "history" in await agent.refusal("profile", command=["true"], env={"MAGE_TUI_HOME": "elsewhere"})
