import threading
from dataclasses import replace

from history.sessions import add_run

from mage_tui.api import history as api
from mage_tui.api.export import export
from mage_tui.store.history import history
from mage_tui.store.read.reader import SessionReader

MADE = {"git_commit": "c0ffee1" + "2" * 33, "git_dirty": True, "versions": (("cuda", "13.0"), ("torch", "2.11.0"))}


def test_list_shows_commits_and_notes_and_searches(cli, home):
    add_run(home, 2, made=MADE, annotation="wider\x1b tiles")
    add_run(home, 1, card="L4", name="small")
    header, row, note = cli("list", "C0FFEE", "tiles").stdout.splitlines()
    assert row[header.index("COMMIT") :].startswith("c0ffee1+ ")
    assert note == r"  # wider\x1b tiles"
    assert "No session matches" in cli("list", "c0ffee", "L4").stderr


async def test_search_and_preview(start, home):
    add_run(home, 2, {"gemm": [3000] * 3, "norm": [1000]}, made=MADE, name="first", annotation="[b]tiles[/]")
    add_run(home, 1, card="L4", name="second")
    async with start() as user:
        for word, name in (("l4", "second"), ("c0ffee1+", "first"), ("tiles", "first")):
            await user.press("escape", "slash", *word, "enter")
            await user.sees("1/1", f"▸{name}")
        await user.reads("gemm 90.0% 9.00 µs norm 10.0% 1.00 µs", "driver 580.95", "torch 2.11.0 · cuda 13.0")
        await user.reads("c0ffee122222, with uncommitted changes", "note [b]tiles[/]")


async def test_renaming_and_annotating(start, home):
    path = add_run(home, 1)
    async with start() as user:
        await user.sees(path.stem)
        await user.press("n", *"xa/n", "enter")
        await user.sees("Not renamed")
        await user.press("n", *"fax", "enter")
        await user.sees_cursor_on("fax")
        await user.press("a", *"no", "escape", "a", *"a/q", "enter")
        await user.reads("note a/q")
    session = history.read_entry(path).session
    assert (session.name, session.annotation) == ("fax", "a/q")


async def test_deleting_asks_first(start, home, cli):
    paths = [add_run(home, days, name=f"run{days}") for days in (1, 2, 3)]
    async with start() as user:
        await user.sees("run3")
        await user.press("x")
        await user.sees("Delete this session")
        await user.press("enter", "escape", "space", "j", "space", "x")
        await user.sees("Delete these 2 sessions")
        assert len(cli.sessions()) == 3
        await user.press("y")
        await user.stops_seeing("run3")
        await user.press("G", "x")
        await user.sees("is a bundled recording")
    assert cli.sessions() == [paths[1]]


async def test_a_kernel_across_runs(start, home):
    add_run(home, 7, {"gemm": [5000]}, name="elsewhere", command="python other.py")
    add_run(home, 6, {"gemm": [1000, 2000, 90_000], "triton_poi_add_1": [100]}, name="first")
    add_run(home, 5, {"gemm": [8000]}, name="larger", size=128)
    add_run(home, 4, {"gemm": [7000]}, name="counted", clock="ncu")
    add_run(home, 3, {"other": [1]}, name="without")
    add_run(home, 2, {"gemm": [6000]}, name="slow", card="L4")
    add_run(home, 1, {"gemm": [1500] * 9, "triton_poi_add_4": [110]}, name="latest")
    async with start(size=(120, 36)) as user:
        await user.sees("elsewhere")
        await user.press("p")
        await user.sees("4 of this command", "left out: 1 without it, 1 by another clock", "not comparable")
        assert "1.50 µs   -25.0%" in user.line_with("▸latest")
        assert "other shapes" in user.line_with("larger")
        assert "other GPU" in user.line_with("slow")
        assert (user.line_with("8.00 µs ┤").count("○"), user.line_with("1.50 µs ┤").count("●")) == (1, 1)
        await user.press("v")
        await user.sees("5 of any command", "elsewhere")
        await user.press("down")
        await user.sees("as triton_poi_add_1", "+10.0%")
        await user.press("left", "enter")
        await user.sees("history", "│▸first ")


def test_the_plot_s_figures_are_those_of_the_session_s_table(home, tmp_path):
    archive = api.SessionHistory()
    for entry in archive.entries():
        with SessionReader(history.find(entry.session.name)) as session:
            rows = {row.key: row for row in session.snapshot().rows if row.calls}
            export(session, path := tmp_path / f"{entry.session.name}.mage")
        kernels = archive.preview(entry).kernels
        assert len(kernels) == len(rows)
        # A file of an older format is upgraded at every read, so only one kernel is read from the recording itself.
        copy = replace(entry, path=str(path))
        for kernel, source in [(kernels[0], entry), *((each, copy) for each in kernels)]:
            (run,), row = archive.kernel_runs(kernel, [source]), rows[f"kernel {kernel.id}"]
            assert (run.calls, run.total_ns, run.median_ns, kernel.share) == (
                row.calls,
                row.total_ns,
                row.median_ns,
                row.share,
            )


async def test_the_newest_show_while_the_rest_is_read(start, home, monkeypatch):
    for days in (1, 2, 3):
        add_run(home, days, name=f"run{days}")
    may_go_on, entries = threading.Event(), history.entries
    monkeypatch.setattr(api, "A_SCREENFUL", 2)
    monkeypatch.setattr(history, "entries", lambda: may_go_on.wait(30) and entries())
    async with start() as user:
        await user.sees("run1", "run2", "looking for older ones")
        assert "run3" not in user.screen
        may_go_on.set()
        await user.sees("run3", "transformer")
