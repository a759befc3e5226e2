"""The real tools on a real GPU. MAGE_TUI_TEST_KEEP names a folder that gets the sessions, reports and tools' logs."""

import os
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import pytest
from driving import MAGE_TUI, PROGRAMS, kernel, the_counters, wait_for
from nsight.tools import launch_counts

from mage_tui.api.counters import NcuProfiler
from mage_tui.importers.nsight_tools import locate
from mage_tui.store.read.reader import SessionReader

STATUS = 5


@pytest.fixture
def watched(real_gpu, request, tmp_path, tmp_path_factory):
    """Copies the tools' logs as they grow: they go when their runs end, and a test that hangs may be killed."""
    runs, done = tmp_path_factory.mktemp("t"), threading.Event()
    name = request.node.name.replace("[", "-").rstrip("]")
    kept = Path(os.environ.get("MAGE_TUI_TEST_KEEP") or tmp_path, name).absolute()
    kept.mkdir(parents=True, exist_ok=True)
    real_gpu.environment |= {"TMPDIR": str(runs), "MAGE_TUI_HOME": str(kept)}
    real_gpu.environment |= {name: os.environ[name] for name in ("MAGE_TUI_NSYS", "MAGE_TUI_NCU") if name in os.environ}

    def copy_logs():
        logs, is_last = {}, False
        with ExitStack() as files:
            while not is_last:
                is_last = done.wait(0.05)
                with suppress(OSError):
                    for path in {*runs.glob("mage-tui-*/*.log"), *runs.glob("mage-tui-*/tool.json")} - {*logs}:
                        logs[path] = files.enter_context(path.open("rb"))
                for path, file in logs.items():
                    if news := file.read():
                        with (kept / f"{path.parent.name}-{path.name}").open("ab") as copy:
                            copy.write(news)

    watcher = threading.Thread(target=copy_logs)
    watcher.start()
    yield real_gpu
    done.set()
    watcher.join()
    for log in sorted(kept.glob("*.log")):
        print(f"--- {log.name}", log.read_text(errors="replace"), sep="\n")


def need(tool):
    if locate(tool) is None:
        pytest.skip(f"needs {tool}")


def built(cli):
    if (nvcc := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")) is None:
        pytest.skip("needs nvcc")
    subprocess.run([nvcc, "-arch=native", PROGRAMS / "few_launches.cu", "-o", cli.folder / "few"], check=True)
    return ["--", "./few"]


def recorded(cli, program, *backends):
    """All run before any is judged, so that one's failure does not cost the others' sessions."""
    endings = []
    for backend in backends:
        with (
            the_counters() if backend == "ncu" else nullcontext(),
            Path(cli.environment["MAGE_TUI_HOME"], f"{backend}.log").open("w") as log,
        ):
            command = [*MAGE_TUI, "run", "--name", backend, "--backend", backend, *program]
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": log}
            run = subprocess.run(command, cwd=cli.folder, env=cli.environment, text=True, timeout=180, **streams)
        endings.append((run.returncode, run.stdout))
    assert endings == [(STATUS, "no error\n")] * len(backends)
    return [cli.report(each) for each in backends]


def calls_by_name(report):
    calls = Counter()
    for (full_name, *_), count in launch_counts(report).items():
        calls[full_name] += count
    return calls


@pytest.mark.parametrize("language", ["python", "cuda"])
@pytest.mark.parametrize("tool", ["nsys", "ncu"])
def test_the_same_launches_as_the_default_back_end(watched, tool, language):
    need(tool)
    program = [str(PROGRAMS / "few_launches.py")] if language == "python" else built(watched)
    usual, report = recorded(watched, program, "triton", tool)
    wanted = {"double": 4} if language == "python" else {"scale<float>": 3, "scale<double>": 1, "bump": 2}
    assert {name: kernel(usual, name)["calls"] for name in wanted} == wanted
    print(calls_by_name(report))
    assert calls_by_name(report) == calls_by_name(usual)
    assert launch_counts(report) == launch_counts(usual)
    assert (report["session"]["clock"], len(report["session"]["native_files"])) == (tool, 1)
    if tool == "nsys":
        assert report["session"]["busy_share"] > 0
        return
    print(*((each["name"], each["counters"]) for each in report["kernels"]), sep="\n")
    assert {each["cost_source"] for each in report["kernels"]} == {"counters"}
    if language == "python":
        tensor_flops = sum((each["flops_by_type"] or {}).get("bf16 tensor", 0) for each in report["kernels"])
        # Tiles that overhang the matrix are computed too.
        assert 2 * 1024**3 <= tensor_flops <= 1.3 * 2 * 1024**3
    else:
        check_counters(kernel(report, "scale<float>")["counters"])


def check_counters(counters):
    """Other tests share the GPU, and may add to its traffic."""
    assert counters["launches"] == 3
    assert counters["flops_by_type"]["fp32"] == pytest.approx(2 << 22, rel=0.01)
    assert counters["flops"] is not None
    assert counters["dram_read_bytes"] >= 0.9 * (4 << 22)
    assert None not in [counters[name] for name in ("l1_hit_rate", "l2_hit_rate", "achieved_occupancy")]
    assert sum(counters["stalls"].values()) == pytest.approx(1)


def test_counters_are_attached_as_the_key_does_it(watched, monkeypatch):
    need("ncu")
    (before,) = recorded(watched, built(watched), "triton")
    for name, value in watched.environment.items():
        monkeypatch.setenv(name, value)
    with the_counters(), SessionReader(*watched.sessions()) as session:
        (detail,) = [each for each in session.snapshot_with_details()[1] if each.row.name == "scale<float>"]
        rerun = NcuProfiler().start(session, session.info(), detail.variants[0].kernel)
        news = wait_for(lambda: (news := rerun.news()).is_over and news, rerun.news, 120)
    assert news.has_counters, news.words
    after = watched.report("triton")
    old, new = kernel(before, "scale<float>"), kernel(after, "scale<float>")
    print(new["counters"], new["cost_note"])
    assert (new["clock"], new["calls"], new["total_us"]) == ("cupti", 3, old["total_us"])
    assert kernel(after, "bump")["counters"] is None
    check_counters(new["counters"])
