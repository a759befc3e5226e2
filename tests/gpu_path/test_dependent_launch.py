"""A kernel that starts early is not charged for waiting."""

import html
import subprocess

import pytest
from driving import PROGRAMS, kernel

ON_THE_STANDIN = """
    import sys
    from standin import cuda
    cuda.init()
    early_ns = int(sys.argv[1])
    cuda.launch("queued behind", 300_000_000)
    for _ in range(200):
        cuda.launch("sweep", 140_000)
        cuda.busy_until_ns -= early_ns
        cuda.launch("touch", early_ns + 1000)
    cuda.synchronize()
"""


@pytest.fixture
def hopper(real_gpu):
    asked = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    if float(subprocess.run(asked, capture_output=True, text=True).stdout.split()[0]) < 9:
        pytest.skip("dependent launch came with Hopper")
    return real_gpu


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_on_the_gpu_it_reads_as_it_does_without_starting_early(hopper, mode):
    reports = {}
    for start in ("late", "early"):
        hopper("run", "--name", start, PROGRAMS / "dependent_launch.py", mode, start)
        reports[start] = hopper.report(start)
    late, early = (kernel(reports[start], "touch") for start in ("late", "early"))
    assert early["calls"] == late["calls"] == 401
    assert early["overlap"]["raw_span_us"] / early["overlap"]["calls"] > 5 * late["median_us"]
    assert early["median_us"] == pytest.approx(late["median_us"], abs=1)
    sweeps = [kernel(each, "sweep")["median_us"] for each in reports.values()]
    assert sweeps[0] == pytest.approx(sweeps[1], rel=0.03)
    hopper("diff", "late", "early", "--by", "gpu", "--fail-above", "5")


def test_a_graphs_parallel_branches_count_in_full(hopper):
    hopper("run", PROGRAMS / "dependent_launch.py", "branches", "late")
    report = hopper.report()
    sweep, touch = kernel(report, "sweep"), kernel(report, "touch")
    assert (sweep["calls"], touch["calls"]) == (401, 40 * 401)
    assert sweep["min_us"] > 0.9 * sweep["median_us"]
    assert touch["median_us"] > 0.5


async def test_the_wait_is_left_out_everywhere_and_the_details_have_the_raw_span(standin):
    standin("run", "--output", "early.mage", standin.write("job.py", ON_THE_STANDIN), 139_000)
    touch = kernel(standin.report(), "touch")
    assert (touch["calls"], touch["total_us"], touch["max_us"]) == (
        200,
        pytest.approx(200, abs=2),
        pytest.approx(1, abs=1),
    )
    assert touch["overlap"] == touch["variants"][0]["overlap"]
    assert (touch["overlap"]["calls"], touch["overlap"]["raw_span_us"]) == (200, 200 * 140)
    words = "140 µs, counted as "
    assert words in html.unescape(standin("report", "last", "--format", "html").stdout)
    standin("capture", "last", "--from", "0", "--output", "window.mage")
    assert kernel(standin.report("window.mage"), "touch")["overlap"] == touch["overlap"]
    async with pytest.importorskip("mcp_server.client").connected(standin) as agent:
        assert (await agent("kernel_detail", session="early.mage", kernel="touch"))["raw_span"].startswith(words)
