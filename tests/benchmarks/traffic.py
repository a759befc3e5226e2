"""What a busy program sends to its recorder, made from the bundled recordings' launches and cheap to produce."""

import socket
import time
from collections import deque

import msgspec
import numpy as np

from mage_tui.agent import wire
from mage_tui.costs.call_records import Operand
from mage_tui.recorder import buffer_marks
from mage_tui.recorder.frames import (
    COPY_RECORD,
    KERNEL_RECORD,
    MARK_RECORD,
    MEMSET_RECORD,
    RECORD,
    CallMessage,
    KernelMessage,
)
from mage_tui.store.history.history import BUNDLED_FOLDER
from mage_tui.store.read.reader import SessionReader

COLLECTOR_OUTBOX, AGENT_OUTBOX = 16 << 20, 8 << 20
BUFFER_LAUNCHES = 300
"""As many kernel records as fit the collector's largest buffer."""
RANGE_LAUNCHES = 100
BUFFER_RECORDS = BUFFER_LAUNCHES + 2 * BUFFER_LAUNCHES // RANGE_LAUNCHES
LONGEST_GAP_NS = 1_000_000
RANGE_NAME = 2
_HEADER = [("size", "<u4"), ("type", "<u4")]
_REQUEST = np.dtype([*_HEADER, ("thread", "<i8"), ("moment", "<i8")])
_ACTIVITY = np.dtype([*_HEADER, ("span", "<i8", 3), ("records", RECORD, BUFFER_RECORDS)])
_BUFFER = np.dtype([("request", _REQUEST), ("activity", _ACTIVITY)])


class Workload:
    """Every launch of the recordings, in order, with its own duration and gap, each moved by about 1%."""

    def __init__(self):
        self.names, self.descriptions = {"step": RANGE_NAME}, []
        self._definitions, variants, launches = {}, {}, []
        for path in sorted(BUNDLED_FOLDER.glob("*.mage")):
            with SessionReader(path) as session:
                for metric in session.metrics():
                    if (key := (path, id(metric.variant))) not in variants:
                        variants[key] = len(variants), *self._describe(session, metric), metric.variant
                    launches.append((variants[key][0], metric.start_us * 1000, metric.duration_us * 1000))
        self.variant_count = len(variants)
        which, starts, durations = np.array(launches[: -(len(launches) % BUFFER_LAUNCHES) or None]).T
        which = which.astype(int)
        records = np.array([record for _, record, _, _ in variants.values()], RECORD)[which]
        self.calls = np.array([call for _, _, call, _ in variants.values()])[which].reshape(-1, BUFFER_LAUNCHES)
        gaps = np.clip(np.diff(starts, append=0) - durations, 1000, LONGEST_GAP_NS)
        durations, gaps = (np.array([durations, gaps]) * np.random.default_rng(0).normal(1, 0.01, (2, len(gaps)))) // 1
        ends = np.cumsum(durations + gaps)
        records["start"], records["end"], self.period_ns = ends - durations, ends, int(ends[-1])
        self.buffers = np.zeros(len(self.calls), _BUFFER)
        for part, kind in (("request", wire.REQUEST), ("activity", wire.ACTIVITY)):
            self.buffers[part]["size"], self.buffers[part]["type"] = _BUFFER[part].itemsize - wire.HEADER.size, kind
        ranges = np.zeros((len(records) // RANGE_LAUNCHES, RANGE_LAUNCHES + 2), RECORD)
        ranges["kind"], ranges["name"], ranges[:, 1:-1] = MARK_RECORD, RANGE_NAME, records.reshape(len(ranges), -1)
        self.buffers["activity"]["records"] = ranges.reshape(-1, BUFFER_RECORDS)

    def _describe(self, session, metric):
        """Its record, and the id of its call if Triton launched it."""
        variant, record = metric.variant, np.zeros((), RECORD)
        record["name"] = self.names.setdefault(metric.full_name, RANGE_NAME + len(self.names))
        record["kind"] = {"memcpy": COPY_RECORD, "memset": MEMSET_RECORD}.get(metric.kind, KERNEL_RECORD)
        record["stream"] = metric.stream
        if record["kind"] != KERNEL_RECORD:
            record["bytes"] = variant.cost.bytes or 0
            return record, 0
        record["grid"], record["block"] = variant.grid, variant.block
        record["registers"], record["shared"] = variant.registers, variant.shared_bytes
        if metric.kind not in ("triton", "inductor"):
            return record, 0
        if (key := (metric.full_name, variant.code)) not in self._definitions:
            ttir = next((each.text for each in session.listings(variant) if each.language == "ttir"), None)
            self._definitions[key] = len(self.descriptions) + 1
            generated = metric.kind == "inductor"
            kernel = KernelMessage(self._definitions[key], metric.full_name, generated, metric.source, ttir=ttir)
            self.descriptions.append(wire.frame(wire.EVENT, b"kernel\n" + msgspec.json.encode(kernel)))
        arguments = variant.arguments or ()
        operands = [Operand(a.name, int(a.value) if (a.value or "").isdigit() else None, a.shape) for a in arguments]
        call = CallMessage(
            len(self.descriptions) + 1, self._definitions[key], variant.grid, arguments, operands=operands
        )
        self.descriptions.append(wire.frame(wire.EVENT, b"call\n" + msgspec.json.encode(call)))
        return record, call.id


class Outbox:
    def __init__(self, address, role, pid):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(address))
        self.socket.setblocking(False)
        self.size, self.fullest, self._pieces = 0, 0, deque()
        self.post(wire.frame(wire.HELLO, wire.HELLO_FIELDS.pack(wire.VERSION, role, pid)))

    def post(self, data):
        self._pieces.append(memoryview(data))
        self.size += len(data)
        self.fullest = max(self.fullest, self.size)

    def send(self):
        while self._pieces:
            try:
                taken = self.socket.send(self._pieces[0])
            except BlockingIOError:
                return
            self.size -= taken
            if len(rest := self._pieces.popleft()[taken:]):
                self._pieces.appendleft(rest)


class Rank:
    """A process with a GPU of its own. It never waits: what its outboxes cannot hold is lost, as in the real ones."""

    def __init__(self, workload, address, number):
        self.launches = self.triton_launches = 0
        self._workload, self._thread, self._sent = workload, 5_000_000 + number, 0
        self._first = number * len(workload.buffers) // 7
        self._moment = time.monotonic_ns()
        self._origin = self._moment - int(workload.buffers["activity"]["records"]["start"][self._first, 1])
        self.collector, self.agent = (Outbox(address, role, self._thread) for role in (wire.COLLECTOR, wire.AGENT))
        card = wire.DEVICE_FIELDS.pack(0, 9, 0, 132, bytes([number + 1]) * 16, b"NVIDIA H100 80GB HBM3")
        self.collector.post(wire.frame(wire.STARTED, wire.NUMBER.pack(26)) + wire.frame(wire.DEVICE, card))
        for name, name_id in workload.names.items():
            self.collector.post(wire.frame(wire.NAME, wire.NAME_ID.pack(name_id) + name.encode()))
        self.agent.post(b"".join(workload.descriptions))

    def launch_until(self, launches):
        count = int(launches) // BUFFER_LAUNCHES - self._sent
        if count <= 0:
            return
        workload, numbers = self._workload, np.arange(self._sent, self._sent + count)
        rounds, places = np.divmod(self._first + numbers, len(workload.buffers))
        before, self._moment = self._moment, time.monotonic_ns()
        moments = np.linspace(0, self._moment - before, count * (BUFFER_LAUNCHES + 1), endpoint=False).astype(int)
        moments = before + moments.reshape(count, -1)

        buffers = workload.buffers.take(places)
        buffers["request"]["thread"], buffers["request"]["moment"] = self._thread, moments[:, 0]
        buffers["activity"]["span"] = np.array([np.full(count, self._thread), moments[:, 0], moments[:, -1]]).T
        records = buffers["activity"]["records"]
        for field in ("start", "end"):
            records[field] += self._origin + rounds[:, None] * workload.period_ns
        records["correlation"] = 3 * (numbers[:, None] * BUFFER_RECORDS + np.arange(BUFFER_RECORDS)) + 1
        ranges = BUFFER_LAUNCHES // RANGE_LAUNCHES
        serials = (numbers[:, None] * ranges + np.arange(ranges)) % 4095 + 1
        for kind, place, at in ((buffer_marks.BEGIN, 0, 1), (buffer_marks.END, RANGE_LAUNCHES + 1, RANGE_LAUNCHES)):
            bits = RANGE_NAME << 44 | serials << 32 | moments[:, at::RANGE_LAUNCHES] // 1000 & buffer_marks.LOW_HALF
            records["bytes"][:, place :: RANGE_LAUNCHES + 2] = bits.astype(np.uint64) | np.uint64(kind << 62)

        fitting = max(0, min(count, (COLLECTOR_OUTBOX - self.collector.size) // _BUFFER.itemsize))
        self.collector.post(buffers[:fitting].view(np.uint8))
        if fitting < count:
            self.collector.post(wire.frame(wire.DROPPED, wire.NUMBER.pack((count - fitting) * BUFFER_LAUNCHES)))
        calls = workload.calls[places]
        if self.agent.size <= AGENT_OUTBOX:
            log = np.column_stack([calls[calls != 0], moments[:, 1:][calls != 0]])
            self.agent.post(wire.frame(wire.LOG, wire.NUMBER.pack(self._thread) + log.tobytes()))
            self.agent.post(wire.frame(wire.WATERMARK, wire.NUMBER.pack(self._moment)))
        self._sent += count
        self.launches += count * BUFFER_LAUNCHES
        self.triton_launches += np.count_nonzero(calls)

    def drain(self):
        self.collector.post(wire.frame(wire.DRAINED, wire.NUMBER.pack(time.monotonic_ns())))
