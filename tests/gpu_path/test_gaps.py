"""Other CUPTI clients in the program, and records that cannot be used."""

import subprocess
import time
from importlib.metadata import version

import pytest
from driving import PROGRAMS, kernel

from mage_tui.recorder.gap_tracker import IMPOSSIBLE, WITHOUT_TIMES

CLIENT = f"""
import ctypes, os, sys, time
sys.path.append({str(PROGRAMS)!r})
from rig import ones, run_double, torch

def work(size, count=20):
    x = ones(size)
    for _ in range(count):
        run_double(x)
    torch.cuda.synchronize()

work(256)
time.sleep(0.3)
loaded = next(line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line)
path = os.environ.get("MAGE_TUI_CUPTI", loaded)
cupti, pointer, kept, kernels = ctypes.CDLL(path), ctypes.c_void_p, [], []

@ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_size_t)] * 3)
def request(data, size, limit):
    kept.append(ctypes.create_string_buffer(1 << 20))
    data[0], size[0], limit[0] = ctypes.addressof(kept[-1]), 1 << 20, 0

@ctypes.CFUNCTYPE(None, *[pointer] * 5)
def complete(context, stream, data, size, valid):
    record = pointer()
    while not cupti.cuptiActivityGetNextRecord(pointer(data), pointer(valid), ctypes.byref(record)):
        if ctypes.c_uint32.from_address(record.value).value == 10:
            kernels.append(ctypes.c_char_p.from_address(record.value + 104).value)

def start(*_):
    cupti.cuptiActivityRegisterCallbacks(request, complete)
    cupti.cuptiActivityEnable(10)

def stop():
    cupti.cuptiActivityFlushAll(1)
    cupti.cuptiActivityDisable(10)
"""


def run_client(cli, body):
    """Returns what it printed, the calls by size, and the gaps."""
    printed = cli("run", cli.write("client.py", CLIENT + body)).stdout
    report = cli.report()
    variants = kernel(report, "double")["variants"]
    calls = {each["arguments"] and each["arguments"][0]["shape"][0]: each["calls"] for each in variants}
    return printed, calls, report["session"]["gaps"]


def program(cli, body):
    return cli.write("program.py", "import os, time\nfrom standin import cuda\ncuda.init()\n" + body)


def test_records_that_the_program_turns_off_are_turned_on_again(gpu):
    _, calls, (gap,) = run_client(gpu, "cupti.cuptiActivityDisable(10)\nwork(512)\ntime.sleep(1)\nwork(768)")
    assert (calls[256], calls[768], gap["cause"]) == (20, 20, "the program turned CUPTI's records off")
    with gpu.only_session() as session:
        starts = [each.start_us for each in session.metrics() if each.kernel_name == "double"]
    assert starts[19] < gap["start_us"] < gap["end_us"] < starts[-20]


def test_records_turned_off_just_before_the_end_leave_a_gap(standin):
    standin("run", program(standin, "cuda.launch('k', 10)\ncuda.cupti.cuptiActivityDisable(10)\ncuda.launch('k', 10)"))
    assert "turned CUPTI's records off" in standin.report()["notes"][0]


def test_an_unknown_client_keeps_cupti_for_all_its_windows(gpu):
    body = """
start(), work(512), time.sleep(0.4), stop(), time.sleep(0.4), work(768)
cupti.cuptiActivityEnable(10), work(1024), stop()
print(kernels.count(b"double"))
"""
    printed, calls, (gap,) = run_client(gpu, body)
    assert (printed, calls, gap["cause"]) == ("40\n", {256: 20}, "another profiler in the program took CUPTI over")


def test_a_finalized_cupti_is_left_alone(gpu):
    _, calls, (gap,) = run_client(gpu, "cupti.cuptiFinalize()\ntime.sleep(0.4)\nwork(512)")
    assert (calls, "took CUPTI over" in gap["cause"]) == ({256: 20}, True)


@pytest.mark.skipif(version("torch") < "2.13", reason="cupti_monitor came with torch 2.13")
@pytest.mark.parametrize(
    "use",
    [
        "with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], experimental_config=config):",
        "for _ in by_itself():",
    ],
)
def test_cupti_monitor_gets_its_kernels_and_we_get_the_others(standin, use):
    """The monitor needs the real CUPTI's Python bindings, so its own calls to CUPTI are stood in for."""
    body = f"""
from mage_tui.agent.imports import ImportWatcher
def stand_in(monitor):
    monitor.CuptiMonitor.__init__ = lambda *_, **__: None
    monitor.CuptiMonitor.start, monitor.CuptiMonitor.stop = start, lambda _: stop()
    monitor.prepare_trace_window = monitor.start_trace_window = monitor.end_trace_window = dict
    monitor.CuptiMonitor.stats = lambda _: None
watcher = ImportWatcher({{"torch.profiler._cupti_monitor": stand_in}})
sys.meta_path.insert(sys.meta_path.index(sys.__loader__), watcher)  # after the agent's own
from torch.profiler import _cupti_monitor as monitor
def by_itself():
    yield monitor.start_collection(".")
    monitor.stop_collection()
config = torch._C._profiler._ExperimentalConfig(custom_profiler_config='{{"backend": "cupti_monitor"}}')
{use}
    work(512)
work(768)
print(kernels.count(b"double"))
"""
    printed, calls, (gap,) = run_client(standin, body)
    assert (printed, calls, "torch.profiler" in gap["cause"]) == ("20\n", {256: 20, 768: 20}, True)


def test_recording_goes_on_after_a_torch_profiler_that_would_finalize_cupti(real_gpu):
    real_gpu.environment["TEARDOWN_CUPTI"] = "1"
    body = """
for size in (512, 768):
    with torch.profiler.profile() as theirs:
        work(1024)
    print(sum(event.name == "double" for event in theirs.events()), os.environ["TEARDOWN_CUPTI"])
    time.sleep(0.3), work(size), time.sleep(0.3), work(size)
"""
    printed, calls, gaps = run_client(real_gpu, body)
    assert (printed, calls, len(gaps)) == ("20 1\n20 1\n", {256: 20, 512: 40, 768: 40}, 2)


def test_a_torch_profiler_that_starts_before_cuda_does_is_left_alone_too(standin):
    script = """
        import torch
        from standin import cuda
        with torch.profiler.profile():
            cuda.init()
            cuda.launch("theirs", 1000)
        cuda.launch("ours", 1000)
    """
    standin("run", standin.write("early.py", script))
    report = standin.report()
    assert [each["name"] for each in report["kernels"]] == ["ours"]
    assert ["torch.profiler" in gap["cause"] for gap in report["session"]["gaps"]] == [True]


@pytest.mark.parametrize(("release", "clock"), [("6.6.87.2-microsoft-standard-WSL2", "RAW"), ("6.8.0", "REAL")])
def test_the_clock_that_cupti_gets_back_is_its_own_for_the_system(standin, release, clock):
    shim = f"""
        #include <string.h>
        #include <sys/utsname.h>
        int uname(struct utsname *found) {{
            *found = (struct utsname){{"Linux", "host", "{release}", "1", "{subprocess.getoutput("uname -m")}"}};
            return 0;
        }}
    """
    command = ["cc", "-shared", "-fPIC", standin.write("uname.c", shim), "-o", "uname.so"]
    subprocess.run(command, cwd=standin.folder, check=True)
    body = """
import ctypes
collector = ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"])
collector.mage_pause(b"another profiler had it")
cuda.cupti.cuptiActivityRegisterTimestampCallback(cycles := ctypes.CFUNCTYPE(ctypes.c_uint64)(lambda: 5))
collector.mage_resume()
cuda.cupti.cuptiGetTimestamp(ctypes.byref(moment := ctypes.c_uint64()))
cuda.report("k", moment.value, moment.value + 1000)
print(moment.value)
"""
    result = standin("run", "--", "env", "LD_PRELOAD=./uname.so", "python", program(standin, body))
    expected = time.clock_gettime(time.CLOCK_MONOTONIC_RAW if clock == "RAW" else time.CLOCK_REALTIME)
    assert int(result.stdout) / 1e9 == pytest.approx(expected, abs=300)
    assert kernel(standin.report(), "k")["total_us"] == 1


@pytest.mark.parametrize(
    "after", ["cuda.launch('gemm', 1000)", "cuda.cupti.standin_hold(1); cuda.launch('hung', 1)", ""]
)
def test_work_that_ended_without_times_is_missing_but_not_unfinished(standin, after):
    body = "cuda.launch('gemm', 1000)\nfor _ in range(5): cuda.report('softmax', 0, 0)\n"
    if "hung" in after:
        body += "cuda.launch('gemm', 1000)\n"
    standin("run", program(standin, body + after))
    report = standin.report()
    assert [each["name"] for each in report["unfinished"]] == ["hung"] * ("hung" in after)
    assert sum(gap["launches"] for gap in report["session"]["gaps"] if gap["cause"] == WITHOUT_TIMES) == 5
    assert report["session"]["dropped"] == 5 + ("hung" in after)


@pytest.mark.parametrize(("shift_s", "duration_s"), [(1e5, 1e-3), (60, 1e-3), (-60, 1e-3), (0, 3600), (0, -1e-3)])
def test_one_wild_record_is_set_aside(standin, shift_s, duration_s):
    body = f"""
for _ in range(250): cuda.launch("gemm", 4_000_000)
start = cuda.busy_until_ns + {int(shift_s * 1e9)}
cuda.report("gemm", start, start + {int(duration_s * 1e9)})
for _ in range(250): cuda.launch("gemm", 4_000_000)
cuda.synchronize()
"""
    standin("run", program(standin, body))
    report = standin.report()
    assert (kernel(report, "gemm")["calls"], kernel(report, "gemm")["total_us"]) == (500, 2e6)
    assert [(gap["cause"], gap["launches"]) for gap in report["session"]["gaps"]] == [(IMPOSSIBLE, 1)]
    assert report["session"]["busy_share"] > 0.9


def test_an_uploaded_graph_gets_a_word_on_launches_from_the_gpu(standin):
    standin("run", program(standin, "cuda.driver.cuGraphUpload(None, None)\ncuda.launch('launcher', 1000, graph=5)"))
    assert ["launched from the GPU" in note for note in standin.report()["notes"]] == [True]


def test_a_graph_that_a_kernel_launches_is_not_lost_in_silence(real_gpu):
    command = ["nvcc", "-arch=native", "-rdc=true", PROGRAMS / "device_graph.cu", "-lcudadevrt"]
    subprocess.run(command, cwd=real_gpu.folder, check=True)
    real_gpu("run", "--", "./a.out")
    report = real_gpu.report()
    assert {each["name"]: each["calls"] for each in report["kernels"]} == {"launcher": 3}
    assert ["launched from the GPU" in note for note in report["notes"]] == [True]
