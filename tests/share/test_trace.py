import gzip
import json
import random
from collections import Counter, defaultdict

import pytest
from share.made import COUNTERS, HOSTILE, MS, Made, json_report

from mage_tui.errors import MageError
from mage_tui.records import GpuSample
from mage_tui.store.read import ordered_stream


class Trace:
    def __init__(self, text):
        whole = json.loads(text, parse_constant=pytest.fail)
        self.events, self.about = whole["traceEvents"], whole["otherData"]
        self.tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in self.events if e["name"] == "thread_name"}
        self.processes = {e["pid"]: e["args"]["name"] for e in self.events if e["name"] == "process_name"}
        self.check_that_perfetto_keeps_all()

    def slices(self, *categories):
        return [each for each in self.events if each["ph"] == "X" and each["cat"] in categories]

    def spans(self, category):
        return [(each["name"], *span_of(each)) for each in self.slices(category)]

    def check_that_perfetto_keeps_all(self):
        """It drops what starts below 0, crosses another slice of its track, or lies too deep."""
        stacks = defaultdict(list)
        assert all(each.get("ts", 0) >= 0 for each in self.events)
        for each in sorted((each for each in self.events if each["ph"] == "X"), key=lambda each: each["ts"]):
            (start, end), ends = span_of(each), stacks[each["pid"], each["tid"]]
            while ends and ends[-1] <= start:
                ends.pop()
            assert not ends or (end <= ends[-1] and each["cat"] != "kernel" and len(ends) < 255), each
            ends.append(end)
        assert stacks.keys() == self.tracks.keys()


def span_of(event):
    return round(event["ts"] * 1000), round(event["ts"] * 1000) + round(event["dur"] * 1000)


@pytest.fixture
def traced(export, tmp_path):
    def trace(*arguments):
        export(*arguments, "--output", "trace.json", "--force")
        return Trace((tmp_path / "trace.json").read_bytes())

    return trace


@pytest.mark.parametrize("window", [[], ["--from", "24", "--to", "24.5"], ["--range", "Optimizer.step*"]])
def test_it_has_the_launches_that_the_report_counts(traced, tmp_path, window):
    trace, kernels = traced("compiled_model", *window), json_report(tmp_path, "compiled_model", *window)["kernels"]
    counted = trace.slices("kernel", "gpu_memcpy", "gpu_memset")
    assert Counter(each["name"] for each in counted) == sum(
        (Counter({k["name"]: k["calls"]}) for k in kernels), Counter()
    )
    assert sum(each["dur"] for each in counted) == pytest.approx(sum(k["total_us"] for k in kernels), abs=0.01)
    assert len(trace.slices("tuning")) == sum(k["autotune_calls"] for k in kernels)
    assert counted
    assert any(each["name"].startswith("compile ") for each in trace.slices("host")) == (not window)


def test_launches_have_shapes_and_costs_and_gzip_goes_by_the_suffix(export, traced, tmp_path):
    trace = traced("three_mistakes")
    (row,) = [each for each in json_report(tmp_path, "three_mistakes")["kernels"] if each["name"] == "normalize"]
    arguments = next(each["args"] for each in trace.events if each["name"] == "normalize")
    assert (arguments["grid"], arguments["flops"], arguments["bytes"]) == ([65536, 1, 1], row["flops"], row["bytes"])
    assert arguments["arguments"].startswith("x_ptr=bf16[")
    export("three_mistakes", "--output", "trace.json.gz")
    assert gzip.decompress((tmp_path / "trace.json.gz").read_bytes()) == (tmp_path / "trace.json").read_bytes()


def test_overlaps_get_tracks_of_their_own_even_across_chunks(traced, tmp_path, monkeypatch):
    monkeypatch.setattr(ordered_stream, "BATCH", 1)
    chance, spans = random.Random(1), []
    with Made(tmp_path / "run.mage", kept=16 * 200) as made:
        for _ in range(10):
            spans += (batch := [(chance.randrange(-500, 10**5), chance.randrange(300)) for _ in range(200)])
            made.launch(made.kernel("k", "memcpy"), batch)
            made.writer.commit()
        for number in range(400):
            made.range("deep", (number, 10**5 - number), (10**4 + number, 10**5 - number))
            made.range("crossing", (10**5 + number, 2 * 10**5 + number), (10**5 + number, 10**6 + number))
    trace, shift = traced("run.mage"), -min(spans)[0]
    assert sorted(trace.spans("gpu_memcpy")) == sorted(("k", at + shift, at + shift + ns) for at, ns in spans)
    assert len(trace.slices("range")) == 800
    most_at_once = max(sum(at <= moment < at + ns for at, ns in spans) for moment, _ in spans)
    assert most_at_once <= sum("stream 7" in name for name in trace.tracks.values()) <= most_at_once + 1
    assert "later than the session's" in trace.about["notes"][-1]


def test_ranks_streams_ranges_and_sensors(traced, tmp_path):
    with Made(tmp_path / "run.mage") as made:
        for pid, rank in ((10, 0), (0, 1)):
            made.writer.add_rank(pid, rank)
            made.launch(made.kernel("k"), [(100 * MS, MS), (200 * MS, MS), (300 * MS, MS)], pid=pid, stream=7 + rank)
        made.range("job", (MS,), (0,))
        made.range("step", (5 * MS, 6 * MS), (1, 4))
        made.writer.add_sample(0, GpuSample(150 * MS, utilization=0.25, power_w=300.5))
        made.writer.add_sample(0, GpuSample(250 * MS, utilization=0.5))
    trace = traced("run.mage")
    assert {(trace.processes[pid], name) for (pid, _), name in trace.tracks.items()} == {
        *(("rank 0", name) for name in ("GPU 0 stream 7", "ranges on the GPU", "ranges on the host")),
        ("rank 1", "GPU 0 stream 8"),
    }
    assert trace.spans("gpu_range") == [("job", 100 * MS, 301 * MS), ("step", 200 * MS, 301 * MS)]
    assert trace.spans("range") == [("job", MS, 1000 * MS), ("step", 5 * MS, 6 * MS)]
    readings = [(each["ts"], *each["args"].items()) for each in trace.events if each["ph"] == "C"]
    assert readings == [(15e4, ("utilization (%)", 25)), (15e4, ("power (W)", 300.5)), (25e4, ("utilization (%)", 50))]

    assert list(traced("run.mage", "--rank", "1").tracks.values()) == ["GPU 0 stream 8"]
    part = traced("run.mage", "--pid", "10", "--from", "0.19", "--to", "0.26")
    assert part.spans("range") == [("job", 190 * MS, 260 * MS)]
    assert [each["ts"] for each in part.events if each["ph"] == "C"] == [25e4]


def test_names_survive_and_counters_are_labelled(traced, hostile):
    trace = traced(hostile)
    assert {each["name"] for each in trace.slices("kernel")} == set(HOSTILE)
    assert trace.slices("kernel")[0]["args"]["measured by ncu"]["launches measured"] == str(COUNTERS.launches)
    assert (trace.about["commit"], trace.about["annotation"]) == ("0123456789abcdef", " ".join(HOSTILE))


def test_it_says_when_the_cap_has_taken_launches(export, tmp_path):
    with Made(tmp_path / "run.mage", kept=32) as made:
        for number in range(20):
            made.launch(made.kernel("k"), [(number * MS + each * 1000, 10) for each in range(4)])
            made.writer.commit()
    said = export("run.mage", "--output", "trace.json")
    assert "of 32 launches" in said
    assert "past the cap" in said
    assert "past the cap" in Trace((tmp_path / "trace.json").read_bytes()).about["notes"][0]


def test_ncu_has_no_timeline_to_trace(export, tmp_path):
    with Made(tmp_path / "ncu.mage", clock="ncu") as made:
        made.launch(made.kernel("k"), [(0, 2500)])
    with pytest.raises(MageError, match="no timeline"):
        export("ncu.mage", "--output", "trace.json")
    assert not (tmp_path / "trace.json").exists()
