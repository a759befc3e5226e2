"""A folder of sessions as one, and counting by rank."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from driving import TESTS, kernel, wait_for
from terminal import Terminal
from windows.sample_sessions import figures, report, write_session

from mage_tui.snapshot import Query
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader
from mage_tui.store.read.selection import CUT_WINDOW

RANK = """
    import os, time
    from standin import cuda, nvtx
    rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
    cuda.init()
    def work(count):
        nvtx.push("work")
        for _ in range(count):
            cuda.launch("compute", 1_000_000, device=rank)
        nvtx.pop()
        cuda.launch("rest", 1000, device=rank)
        cuda.synchronize()
    work(100 * (rank + 1))
    while os.path.exists("pause"):
        time.sleep(0.02)
    work(1)
"""


def said(found, words):
    return any(words in note for note in found["notes"])


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_hosts_clocks_pids_cards_and_statuses_are_combined(cli):
    job = cli.folder / "job"
    write_session(job / "0.mage", range(0, 100, 2), rank=1)
    write_session(job / "1.mage", range(0, 40, 4), duration_ms=3, rank=0, at=1000.05, host="other", status="failed")
    with closing(sqlite3.connect(job / "1.mage")) as connection, connection:
        connection.execute("UPDATE session SET exit_code = 3, dropped = 5")
        connection.execute("""UPDATE session SET unfinished = '[{"name": "stuck", "pid": 7, "since_ns": 1}]'""")
    before, cli.environment["TMPDIR"] = contents(cli.folder), str(cli.folder)
    found = report(cli, "job")
    assert [kernel(found, "gemm")[key] for key in ("calls", "total_us", "median_us", "max_us")] == [60, 8e4, 1e3, 3e3]
    assert [found["session"][key] for key in ("status", "exit_code", "dropped")] == ["failed", 3, 5]
    assert (len(found["gpus"]), found["session"]["busy_share"]) == (2, pytest.approx(80 / 2 / 99))
    assert [(each["rank"], each["calls"]) for each in found["processes"]] == [(0, 10), (1, 50)]
    assert all(said(found, words) for words in ("clocks may differ", "Failed (3): 1.mage", "pid of another"))
    assert kernel(report(cli, "job", "--to", 0.052), "gemm")["calls"] == 26
    assert kernel(report(cli, "job", "--to", 0.054), "gemm")["calls"] == 28
    assert kernel(report(cli, "job", "--rank", 0), "gemm")["total_us"] == 3e4
    with SessionReader(job) as session:
        (stuck,) = session.snapshot().unfinished
        assert (stuck.pid, stuck.since_ns) == (found["processes"][0]["pid"], pytest.approx(50e6))
    assert contents(cli.folder) == before

    cli("capture", "job", "--from", 0.04, "--output", "job/part.mage")
    assert figures(report(cli, "job/part.mage")) == figures(report(cli, "job", "--from", 0.04))
    again = report(cli, "job")
    assert (figures(again), said(again, "part.mage is a window")) == (figures(found), True)


def test_totals_stay_exact_past_the_cap_and_a_shared_card_is_one(cli):
    write_session(cli.folder / "capped/0.mage", range(70_000), kept=5000)
    write_session(cli.folder / "capped/1.mage", range(100), card="b", pid=8)
    found = report(cli, "capped")
    assert (kernel(found, "gemm")["calls"], kernel(found, "gemm")["total_us"]) == (70_100, 70_100e3)
    assert [(each["rank"], each["calls"]) for each in found["processes"]] == [(0, 70_000), (1, 100)]
    alone = report(cli, "capped", "--rank", 0)
    assert (kernel(alone, "gemm")["calls"], CUT_WINDOW in alone["notes"]) == (70_000, False)
    write_session(cli.folder / "capped/2.mage", [5], pid=9)
    sharing = report(cli, "capped", "--rank", 0)
    assert (kernel(sharing, "gemm")["calls"], CUT_WINDOW in sharing["notes"]) == (70_000 - 65_536, True)
    assert sharing["session"]["busy_share"] is None

    write_session(cli.folder / "shared/a.mage", [0, 8], duration_ms=2)
    write_session(cli.folder / "shared/b.mage", [1], duration_ms=2, pid=8)
    found = report(cli, "shared")
    assert (len(found["gpus"]), found["session"]["busy_share"]) == (1, 0.5)


@pytest.mark.parametrize("source", [BUNDLED_FOLDER / "compiled_model.mage", TESTS / "store/formats/1.mage"])
def test_a_session_reads_the_same_from_a_folder(cli, source):
    (cli.folder / "job").mkdir()
    shutil.copy(source, cli.folder / "job/run.mage")
    merged, alone = report(cli, "job"), report(cli, source)
    assert figures(merged) == figures(alone)
    assert (merged["steps"], merged["findings"]) == (alone["steps"], alone["findings"])


def test_the_screen_opens_one_rank_of_a_folder_and_saves_it(cli):
    write_session(cli.folder / "job/0.mage", range(10))
    write_session(cli.folder / "job/1.mage", range(0, 861, 7), duration_ms=7, card="b")
    with Terminal(cli, "open", "job", "--rank", 1) as terminal:
        terminal.expect("gemm", "123", "7.00 ms", "--rank 1")
        terminal.type("C")
        (saved,) = wait_for(lambda: terminal.text() and cli.sessions(), terminal.text)
    found = report(cli, saved)
    assert (kernel(found, "gemm")["calls"], [each["name"] for each in found["gpus"]]) == (123, ["GPU b"])


def test_what_cannot_be_counted_is_named(cli):
    job = cli.folder / "job"
    job.mkdir()
    assert "holds no session that can be opened. It is empty" in cli("report", "job", status=2).stderr
    cli.write("job/foreign.mage", "not a session")
    assert "foreign.mage is not a mage-tui session" in cli("open", "job", status=2).stderr
    for name in ("good", "cut", "hollow"):
        write_session(job / f"{name}.mage", range(10), card=name)
    shutil.copy(job / "good.mage", job / "twin.mage")
    (job / "cut.mage").write_bytes((job / "cut.mage").read_bytes()[:5000])
    with closing(sqlite3.connect(job / "hollow.mage")) as connection:
        connection.execute("DROP TABLE range_names")
    cli.write("job/slurm.out", "text")
    found = report(cli, "job")
    assert (kernel(found, "gemm")["calls"], len(found["gpus"]), len(found["processes"])) == (10, 1, 1)
    for words in (
        "foreign.mage is not",
        "cut.mage is cut off",
        "hollow.mage is damaged",
        "twin.mage is a copy",
        ".out",
    ):
        assert said(found, words), words

    with closing(sqlite3.connect(job / "good.mage")) as connection, connection:
        connection.execute("UPDATE launch_chunks SET data = x'00'")
    assert "good.mage is damaged" in cli("report", "job", "--analyze", status=2).stderr


def test_the_tasks_of_a_job_are_followed_as_they_run(standin):
    script, pause, runs = standin.write("rank.py", RANK), standin.folder / "pause", []
    pause.touch()

    def start(rank):
        standin.environment |= {"SLURM_JOB_ID": "42", "SLURM_NTASKS": "2", "SLURM_PROCID": str(rank)}
        runs.append(standin.start("run", "--no-tui", "--output", "runs/{job}/task{rank}.mage", script))

    def calls(query=Query()):
        return {row.name: row.calls for row in session.snapshot(query).rows}

    try:
        start(0)
        wait_for(lambda: any(path.stat().st_size for path in standin.folder.glob("runs/42/*.mage")), "a session")
        with SessionReader(standin.folder / "runs/42") as session:
            wait_for(lambda: calls(Query(range="work")) == {"compute": 100}, calls)
            start(1)
            wait_for(lambda: calls() == {"compute": 300, "rest": 2}, calls)
            assert session.info().status == "running"
            pause.unlink()
            wait_for(lambda: session.info().status == "finished", "the end")
            assert (calls(), calls(Query(range="work"))) == ({"compute": 302, "rest": 4}, {"compute": 302})
            assert [(each.rank, each.calls) for each in session.processes()] == [(0, 103), (1, 203)]
    finally:
        pause.unlink(missing_ok=True)
        for run in runs:
            run.communicate(timeout=60)


def test_torchruns_ranks_are_known_without_a_process_group(standin):
    meeting = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    standin("run", "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, standin.write("rank.py", RANK))
    assert kernel(report(standin, "last"), "compute")["calls"] == 302
    for rank, card in enumerate(("Stand-in A", "Stand-in B")):
        found = report(standin, "last", "--rank", rank)
        assert kernel(found, "compute")["calls"] == 100 * (rank + 1) + 1
        assert [each["name"] for each in found["gpus"]] == [card]
    assert f"pid {found['processes'][0]['pid']}" in standin("open", "last", "--rank", 1).stdout
    assert "These have: rank 0 (pid " in standin("report", "last", "--rank", 2, status=2).stderr


def test_a_later_rank_replaces_the_launchers_and_one_held_twice_needs_a_pid(standin):
    write_session(standin.folder / "job/a.mage", [0], rank=0, pid=7)
    write_session(standin.folder / "job/b.mage", [0, 2], rank=0, pid=8, card="b")
    assert "--pid: rank 0 (pid 7), rank 0 (pid 8)" in standin("report", "job", "--rank", 0, status=2).stderr
    assert kernel(report(standin, "job", "--pid", 8), "gemm")["calls"] == 2

    standin.environment["RANK"] = "5"
    script = """
        import types
        from _mage_tui_agent import install, torch_patches
        from standin import cuda
        cuda.init()
        c10d = types.SimpleNamespace(_update_default_pg=lambda group: None)
        torch_patches.watch_rank(install.current.agent, c10d)
        c10d._update_default_pg(types.SimpleNamespace(rank=lambda: 1))
        cuda.launch("compute", 1000)
    """
    standin("run", standin.write("grouped.py", script))
    assert [each["rank"] for each in report(standin, "last")["processes"]] == [1]
