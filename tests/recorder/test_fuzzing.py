"""Whatever one process sends, the recorder lives, the session opens, and another process's figures are right."""

import copy
import itertools
import json
import os
import struct
import tempfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recorder.bench import Bench, event_frame

from mage_tui.agent import wire
from mage_tui.api.reports import report
from mage_tui.recorder.agent_events import EVENTS
from mage_tui.recorder.frames import RECORD, FrameSplitter
from mage_tui.recorder.gap_tracker import CUT_SHORT
from mage_tui.snapshot import Query

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 50))
fuzz = settings(
    derandomize=True, deadline=None, database=None, max_examples=EXAMPLES, suppress_health_check=list(HealthCheck)
)

COST = {"flops": 1.0, "bytes": 2.0, "source": "exact", "flops_by_type": [["fp32", 1.0]], "matmul_flops": 0.0}
STRIDED = {"argument": "x", "stride_bytes": 64, "used_share": 0.125, "requested_bytes": 8.0}
EVENT = {"kernel": "other", "start_ns": 100, "duration_ns": 50, "key": [["n", "1"]]}
CALL = {"kernel": 1, "grid": [1, 1, 1], "arguments": [{"name": "x", "dtype": "fp32", "shape": [8], "value": None}]}
KERNEL = {"id": 1, "name": "other", "source": {"file": "f.py", "line": 1, "text": "pass"}, "constexprs": [["B", "1"]]}
KERNEL |= {"warps": 4, "stages": 1, "ctas": 1, "warp_size": 32, "registers": 8, "spills": 0, "shared_bytes": 0}
MATRIX = [wire.WORD_TENSOR, 15, 1, 1, 0, 2, 8, 8, 8, 1]
PRODUCT = {"id": 1, "name": "aten.mm.default", "arguments": [["self", "Tensor"], ["mat2", "Tensor"]]}
LINES = {"file": "f.py", "line": 1, "user_file": "g.py", "user_line": 2}
MEMORY = {"start_ns": 100, "ordinal": 0, "allocated_bytes": 8, "reserved_bytes": 9}


def record(correlation, **fields):
    usual = dict.fromkeys(RECORD.names, 0) | {"grid": [1, 1, 1], "block": [128, 1, 1], "name": 2, "registers": 8}
    return usual | {"start": 1000 * correlation, "end": 1000 * correlation + 500, "correlation": correlation, **fields}


def mark(correlation, kind, bits):
    return record(correlation, kind=3, bytes=kind << 62 | bits)


RECORDS = [
    mark(1, 2, 3 << 44 | 1 << 32),
    record(2),
    mark(3, 1, 1 << 32 | 4),
    record(4, name=3),
    mark(5, 1, 2 << 32 | 5),
    record(6, graph=9, graph_node=9 << 32),
    mark(7, 1, 0),
    record(8, kind=1, name=3, bytes=64),
    mark(9, 3, 3 << 44 | 1 << 32 | 9),
    record(10, kind=4),
]
# A process that uses every type of frame, and uses each description after it.
CONVERSATION = [
    (wire.STARTED, wire.NUMBER, [130001]),
    (wire.NOTE, "text", ["a note"]),
    (wire.DEVICE, wire.DEVICE_FIELDS, [0, 9, 0, 132, b"u" * 16, b"NVIDIA H100 80GB HBM3"]),
    (wire.L2_SIZE, wire.L2_SIZE_FIELDS, [0, 50 << 20]),
    (wire.NAME, wire.NAME_ID, [2, "other"]),
    (wire.NAME, wire.NAME_ID, [3, "_Z4fillv"]),
    (wire.RANGE_DOMAIN, wire.NAME_ID, [3, "domain"]),
    (wire.STREAM, wire.NUMBER, [99]),
    (wire.SENDER, wire.NUMBER, [7]),
    ("rank", "json", {"rank": 1}),
    ("kernel", "json", KERNEL),
    ("call", "json", {"id": 2, **CALL, "flops": 1.0, "bytes": 4.0}),
    ("call", "json", {"id": 3, **CALL, "counted": {**COST, "requested_bytes": 8.0, "strided": STRIDED}}),
    ("op schema", "json", PRODUCT),
    ("op place", "json", {"id": 2, **LINES, "layer": "a.0", "module": "M", "phase": "forward"}),
    (wire.OP, struct.Struct("<IIIII" + 30 * "q"), [4, 1, 2, 0, 160, *MATRIX * 3]),
    ("survey", "json", {"start_ns": 100, "duration_ns": 5000}),
    ("host place", "json", {"number": 1, "start_ns": 100, **LINES, "stack": ["f (f.py:1)"]}),
    ("host samples", "json", {"start_ns": 2600, "duration_ns": 6000, "offsets_us": [0, 6], "places": [1, 1]}),
    ("memory sample", "json", {**MEMORY, "peak_allocated_bytes": 8, "peak_reserved_bytes": 9, "step": 1}),
    ("memory snapshot", "json", {**MEMORY, "reason": "growth", "holders": [{"bytes": 8, "blocks": 1, **LINES}]}),
    ("graph", "json", {"id": 5, "nodes": [[0, [1, 1, 1], 3, 4, 0]]}),
    ("tuning", "json", {**EVENT, "trials": [{"config": "B=1", "duration_ns": 5.0}], "winner": "B=1"}),
    ("compilation", "json", {**EVENT, "compiler": "triton", "reason": "why"}),
    (wire.TUNING, wire.TUNING_FIELDS, [7, 10, 1]),
    (wire.TUNING, wire.TUNING_FIELDS, [7, 20, 0]),
    (wire.REQUEST, wire.REQUEST_FIELDS, [7, 100]),
    (wire.LOG, "numbers", [7, 2, 110, -5, 120, 0, 130]),
    (wire.WATERMARK, wire.NUMBER, [30_000]),
    (wire.ACTIVITY, "records", [7, 100, 20_000, *RECORDS]),
    (wire.TIMED, wire.TIMED_FIELDS, [3, 12_000, 300, 0, 0]),
    (wire.RANGE, wire.RANGE_FIELDS, [11_000, 13_000, "timed"]),
    (wire.DROPPED, wire.NUMBER, [1]),
    (wire.DROPPED, "numbers", [1, 21_000, 22_000]),
    (wire.GAP, "numbers", [23_000, 0, "a cause"]),
    (wire.GAP, "numbers", [23_000, 24_000, "a cause"]),
    (wire.DRAINED, wire.NUMBER, [40_000]),
    (wire.REQUEST, wire.REQUEST_FIELDS, [7, 50_000]),
    (wire.PENDING, "records", [7, 50_000, 60_000, record(51), record(52, start=0, end=0), mark(53, 2, 3 << 44)]),
]
CONVERSATION = [(kind, layout, json.loads(json.dumps(values)) if layout == "json" else values)
                for kind, layout, values in CONVERSATION]  # fmt: skip

NUMBERS = [0, 1, -1, 5, 2**16, 2**31 - 1, 2**32 - 1, 2**53, 2**62, 2**63 - 1, -(2**63), 2**63, 10**400]
FLOATS = [0.0, -1.0, 5e-324, 1.7e308]
TEXTS = ["", "\x1b]0;title\x07[/b]\n\0", "_Z" + "N" * 5000, "\ud800", "*", "triton_poi_"]


def fitted(number, dtype):
    return np.array(number % 2**64, np.uint64).astype(dtype).item()


def encoded(layout, values):
    text = "".join(value for value in values if isinstance(value, str)).encode(errors="surrogatepass")
    fields = [value for value in values if not isinstance(value, str | dict)]
    if layout == "records":
        records = np.zeros(len(values) - 3, RECORD)
        for name in RECORD.names:
            column = np.array([each[name] for each in values[3:]], object)
            records[name] = (column % 2**64).astype(np.uint64)
        return encoded("numbers", fields) + records.tobytes()
    if layout in ("numbers", "text"):
        return np.array([fitted(each, "<i8") for each in fields], "<i8").tobytes() + text
    codes = layout.format[1:]
    fields = [each if isinstance(each, bytes) else fitted(each, codes[at]) for at, each in enumerate(fields)]
    return layout.pack(*fields) + text


def leaves(value, path):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from leaves(value[key], (*path, key))
    else:
        yield path, value


def hostile_values(layout, usual):
    if isinstance(usual, bytes):
        return [b"", b"\xff" * 96]
    if isinstance(usual, str) or usual is None:
        return TEXTS
    return [*NUMBERS, *FLOATS, None] if layout == "json" else NUMBERS


CHANGES = [
    (path, value)
    for at, (_, layout, values) in enumerate(CONVERSATION)
    for path, usual in leaves(values, (at,))
    for value in hostile_values(layout, usual)
]


def frames_with(changes):
    contents = [copy.deepcopy(values) for _, _, values in CONVERSATION]
    for path, value in changes:
        holder = contents
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
    pairs = zip(CONVERSATION, contents, strict=True)
    return [
        event_frame(kind, values) if layout == "json" else wire.frame(kind, encoded(layout, values))
        for (kind, layout, _), values in pairs
    ]


def survive(frames):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder)
        with bench.connect(wire.COLLECTOR, pid=6) as other:
            other.sendall(b"".join(frames))
        bench.buffer(100, 200, [42])
        with bench.finish() as session:
            texts = [report(session, form, analyze=form == "table") for form in ("json", "table", "csv")]
            assert "\x1b" not in "".join(texts)
            session.timeline(Query(), None, 80)
            session.snapshot(Query("variant", range="*"))
            assert [each.duration_us for each in session.metrics() if each.pid == 5] == [0.042]
        return json.loads(texts[0]), bench.notes


def test_the_conversation_has_every_type_of_frame_and_is_understood():
    types = {wire.NOTE, wire.RANGE_DOMAIN, *range(wire.DROPPED, wire.SENDER + 1), *EVENTS}
    types |= {wire.LOG, wire.WATERMARK, wire.TIMED, wire.TUNING, wire.RANGE, wire.OP}
    assert {kind for kind, _, _ in CONVERSATION} >= types
    told, notes = survive(frames_with([]))
    assert notes == ["a note"]
    assert {"a cause", CUT_SHORT} <= {gap["cause"] for gap in told["session"]["gaps"]}
    variants = [variant for each in told["kernels"] for variant in each["variants"] if each["name"] != "k"]
    assert sum(each["calls"] for each in variants) == 6
    assert {each["cost_source"] for each in variants if each["arguments"]} == {"declared", "exact"}
    assert any(each["op"] for each in variants)
    assert any(each["tunings"] and each["compilations"] for each in told["kernels"])


def test_an_unknown_kind_of_event_is_noted():
    assert "an unknown kind of event" in survive([event_frame("unheard of", {})])[1][0]


@fuzz
@given(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=4))
def test_well_formed_frames_with_hostile_values(changes):
    survive(frames_with(changes))


USUAL = frames_with([])
COUNTS = st.sampled_from([0, 1, 7, -1, 2**53, 2**63 - 1, -(2**63)])
edges = st.tuples(st.integers(-1, 7), st.integers(0, 70_000) | COUNTS, st.integers(0, 4), *[COUNTS] * 4)


@fuzz
@given(st.lists(st.tuples(st.integers(1, len(USUAL)), edges), min_size=1, max_size=6))
def test_edges_of_windows_in_any_order(placed):
    frames = list(USUAL)
    for at, fields in placed:
        frames.insert(at, wire.frame(wire.WINDOW, wire.WINDOW_FIELDS.pack(*fields)))
    survive(frames)


SIZES = st.sampled_from([0, 4, 8, 16, 24, 40, 128, wire.SPAN.size + RECORD.itemsize])
noise = st.builds(wire.frame, st.integers(0, 40), SIZES.flatmap(lambda size: st.binary(min_size=size, max_size=size)))


@fuzz
@given(st.integers(0, len(USUAL)), st.lists(noise | st.binary() | st.sampled_from(USUAL), min_size=1, max_size=5))
def test_noise_and_frames_out_of_turn(at, pieces):
    survive([*USUAL[:at], *pieces, *USUAL[at:]])


@fuzz
@given(st.lists(st.integers(0, sum(map(len, USUAL))), max_size=20))
def test_frames_are_the_same_however_the_bytes_arrive(cuts):
    data, splitter, edges = b"".join(USUAL), FrameSplitter(), [0, *sorted(cuts), None]
    pieces = [data[start:end] for start, end in itertools.pairwise(edges)]
    assert [wire.frame(kind, bytes(payload)) for piece in pieces for kind, payload in splitter.feed(piece)] == USUAL


def change(kind, *path, to):
    return [((at, *path), to) for at, (each, _, _) in enumerate(CONVERSATION) if each == kind]


@pytest.mark.parametrize(
    "changes",
    [
        change(wire.TIMED, 2, to=2**63 - 1),
        change(wire.ACTIVITY, 4, "start", to=-(2**63)),
        change(wire.ACTIVITY, 4, "end", to=2**63 - 1) + change(wire.ACTIVITY, 6, "end", to=2**63 - 1),
        change(wire.DROPPED, 0, to=2**63 - 1),
        change("compilation", "duration_ns", to=2**63),
        change("tuning", "start_ns", to=2**63),
        change("kernel", "source", "line", to=2**63),
        change(wire.OP, 11, to=2**63 - 1) + change(wire.OP, 12, to=2**63 - 1),
        change("host samples", "offsets_us", 1, to=2**63),
        change("memory snapshot", "holders", 0, "bytes", to=10**400),
        change("call", "counted", "strided", "stride_bytes", to=10**400)[1:],
    ],
)
def test_numbers_that_would_overflow(changes):
    survive(frames_with(changes))
