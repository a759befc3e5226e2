import gzip
import json

import pytest
from importers.traces import TRACE, event, launch, rows_of, snapshot_of, totals_of, write_trace

from mage_tui.errors import MageError
from mage_tui.importers.torch import json_stream

pytestmark = pytest.mark.slow

SPELLINGS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzip members": lambda text: gzip.compress(text[:5000].encode()) + gzip.compress(text[5000:].encode()),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "one line": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "sorted keys": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    "events first": lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    "a bare list": lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
    "inf": lambda text: text.replace('"queued": 0', '"queued": inf').encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_trace_is_told_by_its_content_however_it_is_spelled(tmp_path, spelling):
    (tmp_path / "profile.txt").write_bytes(written := SPELLINGS[spelling](TRACE.read_text()))
    assert written != TRACE.read_bytes()
    assert totals_of(tmp_path / "profile.txt") == totals_of(TRACE)


@pytest.mark.parametrize("block_bytes", [97, 1000, 4096])
def test_no_event_is_lost_between_blocks_whatever_its_name_holds(tmp_path, monkeypatch, block_bytes):
    names = ['a}, {"b', "c\\", 'd\\"]}', "[[[{", "µ"]
    events = [each for number in range(200) for each in launch(names[number % 5], 10 * number, 1.25)]
    trace = write_trace(tmp_path / "trace.json", events)
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", block_bytes)
    assert {row.full_name: (row.calls, row.total_ns) for row in snapshot_of(trace).rows} == dict.fromkeys(
        names, (40, 50_000)
    )


def test_a_range_holds_what_was_launched_in_it_and_not_what_ran_meanwhile(tmp_path):
    events = [*launch("early", 90, 2, delay_us=20), *launch("inside", 150, 3, delay_us=500), *launch("late", 210, 4)]
    trace = write_trace(tmp_path / "trace.json", [event("user_annotation", "forward", 100, 100), *events])
    assert totals_of(trace, range="forward") == {"inside": (1, 3000)}


def test_a_window_counts_from_the_start_of_the_trace(tmp_path):
    events = [each for number in range(10) for each in launch("add", 7e12 + 1e6 * number, 1.5)]
    assert totals_of(write_trace(tmp_path / "trace.json", events), window_ns=(2.5e9, 6.5e9)) == {"add": (4, 6000)}


def test_the_profilers_steps_are_steps(cli):
    events = [event("user_annotation", f"ProfilerStep#{number}", 1000 * number, 999) for number in range(1, 9)]
    events += [each for number in range(1, 9) for each in launch("add", 1000 * number + 10, 100.5)]
    steps = cli.report(write_trace(cli.folder / "trace.json", events))["steps"]
    assert (steps["count"] + steps["warm_up"], steps["median_us"]) == (8, 999)


def test_a_launch_without_a_time_is_counted_as_dropped(tmp_path):
    snapshot = snapshot_of(write_trace(tmp_path / "trace.json", [*launch("add", 1, 2.5), *launch("add", 10, -1)]))
    assert ([(row.calls, row.total_ns) for row in snapshot.rows], snapshot.session.dropped) == ([(1, 2500)], 1)


@pytest.mark.parametrize(("position", "shift_us"), [(0, 4e9), (20, 4e9), (20, -4e9), (39, -4e9)])
def test_a_launch_with_a_wild_time_is_counted_as_dropped(tmp_path, position, shift_us):
    pairs = [launch("add", 5e9 + 100 * number, 99.5) for number in range(40)]
    pairs[position][1]["ts"] += shift_us
    snapshot = snapshot_of(write_trace(tmp_path / "trace.json", [each for pair in pairs for each in pair]))
    assert (snapshot.rows[0].calls, snapshot.session.dropped) == (39, 1)
    assert snapshot.session.elapsed_ns < 5_000_000


def test_pauses_and_streams_that_lag_are_not_wild(tmp_path):
    events = []
    for number in range(9):
        events += launch("paused", 1.05e6 * (number // 4) + number, 0.5)
        events += launch("lagging", 1.05e6 * (number // 4) + number + 0.5, 0.5, delay_us=3e7, stream=8)
    snapshot = snapshot_of(write_trace(tmp_path / "trace.json", events))
    assert ([row.calls for row in snapshot.rows], snapshot.session.dropped) == ([9, 9], 0)


def test_copies_have_their_bytes(tmp_path):
    copy = event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 5, 10.5, pid=0, tid=7, device=0, bytes=4096)
    (row,) = rows_of(write_trace(tmp_path / "trace.json", [copy])).values()
    assert (row.kind, row.cost.bytes) == ("memcpy", 4096)


def test_amd_gives_some_grids_in_threads(cli):
    events = launch("Cijk_gemm", 1, 2.5, api="hipExtModuleLaunchKernel", grid=[1024, 2, 1], block=[256, 1, 1])
    report = cli.report(write_trace(cli.folder / "trace.json", events, hip_runtime_version=60342134))
    assert report["kernels"][0]["variants"][0]["grid"] == [4, 2, 1]


def test_a_folder_of_ranks_is_one_session_even_if_they_share_a_pid(cli):
    for rank in range(3):
        events = [each for number in range(rank + 1) for each in launch("add", 10 * number, 1.5)]
        write_trace(cli.folder / f"traces/{rank}.json", events, distributedInfo={"rank": rank})
    (cli.folder / "traces/copy.json").write_bytes((cli.folder / "traces/1.json").read_bytes())
    (cli.folder / "traces/notes.txt").write_text("warm-up left out")
    report = cli.report("traces")
    assert sorted((each["rank"], each["calls"]) for each in report["processes"]) == [(0, 1), (1, 2), (2, 3)]
    assert len(report["gpus"]) == 3
    assert "copy.json is left out" in report["notes"][0]
    assert "notes.txt" in report["notes"][1]
    assert json.loads(cli("report", "traces", "--rank", 2, "--format", "json").stdout)["kernels"][0]["calls"] == 3


def test_an_event_past_the_limit_is_refused(tmp_path):
    trace = write_trace(tmp_path / "trace.json", launch("k" * 2 * json_stream.MOST_EVENT_BYTES, 1, 2.5))
    with pytest.raises(MageError, match="an event or a header past the limit of 16 MiB"):
        snapshot_of(trace)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with write_trace(tmp_path / "trace.json", launch("add", 1, 2.5)).open("r+b") as sparse:
        sparse.truncate(json_stream.MOST_BYTES + 1)
    with pytest.raises(MageError, match="past the limit of 64 GiB"):
        snapshot_of(tmp_path / "trace.json")


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("block_bytes", [97, 1000, 1 << 20])
@pytest.mark.parametrize("name", ['{"mode": "fast", "n": "4"}(3): build', 'a 5" disk}]', '"', '{"name": "x"}, {"y"'])
def test_bare_quotes_in_the_name_of_a_frame_or_a_range(tmp_path, monkeypatch, name, block_bytes, indent):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", block_bytes)
    events = []
    for start_us in range(0, 1000, 100):
        events += [event(category, "@@", start_us, 50) for category in ("python_function", "user_annotation")]
        events += launch("work", start_us + 1, 20)
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"traceEvents": events, "schemaVersion": 1}, indent=indent).replace("@@", name))
    assert totals_of(path) == totals_of(path, range=name) == {"work": (10, 200_000)}
