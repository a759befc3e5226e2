"""`capture`, on ended sessions and on live ones."""

import signal
import stat
from pathlib import Path

import pytest
from driving import PROGRAMS, TESTS, kernel, wait_for
from windows.sample_sessions import calls_by_size, figures, report, write_session

from mage_tui.api.history import SessionHistory
from mage_tui.api.sessions import open_session
from mage_tui.snapshot import Query
from mage_tui.store.read.selection import CUT_WINDOW

TICKING = """
    import os, time
    from standin import cuda
    cuda.init()
    while not os.path.exists("stop"):
        if os.path.exists("hold"):
            cuda.cupti.standin_hold(1)
            cuda.launch("slow", 1000)
            os.rename("hold", "held")
            while os.path.exists("held"):
                time.sleep(0.01)
            cuda.cupti.standin_hold(0)
        cuda.launch("tick", 1000)
        time.sleep(0.005)
"""


@pytest.fixture
def ticking(standin):
    run = standin.start("run", "--no-tui", standin.write("ticking.py", TICKING))
    try:
        with standin.only_session() as session:
            wait_for(lambda: session.info().calls, "launches")
        yield run
    finally:
        (standin.folder / "held").unlink(missing_ok=True)
        (standin.folder / "stop").touch()
        run.communicate(timeout=60)


@pytest.mark.parametrize(
    ("source", "window"),
    [
        ("transformer", ["--from", 10, "--to", 10.5]),
        ("compiled_model", ["--range", "Optimizer.step*"]),
        (TESTS / "store/formats/1.mage", ["--from", 0.001]),
    ],
)
def test_a_saved_window_has_the_figures_of_its_report(cli, source, window):
    cli("capture", source, *window, "--name", "part")
    saved, whole = report(cli, "part"), report(cli, source, *window)
    assert whole["kernels"]
    assert figures(saved) == figures(whole)
    if source == "transformer":
        assert any(each["cost_is_shared"] for each in saved["kernels"])
        assert saved["steps"]["count"] > 3
        assert saved["steps"] | {"window": None} == whole["steps"] | {"window": None}
    if "--range" in window:
        with open_session(source) as run, open_session(cli.sessions()[0]) as part:
            later_s = part.info().started_at - run.info().started_at + 0.1
        busy_share = report(cli, source, *window, "--from", later_s)["session"]["busy_share"]
        assert report(cli, "part", "--from", 0.1)["session"]["busy_share"] == pytest.approx(busy_share, abs=0.001)
    stakes = [[(each["rule"], each["at_stake_us"]) for each in found["findings"]] for found in (saved, whole)]
    assert "--range" in window or stakes[0] == stakes[1]


def test_the_screens_call_keeps_code_tunings_and_readings(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path))
    with open_session("triton_kernels") as whole:
        query = Query(window_ns=(whole.now_ns() // 2, 1 << 62))
        entry = whole.capture(query)
        assert SessionHistory().entries()[0] == entry
        with SessionHistory().open(entry) as saved:

            def extras(session, query):
                snapshot, details = session.snapshot_with_details(query)
                listings = {each.row.name: session.listings(each.variants[0].variant) for each in details}
                winners = {each.row.name: [tuning.winner for tuning in each.tunings] for each in details}
                return listings, winners, [sample.power_w for sample in snapshot.gpus[0].samples]

            listings, winners, watts = extras(saved, Query())
            assert (listings, winners, watts) == extras(whole, query)
            assert all(any(part) for part in (listings.values(), winners.values(), watts))
    assert stat.S_IMODE(Path(entry.path).stat().st_mode) == 0o600


def test_seconds_are_the_last_of_an_ended_run_and_a_loss_to_the_cap_is_told(cli):
    write_session(cli.folder / "a/run.mage", range(70_000), kept=5000)
    for window, calls, is_cut in (
        (["--seconds", 0.0995], 100, False),
        (["--seconds", 0.0105, "--from", 69.0001], 10, False),
        (["--seconds", 60], 70_000 - 65_536, True),
    ):
        told = cli("capture", "a/run.mage", *window, "--output", "part.mage", "--force").stdout
        saved = report(cli, "part.mage")
        assert (kernel(saved, "gemm")["calls"], CUT_WINDOW in saved["notes"]) == (calls, is_cut)
        assert (CUT_WINDOW in told) == is_cut


def test_mistakes_are_refused_and_leave_nothing(cli):
    write_session(cli.folder / "a/run.mage", range(10))
    before = (cli.folder / "a/run.mage").read_bytes()
    cli.write("taken.mage", "mine")
    for options, complaint in (
        ([], "Say what to save"),
        (["--seconds", "nan"], "above 0"),
        (["--seconds", 1, "--from", 1, "--to", 3], "not with both"),
        (["--seconds", 1, "--output", "taken.mage"], "--force"),
        (["--seconds", 1, "--output", "a/run.mage", "--force"], "being read"),
        (["--seconds", 1, "--name", "last"], "cannot be a session's name"),
        (["--from", 5, "--output", "new.mage"], "has no launches"),
        (["--from", 5, "--output", "taken.mage", "--force"], "has no launches"),
    ):
        assert complaint in cli("capture", "a/run.mage", *options, status=2).stderr
    assert sorted(path.name for path in cli.folder.iterdir()) == ["a", "taken.mage"]
    assert ((cli.folder / "a/run.mage").read_bytes(), (cli.folder / "taken.mage").read_text()) == (before, "mine")
    assert not cli.sessions()


def test_a_server_is_captured_while_it_runs(gpu):
    run = gpu.start("run", "--no-tui", "--name", "server", PROGRAMS / "inference_server.py")
    try:
        wait_for((gpu.folder / "serving").exists, "the server", 180)
        (gpu.folder / "profile").touch()
        gpu("capture", "last", "--seconds", 1, "--output", "second.mage")
        with open_session(gpu.sessions()[0]) as first:
            parent = first.info().parent or first.info().id
        wait_for(lambda: any("server-window-1" in note for note in report(gpu, parent)["notes"]), "the note")
        assert report(gpu, "last")["session"]["status"] == "running"
    finally:
        (gpu.folder / "stop").touch()
        told = run.communicate(timeout=60)[1]
    assert run.returncode == 0, told
    sizes = [256 * size for size in range(1, 51)]
    assert calls_by_size(report(gpu, "server-window-1")) == dict.fromkeys(sizes, 1)

    saved, whole = report(gpu, "second.mage"), report(gpu, "server")
    assert calls_by_size(whole)[16] == 20_000
    assert sorted(calls_by_size(saved)) == sizes
    assert kernel(saved, "double")["cost_source"] == "exact"
    assert not any("may be missing" in note for note in saved["notes"])
    # Its start is a Unix time, which places the window in the run only to a microsecond.
    with open_session(gpu.folder / "second.mage") as part, open_session(gpu.sessions()[0].with_stem(parent)) as all_of:
        shift_us = (part.info().started_at - all_of.info().started_at) * 1e6
        length_us, launches = part.info().elapsed_ns / 1000, part.metrics()
        ends = [each.start_us + each.duration_us - shift_us for each in all_of.metrics()]
    assert 1e6 <= length_us < 1.001e6
    assert sum(length_us - 1e6 + 1 < end < length_us - 1 for end in ends) <= len(launches)
    assert sum(length_us - 1e6 - 1 < end < length_us + 1 for end in ends) >= len(launches)


def test_a_live_capture_waits_for_launches_that_are_held_up(standin, ticking):
    capture = standin.start("capture", "last", "--seconds", 0.5, "--name", "part")
    assert "Capturing until" in capture.stderr.readline()
    (standin.folder / "hold").touch()
    wait_for((standin.folder / "held").exists, "the slow kernel")
    with standin.only_session() as session:
        long_after_ns = session.now_ns() + 2 * 10**9
        wait_for(lambda: session.is_complete_until(long_after_ns), "the window's end")
    assert capture.poll() is None, capture.communicate()
    (standin.folder / "held").unlink()
    capture.communicate(timeout=60)
    assert kernel(report(standin, "part"), "slow")["calls"] == 1


@pytest.mark.parametrize("ending", ["interrupt", "program"])
def test_an_early_end_saves_what_there_is(standin, ticking, ending):
    capture = standin.start(
        "capture", "last", "--seconds", 3600, "--name", "part", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    capture.stderr.readline()
    with standin.only_session() as session:
        later_ns = session.now_ns() + 2 * 10**8
        wait_for(lambda: session.arrived_ns() > later_ns, "launches")
    if ending == "interrupt":
        capture.send_signal(signal.SIGINT)
    else:
        (standin.folder / "stop").touch()
    told = capture.communicate(timeout=60)
    assert capture.returncode == 0, told
    assert ending == "program" or ticking.poll() is None
    saved = report(standin, "part")
    assert kernel(saved, "tick")["calls"] > 0
    assert saved["session"]["elapsed_us"] < 100e6
