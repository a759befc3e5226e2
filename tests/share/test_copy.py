import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from driving import PROGRAMS, TESTS, kernel, wait_for
from share.made import MS, Made, json_report
from tracing import H100
from windows.sample_sessions import figures, write_session

from mage_tui.records import Argument, Compilation, GpuProcess, GpuSample, Listing, Op, Provenance, Source
from mage_tui.store.format import chunks
from mage_tui.store.format.output_times import output_times, time_output
from mage_tui.store.read.reader import SessionReader

CODE = [Listing("ptx", "mov.u32 PRIVATE_CODE;")]
SOURCE = [b"PRIVATE_SOURCE", b"PRIVATE_GUARD", b"PRIVATE_SCRIPT", chunks.encode_listings(CODE)]
PATHS = [b"alice", b"my project", b"datasets", b"site-packages"]
OUTPUT = [b"PRIVATE_OUTPUT"]
IDENTITY = [b"node17", b"GPU-1234", b"bobs_job"]


@pytest.fixture
def private(tmp_path):
    folder, line = "/home/alice/my project", "python -c 'print(PRIVATE_SCRIPT)' --data=/datasets/a.bin --on node17"
    origin = Provenance((f"{folder}/bin/python",), folder, git_commit="abc", native_files=(f"{folder}/a.ncu-rep",))
    with Made(tmp_path / "run.mage", f"{line} '{folder}/b c.py' /home/alice", provenance=origin) as made:
        writer, op = made.writer, Op("aten.mm", (Argument("path", "str", value="/datasets/x"),), file=f"{folder}/m.py")
        made.launch(
            made.kernel("k", source=Source(f"{folder}/k.py", 1, "PRIVATE_SOURCE\n" * 999), code="c"), [(MS, MS)]
        )
        made.launch(made.kernel("gemm", "library", op=op), [(3 * MS, 2 * MS)])
        writer.add_listings("c", CODE)
        writer.add_event(Compilation("f", MS, 9, key=(("defined at", f"{folder}/f.py:3"),), reason="PRIVATE_GUARD"))
        writer.add_note("It could not read /opt/site-packages/x.py.")
        writer.add_note("It could not read /usr/site-packages/x.py.")
        writer.put_device(replace(H100, uuid="GPU-1234"))
        writer.add_sample(0, GpuSample(2 * MS, processes=(GpuProcess(99, "bobs_job", 5, False),)))
        writer.add_output(0, b"PRIVATE_OUTPUT\n" * 999)
        writer.update(host="node17.cluster")
    return made.path


@pytest.mark.parametrize("window", [[], ["--from", "0"]], ids=["whole", "window"])
@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ([], []),
        (["--no-source"], SOURCE + PATHS),
        (["--no-output"], OUTPUT),
        (["--anonymous"], SOURCE + PATHS + OUTPUT + IDENTITY),
    ],
)
def test_what_is_left_out_is_nowhere_in_the_bytes(export, private, tmp_path, window, options, gone):
    said = export(private, "--output", "copy.mage", *window, *options)
    data, everything = (tmp_path / "copy.mage").read_bytes(), SOURCE + PATHS + OUTPUT + IDENTITY
    assert {each for each in everything if each not in data} == {*gone, *OUTPUT * bool(window)}
    assert ("the host's name" in said, "source" in said) == (IDENTITY[0] not in gone, SOURCE[0] not in gone)
    kernels = json_report(tmp_path, "copy.mage")["kernels"]
    assert [(each["name"], each["total_us"]) for each in kernels] == [("gemm", 2000), ("k", 1000)]
    assert not list(tmp_path.glob("home/sessions/*"))


def test_an_anonymous_command_can_still_be_read_and_a_trace_hides_as_much(export, private, tmp_path):
    export(private, "--output", "copy.mage", "--anonymous")
    expected = "python -c HIDDEN --data=a.bin --on HIDDEN 'b c.py' /HIDDEN"
    assert json_report(tmp_path, "copy.mage")["session"]["command"] == expected
    export(private, "--output", "trace.json", "--anonymous")
    data = (tmp_path / "trace.json").read_bytes()
    assert json.loads(data)["otherData"]["command"] == expected
    assert [each for each in SOURCE + PATHS + OUTPUT + IDENTITY if each in data] == []


def test_what_was_deleted_or_added_by_hand_does_not_come_along(export, run_file, tmp_path):
    with closing(sqlite3.connect(run_file)) as database:
        database.executescript("CREATE TABLE mine (x); INSERT INTO mine VALUES ('PRIVATE')")
    export(run_file, "--output", "copy.mage")
    assert b"PRIVATE" not in (tmp_path / "copy.mage").read_bytes()


@pytest.mark.parametrize("session", ["three_mistakes", "transformer", TESTS / "store/formats/1.mage"])
def test_a_whole_copy_reports_the_same(export, tmp_path, session):
    # This loss is in no module, so only its lines tell which ops belong to it.
    needs_lines = ["Looks like a cross-entropy loss, unfused"] * (session == "transformer")
    export(session, "--output", "copy.mage")
    export(session, "--output", "bare.mage", "--anonymous")
    original = json_report(tmp_path, session)
    assert json_report(tmp_path, "copy.mage") == original
    bare = json_report(tmp_path, "bare.mage")
    for field in ("name", "calls", "total_us", "p99_us", "flops", "roof_share"):
        assert [each[field] for each in bare["kernels"]] == [each[field] for each in original["kernels"]]
    kept = [each for each in original["findings"] if each["title"] not in needs_lines]
    assert [(each["rule"], each["title"]) for each in bare["findings"]] == [
        (each["rule"], each["title"]) for each in kept
    ]


def test_output_keeps_its_times_for_a_replay(export, tmp_path):
    with Made(tmp_path / "run.mage") as made:
        time_output(made.writer.connection)
        made.writer.add_output(0, b"hello")
    for options, expected in (([], [(1000 * MS, 5)]), (["--no-output"], [])):
        export(made.path, "--output", "copy.mage", "--force", *options)
        with closing(sqlite3.connect(tmp_path / "copy.mage")) as copy:
            assert output_times(copy) == expected


def test_a_window_and_a_folder(export, tmp_path):
    export("three_mistakes", "--from", "9", "--to", "10", "--format", "session", "--output", "part")
    window = json_report(tmp_path, "three_mistakes", "--from", "9", "--to", "10")
    assert figures(json_report(tmp_path, tmp_path / "part")) == figures(window)
    assert window["kernels"]

    for rank in (0, 1):
        write_session(tmp_path / f"job/{rank}.mage", range(5 + rank), card=str(rank), rank=rank)
    export("job", "--output", "job.mage")
    assert json_report(tmp_path, "job.mage") == json_report(tmp_path, "job")
    export("job", "--rank", "1", "--output", "one.mage")
    assert kernel(json_report(tmp_path, "one.mage"), "gemm")["calls"] == 6


def test_a_real_run_while_it_goes_on(standin):
    script = f"""
        import sys
        sys.path.append({str(PROGRAMS)!r})
        from rig import ones, tl, triton

        @triton.jit
        def mine(x_ptr):
            tl.store(x_ptr, 1.0)  # PRIVATE_SOURCE

        mine[(1,)](ones(8))
        input()
        mine[(1,)](ones(8))
    """
    run = standin.start("run", standin.folder / standin.write("program.py", script))
    try:
        with standin.only_session() as live:
            wait_for(lambda: live.info().calls, "a launch", 120)
        standin("export", "last", "--output", "copy.mage", "--no-source")
        with SessionReader(standin.folder / "copy.mage") as copy:
            assert (copy.info().status, copy.metrics()[0].source) == ("lost", None)
            assert "while the program still ran" in " ".join(copy.snapshot().notes)
    finally:
        run.communicate("\n", timeout=120)
    assert (run.returncode, kernel(standin.report(), "mine")["calls"]) == (0, 2)
    for private in (b"PRIVATE_SOURCE", bytes(standin.folder)):
        assert private in standin.sessions()[0].read_bytes()
        assert private not in (standin.folder / "copy.mage").read_bytes()
