"""Processes that end, or lose their descriptors, without running any exit handler."""

import os
import signal
import subprocess
from collections import Counter

import pytest
from driving import PROGRAMS, kernel, wait_for

from mage_tui.recorder.gap_tracker import CUT_SHORT, DISCONNECTED

HEAD = "import os, signal, sys, time\nfrom standin import cuda\n"
WORK = """
def work(*_):
    cuda.init()
    for _ in range(100):
        cuda.launch("k", 1000)
    cuda.synchronize()
"""


def program(cli, body):
    return cli.write("program.py", HEAD + WORK + body)


def calls_and_gaps(cli):
    report = cli.report()
    return sum(each["calls"] for each in report["kernels"]), report["session"]["gaps"]


def test_a_pools_workers_keep_their_last_launches_and_shapes(gpu):
    script = f"""
        import multiprocessing, sys
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double, torch

        def work(size):
            for _ in range(50):
                run_double(ones(size))
            torch.cuda.synchronize()

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                pool.map(work, [256, 512, 768, 1024])
    """
    gpu("run", gpu.write("pool.py", script))
    report, calls = gpu.report(), Counter()
    for each in kernel(report, "double")["variants"]:
        calls[each["arguments"] and each["arguments"][0]["shape"][0]] += each["calls"]
    assert calls == {256: 50, 512: 50, 768: 50, 1024: 50}
    assert (report["session"]["gaps"], report["notes"]) == ([], [])


@pytest.mark.parametrize(
    ("ending", "printed"),
    [
        ("child.terminate(); child.join(); print(child.exitcode)", "-15\n"),
        ("child.kill(); child.join(); print(child.exitcode)", "-9\n"),
        ("os.killpg(child.pid, signal.SIGTERM); child.join(); print(child.exitcode)", "-15\n"),
        ("", ""),
    ],
)
def test_a_child_that_the_program_kills_is_whole(standin, ending, printed):
    body = f"""
import multiprocessing
def serve():
    os.setpgid(0, 0)
    work()
    done.set()
    time.sleep(60)
done = multiprocessing.Event()
child = multiprocessing.Process(target=serve, daemon=True)
child.start()
done.wait()
{ending}
"""
    assert standin("run", program(standin, body)).stdout == printed
    assert calls_and_gaps(standin) == (100, [])


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), signal.SIGTERM)", 143), ("os.execlp('true', 'true')", 0)]
)
def test_a_process_that_ends_itself_is_whole(standin, ending, status):
    standin("run", program(standin, f"work()\n{ending}"), status=status)
    assert calls_and_gaps(standin) == (100, [])


def test_the_program_finds_its_signals_and_os_as_they_were(standin):
    body = """
import pickle
work()
class Holder:
    kill = os.kill
Holder().kill(os.getpid(), 0)
try:
    os.kill(2**22 + 1, signal.SIGTERM)
except ProcessLookupError as error:
    print(error, pickle.loads(pickle.dumps(os.kill)) is os.kill, os.execve in os.supports_fd, os.kill.__name__)
caught = int(open("/proc/self/status").read().split("SigCgt:")[1].split()[0], 16)
print(signal.getsignal(signal.SIGTERM), caught & 2**31 - 1)
"""
    assert standin("run", program(standin, body)).stdout == standin.python("program.py").stdout


def test_a_stopped_child_is_killed_all_the_same(standin):
    body = """
if not (pid := os.fork()):
    work()
    signal.raise_signal(signal.SIGSTOP)
os.waitpid(pid, os.WUNTRACED)
os.kill(pid, signal.SIGKILL)
print(os.waitpid(pid, 0)[1])
"""
    assert standin("run", program(standin, body)).stdout == "9\n"


def test_a_kill_leaves_a_gap_from_the_first_launch_that_it_cost(standin):
    body = "work()\ntime.sleep(1)\ncuda.cupti.standin_hold(1)\nwork()\nos.kill(os.getpid(), signal.SIGKILL)"
    standin("run", program(standin, body), status=137)
    calls, gaps = calls_and_gaps(standin)
    with standin.only_session() as session:
        last = session.metrics()[-1]
    assert (calls, CUT_SHORT in [gap["cause"] for gap in gaps]) == (100, True)
    assert all(gap["pid"] == last.pid and last.start_us + 9e5 < gap["start_us"] <= gap["end_us"] for gap in gaps)


def test_a_kill_leaves_a_gap_where_the_agent_does_the_timing(standin):
    standin.environment["CUDA_INJECTION64_PATH"] = "another-tools.so"
    script = f"""
        import os, sys
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double
        run_double(ones(256))
        input()
        run_double(ones(256))
        os.kill(os.getpid(), 9)
    """
    run = standin.start("run", standin.write("events.py", script))
    with standin.only_session() as session:
        wait_for(lambda: session.info().calls, "the first launch")
    run.communicate("\n")
    assert [gap["cause"] for gap in calls_and_gaps(standin)[1]] == [CUT_SHORT]


def test_a_process_that_is_killed_while_idle_leaves_no_gap(standin):
    run = standin.start("run", program(standin, "work()\nprint(os.getpid(), flush=True)\ninput()"))
    pid = int(run.stdout.readline())
    with standin.only_session() as session:
        wait_for(lambda: session.info().calls == 100, "the launches")
        arrived = session.now_ns()
        wait_for(lambda: session.arrived_ns() > arrived, "a later flush")
    os.kill(pid, signal.SIGKILL)
    run.communicate()
    assert calls_and_gaps(standin) == (100, [])


@pytest.mark.parametrize("pause", [0, 0.3])
def test_a_program_that_closes_its_descriptors_loses_no_launch_and_no_shape(standin, pause):
    script = f"""
        import os, sys, time
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, run_double

        files = []
        for size in (256, 512, 768):
            for _ in range(100):
                run_double(ones(size))
            time.sleep({pause})
            assert all(os.fstat(file).st_size == 0 for file in files)
            os.closerange(3, 256)
            files = [os.open("theirs", os.O_RDWR | os.O_CREAT) for _ in range(60)]
        run_double(ones(1024))
    """
    standin("run", standin.write("daemon.py", script))
    report = standin.report()
    calls = {each["arguments"][0]["shape"][0]: each["calls"] for each in kernel(report, "double")["variants"]}
    assert (calls, report["notes"]) == ({256: 100, 512: 100, 768: 100, 1024: 1}, [])
    assert (standin.folder / "theirs").read_bytes() == b""


def test_a_program_that_leaves_no_descriptor_to_connect_with_has_a_gap(standin):
    body = """
import resource
work()
time.sleep(0.5)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
os.closerange(3, 256)
for _ in range(25):
    work()
    time.sleep(0.1)
"""
    standin("run", program(standin, body))
    calls, gaps = calls_and_gaps(standin)
    assert (calls, [gap["cause"] for gap in gaps]) == (100, [DISCONNECTED])
    assert gaps[0]["end_us"] - gaps[0]["start_us"] > 2e6


def test_a_native_program_that_replaces_itself_in_mid_work_has_a_gap(standin, standin_libraries):
    source = """
        #include <unistd.h>
        int cuInit(unsigned), cuMemsetD8_v2(long, char, long);
        int main(void) { return cuInit(0), cuMemsetD8_v2(0, 0, 96), execlp("sleep", "sleep", "1.5", NULL); }
    """
    command = ["cc", standin.write("replaced.c", source), standin_libraries / "libcuda.so.1"]
    subprocess.run(command, cwd=standin.folder, check=True)
    standin.environment["LD_LIBRARY_PATH"] = str(standin_libraries)
    standin.environment["MAGE_TUI_CUPTI"] = str(standin_libraries / "libcupti.so.13")
    standin("run", "--", "./a.out")
    assert [gap["cause"] for gap in calls_and_gaps(standin)[1]] == [CUT_SHORT]
