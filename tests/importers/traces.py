"""Writes small torch.profiler traces, and reads files as `open` does."""

import json
from pathlib import Path

import pytest
from driving import TESTS

from mage_tui.api.sessions import open_session
from mage_tui.snapshot import Query

TRACE = TESTS / "importers/samples/mixed.trace.json"
NSYS = TESTS / "nsight/samples/mixed.nsys.sqlite"
H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "computeMinor": 0, "numSms": 132}
PID = 40


def public(name):
    path = TESTS.parents[1] / "shared/samples/public" / name
    if not path.exists():
        pytest.skip("other people's files are not part of the project")
    return path


def event(category, name, start_us, duration_us, *, pid=PID, tid=PID, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start_us, "dur": duration_us,
            "args": args}  # fmt: skip


def launch(name, called_us, duration_us, *, delay_us=5.5, api="cudaLaunchKernel", pid=PID, tid=PID, **args):
    """The call and its kernel."""
    correlation = round(called_us * 1000) % (1 << 31)
    args = {"device": 0, "stream": 7, "grid": [1024, 1, 1], "block": [128, 1, 1], "correlation": correlation} | args
    return [
        event("cuda_runtime", api, called_us, 0.002, pid=pid, tid=tid, correlation=correlation),
        event("kernel", name, called_us + delay_us, duration_us, pid=0, tid=7, **args),
    ]


def write_trace(path, events, **header):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, "deviceProperties": [H100], **header, "traceEvents": events}))
    return path


def snapshot_of(path, **query):
    with open_session(Path(path)) as session:
        return session.snapshot(Query(**query))


def rows_of(path, **query):
    return {row.name: row for row in snapshot_of(path, **query).rows}


def totals_of(path, **query):
    return {name: (row.calls, row.total_ns) for name, row in rows_of(path, **query).items()}
