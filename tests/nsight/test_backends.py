"""`run --backend`, on stand-ins for the tools, and on the real nsys where there is one."""

import os
import signal
import stat
from pathlib import Path

import pytest
from driving import kernel, wait_for
from nsight.tools import executable, launch_counts
from terminal import Terminal

from mage_tui.backends import ncu
from mage_tui.backends.external_tool import tool_of
from mage_tui.importers import nsight_tools
from mage_tui.launch.run_again import same_options
from mage_tui.launch.setup_checks import Check
from mage_tui.store.read.reader import SessionReader

WAITER = """
    import os, signal, sys, time
    signal.signal(signal.SIGUSR1, lambda *_: print("warned", flush=True))
    print("ready", os.getpid(), os.getppid(), flush=True)
    time.sleep(60)
"""


def notes(cli):
    return " ".join(cli.report()["notes"])


def test_both_tools_give_the_same_launches_and_keep_their_reports(cli, tools):
    reports = {}
    for tool in ("nsys", "ncu"):
        result = cli("run", "--backend", tool, "app.py")
        assert (result.stdout, "scale_add" in result.stderr) == ("trained\n", True)
        reports[tool] = report = cli.report()
        session = report["session"]
        assert (session["clock"], session["status"], session["command"]) == (tool, "finished", "python app.py")
        (native,) = map(Path, session["native_files"])
        assert (native.name, stat.S_IMODE(native.stat().st_mode)) == (f"{session['id']}.{tool}-rep", 0o600)
        assert launch_counts(cli.report(native)) == launch_counts(report)
    assert launch_counts(reports["nsys"]) == launch_counts(reports["ncu"])
    assert list(launch_counts(reports["ncu"]).values()) == [3, 3, 3]
    assert kernel(reports["ncu"], "scale_add")["cost_source"] == "counters"
    assert not any("limit" in note for note in reports["ncu"]["notes"])
    nsys, of_ncu = tools.recordings()
    assert {"--cuda-graph-trace=node", "--discard-environment=true", "--kill=none"} <= set(nsys)
    assert of_ncu[of_ncu.index("--clock-control") + 1] == "none"


def test_the_program_keeps_its_input_arguments_environment_and_status(cli, tools):
    cli.environment["TMPDIR"] = "/tmp"
    result = cli(
        "run", "--backend", "nsys", "--", "sh", "-c", 'cat; echo "$0 $TMPDIR"; exit 7', "%p 'a'", stdin="in ", status=7
    )
    assert result.stdout == "in %p 'a' /tmp\n"
    assert (cli.report()["session"]["exit_code"], kernel(cli.report(), "scale_add")["calls"]) == (7, 3)


def test_signals_reach_the_program_once_and_the_report_survives(cli, tools):
    with cli.start("run", "--backend", "ncu", cli.write("waiter.py", WAITER), start_new_session=True) as run:
        _, *others = run.stdout.readline().split()
        os.kill(run.pid, signal.SIGUSR1)
        assert run.stdout.readline() == "warned\n"
        # As a scheduler does: to every process of the job.
        os.killpg(run.pid, signal.SIGUSR1)
        for pid in others:
            os.kill(int(pid), signal.SIGUSR1)
        assert run.stdout.readline() == "warned\n"
        os.killpg(run.pid, signal.SIGTERM)
        assert (run.communicate()[0], run.returncode) == ("", -signal.SIGTERM)
    report = cli.report()
    assert (report["session"]["status"], kernel(report, "scale_add")["calls"]) == ("killed", 3)


def test_a_detached_run_shows_progress_and_can_be_stopped(cli, tools):
    cli("run", "--detach", "--backend", "ncu", cli.write("waiter.py", WAITER))
    with cli.only_session() as session:
        wait_for(lambda: session.info().progress == "ncu is at launch 9 of at most 100.", session.info)
        wait_for(lambda: b"ready" in session.output().data, "the program")
        cli("stop", "last")
        wait_for(lambda: session.info().status == "killed", session.info)
        assert (session.info().calls, b"KeyboardInterrupt" in session.output().data) == (9, True)


def test_on_the_screen(cli, tools):
    with Terminal(cli, "run", "--backend", "nsys", cli.write("ask.py", "input('go on?')")) as terminal:
        terminal.expect("nsys is recording", "Kernels show when the program ends", "go on?")
        terminal.type("i\r")
        terminal.expect("scale_add", "finished")
        terminal.type("\x03")
        status, left = terminal.finish()
    assert (status, "scale_add" in left) == (0, True)


@pytest.mark.parametrize(
    ("options", "calls", "note"),
    [
        (["--launch-limit", "4"], 4, "stopped at the launch limit of 4"),
        (["--launch-limit", "3", "--kernel", "scale"], 3, "Only kernels whose symbols match scale"),
        (["--launch-limit", "0", "--launch-skip", "7"], 2, "skipped the first 7"),
        (["--kernel", "absent"], 0, "no launch matched the kernel filter absent"),
    ],
)
def test_filters_and_the_limit(cli, tools, options, calls, note):
    cli("run", "--backend", "ncu", *options, "app.py")
    with cli.only_session() as session:
        said = " ".join(session.snapshot().notes)
        assert (session.info().calls, note in said, "stopped at" in said) == (calls, True, "stopped at" in note)


@pytest.mark.parametrize(
    ("tool", "mode", "status", "words"),
    [
        ("ncu", "refused", 0, "NVreg_RestrictProfilingToAdminUsers=0"),
        ("ncu", "no driver", 2, "ncu found no CUDA driver"),
        ("nsys", "empty", 0, "echo CuptiUseRawGpuTimestamps=false"),
        ("nsys", "no importer", 0, "Install libdw1 and libelf1"),
        ("nsys", "cut off", 0, "The file may be cut off"),
    ],
)
def test_a_failure_has_its_cause_and_cure(cli, tools, tool, mode, status, words):
    tools.fail(mode)
    cli.environment["WSL_DISTRO_NAME"] = "Ubuntu"
    assert words in " ".join(cli("run", "--backend", tool, "app.py", status=status).stderr.split())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backend", "nsys", "--kernel", "k"], "go with --backend ncu"),
        (["--backend", "ncu", "--kernel", "("], "not a regular expression"),
        (["--backend", "ncu", "--ops"], "only with the default backend"),
        (["--backend", "ncu", "--output", "mine.mage"], "mine.ncu-rep exists"),
        (["--backend", "ncu", "--attach-to", "transformer"], "cannot be written to"),
    ],
)
def test_mistakes_show_before_the_program_starts(cli, tools, options, words):
    cli.write("mine.ncu-rep", "the user's")
    assert words in cli("run", *options, "app.py", status=2).stderr
    assert (tools.recordings(), cli.sessions(), (cli.folder / "mine.ncu-rep").read_text()) == ([], [], "the user's")


def test_a_missing_tool(cli):
    cli.environment["MAGE_TUI_NCU"] = "/nowhere/ncu"
    (cli.folder / "theirs").write_bytes(b"NVR\0")
    for command in (["run", "--backend", "ncu", "--", "true"], ["report", "./theirs"]):
        assert "Install NVIDIA Nsight Compute, or give its path" in cli(*command, status=2).stderr


@pytest.fixture
def bare(tmp_path, monkeypatch):
    for name in ("MAGE_TUI_NSYS", "MAGE_TUI_NCU", "CUDA_HOME", "CUDA_PATH", "WSL_DISTRO_NAME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(nsight_tools, "USUAL_FOLDERS", (f"{tmp_path}/compute/*",))
    return tmp_path


def test_the_newest_in_a_usual_folder_is_found_with_the_nsys_inside_it(bare):
    assert nsight_tools.locate("ncu") is None
    executable(bare / "compute/2025.9/ncu", "")
    newest = executable(bare / "compute/2025.10/ncu", "")
    inside = executable(bare / "compute/2025.10/host/target-linux-x64/nsys", "")
    assert (nsight_tools.locate("ncu"), nsight_tools.locate("nsys")) == (newest, inside)
    on_path = executable(bare / "bin/nsys", "")
    assert nsight_tools.locate("nsys") == on_path


def test_doctor_knows_each_trouble(bare, monkeypatch):
    def diagnosed(name):
        return Check(name, *tool_of(name).diagnose())

    assert (diagnosed("ncu").verdict, "MAGE_TUI_NCU" in diagnosed("ncu").fix) == ("missing", True)
    executable(bare / "compute/1/ncu", "echo Version 2025.3.1.0")
    monkeypatch.setattr(ncu, "DRIVER_SETTINGS", bare / "params")
    assert (diagnosed("ncu").verdict, diagnosed("ncu").finding[:10]) == ("ok", "2025.3.1.0")
    (bare / "params").write_text("RmProfilingAdminOnly: 1\n")
    monkeypatch.setattr(ncu, "ADMIN_CAPABILITIES", 0)
    assert "ERR_NVGPUCTRPERM" in diagnosed("ncu").fix

    executable(bare / "compute/1/host/target-linux-x64/nsys", f"echo {bare}/nsys.ini")
    monkeypatch.setenv("WSL_DISTRO_NAME", "Ubuntu")
    assert "CuptiUseRawGpuTimestamps=false" in diagnosed("nsys").fix
    (bare / "nsys.ini").write_text("CuptiUseRawGpuTimestamps=false\n")
    assert diagnosed("nsys").verdict == "ok"
    complaint = "echo 'error while loading shared libraries: libdw.so.1: cannot open shared object file' >&2; exit 127"
    executable(bare / "compute/1/host/linux-desktop-x64/QdstrmImporter", complaint)
    assert ("lacks libdw.so.1" in diagnosed("nsys").finding, "libdw1" in diagnosed("nsys").fix) == (
        True,
        True,
    )


def test_the_real_nsys_on_a_program_without_kernels(cli):
    if (nsys := nsight_tools.locate("nsys")) is None:
        pytest.skip("needs nsys")
    cli.environment["MAGE_TUI_NSYS"] = nsys
    result = cli("run", "--backend", "nsys", "--", "sh", "-c", "cat; kill -SEGV $$", stdin="only this", status=139)
    assert (result.stdout, "nsys saw no kernels" in notes(cli)) == ("only this", True), result.stderr
    assert Path(cli.report()["session"]["native_files"][0]).read_bytes().startswith(b"NVIDIA")


def test_runs_under_other_filters_are_not_compared_and_a_rerun_keeps_them(cli, tools):
    cli("run", "--backend", "ncu", "--name", "all", "app.py")
    (unfiltered,) = cli.sessions()
    filters = ["--kernel", "scale_add", "--launch-limit", "2"]
    assert "previous run" not in cli("run", "--backend", "ncu", *filters, "app.py").stderr
    assert "ncu measured different launches" in cli("diff", "all", "last", "--fail-above", "5", status=2).stderr
    with SessionReader(*set(cli.sessions()) - {unfiltered}) as session:
        cli("run", *same_options(session.info()), "app.py")
    before, again = ([word for word in call if "mage-tui-" not in word] for call in tools.recordings()[-2:])
    assert before == again
