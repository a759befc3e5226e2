"""The windows that a program marks with cudaProfilerStart and cudaProfilerStop."""

import signal

from driving import PROGRAMS, wait_for
from windows.sample_sessions import calls_by_size, report

from mage_tui.recorder.windows_worker import MOST_WINDOWS
from mage_tui.store.read.reader import SessionReader
from mage_tui.system.pids import KnownProcess


def test_each_window_is_saved_though_the_program_ends_at_once(gpu):
    told = " ".join(gpu("run", "--no-tui", "--name", "job", PROGRAMS / "profiled.py").stderr.split())
    for number, calls in ((1, {256: 2}), (2, {512: 3}), (4, {1024: 4})):
        saved = report(gpu, f"job-window-{number}")
        assert calls_by_size(saved) == calls
        assert saved["kernels"][0]["cost_source"] == "exact"
        assert not any("saved as" in note for note in saved["notes"])
        assert f"saved as session job-window-{number}" in told
    assert "without launches" in told
    assert len(gpu.sessions()) == 4
    assert calls_by_size(report(gpu, "last")) == {16: 3, 256: 2, 512: 3, 1024: 4}


def test_a_window_that_is_open_when_the_scheduler_ends_the_job_is_saved(standin):
    script = """
        import time
        from standin import cuda, nvtx
        cuda.init()
        for name in ("first", "second"):
            cuda.launch("outside", 1000)
            nvtx.push("cudaProfilerStart")
            cuda.launch(name, 1000)
            if name == "first":
                nvtx.pop()
        time.sleep(100)
    """
    run = standin.start("run", "--no-tui", "--name", "job", standin.write("job.py", script))
    try:
        wait_for(lambda: len(standin.sessions()) == 2, "the first window")
    finally:
        for process in KnownProcess.of(run.pid).family(whole=True):
            process.send(signal.SIGTERM)
        run.communicate(timeout=60)
    assert [each["name"] for each in report(standin, "job-window-2")["kernels"]] == ["second"]


def test_windows_that_overlap_make_one_session_and_their_number_is_capped(standin):
    script = f"""
        import multiprocessing, os
        from standin import cuda, nvtx
        meeting = multiprocessing.Barrier(2)
        child = os.fork()
        cuda.init()
        for number in range(1, {MOST_WINDOWS} + 4):
            nvtx.push("cudaProfilerStart")
            meeting.wait()
            for _ in range(number):
                cuda.launch("parent" if child else "child", 1000, device=int(not child))
            nvtx.pop()
            cuda.launch("between", 1000)
            meeting.wait()
        if child:
            os.waitpid(child, 0)
    """
    standin("run", "--no-tui", "--name", "job", standin.write("pair.py", script))
    saved = {}
    for path in standin.sessions():
        with SessionReader(path) as session:
            saved[session.info().name] = {row.name: row.calls for row in session.snapshot().rows}
    del saved["job"]
    assert saved == {f"job-window-{n}": {"parent": n, "child": n} for n in range(1, MOST_WINDOWS + 1)}
    assert any("No more are saved" in note for note in report(standin, "job")["notes"])
