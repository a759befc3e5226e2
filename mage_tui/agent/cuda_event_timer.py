"""The fallback clock: a pair of CUDA events around each Triton launch."""

from __future__ import annotations

import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from . import native, wire
from .link import Link
from .signals import pass_on, suppress

if TYPE_CHECKING:
    from .process_state import Agent

MOST_PENDING = 20_000


def is_capturing() -> bool:
    try:
        return bool(sys.modules["torch"].cuda.is_current_stream_capturing())
    except Exception:
        pass_on()
        return False


class _Pending(NamedTuple):
    call_id: int
    launched_ns: int
    device: int
    tuning: bool
    start: Any
    end: Any


class EventTimer:
    def __init__(self, agent: Agent, link: Link) -> None:
        self._agent = agent
        self._link = link
        self._pending: deque[_Pending] = deque()
        self._spare: defaultdict[int, list[tuple[Any, Any]]] = defaultdict(list)
        self._described: set[int] = set()
        self._dropped = 0
        link.before_send.append(self._collect_in_background)

    def time(self, launcher: Callable[..., Any], args: tuple[Any, ...], call_id: int, tuning: bool) -> Any:
        pending = self._begin(call_id, tuning) if call_id else None
        result = launcher(*args)
        if pending is not None:
            with suppress(Exception):
                pending.end.record()
                self._pending.append(pending)
        return result

    def _begin(self, call_id: int, tuning: bool) -> _Pending | None:
        try:
            if is_capturing():
                return None
            if len(self._pending) < MOST_PENDING:
                cuda = sys.modules["torch"].cuda
                device = cuda.current_device()
                self._describe(cuda, device)
                spare = self._spare[device]
                start, end = spare.pop() if spare else (cuda.Event(enable_timing=True), cuda.Event(enable_timing=True))
                start.record()
                return _Pending(call_id, time.monotonic_ns(), device, tuning, start, end)
        except Exception as error:
            pass_on()
            self._agent.note(f"Some launches are missing, as CUDA events could not time them ({error!r}).")
        self._dropped += 1
        return None

    def _describe(self, cuda: Any, device: int) -> None:
        if device not in self._described:
            with suppress(Exception):
                gpu = cuda.get_device_properties(device)
                uuid = bytes.fromhex(str(gpu.uuid).replace("-", ""))
                fields = (device, gpu.major, gpu.minor, gpu.multi_processor_count, uuid, gpu.name.encode())
                self._link.post(wire.DEVICE, wire.DEVICE_FIELDS.pack(*fields))
            self._described.add(device)

    def _collect_in_background(self) -> None:
        self._collect(choose_device=True)

    def _collect(self, *, choose_device: bool) -> None:
        # Asking after an event while any thread captures a graph would break that capture.
        self._agent.lock.run(self._send_finished, choose_device)

    def _send_finished(self, choose_device: bool) -> None:
        timed = []
        while self._pending and not self._agent.captures:
            first = self._pending[0]
            try:
                if choose_device:
                    # Or this thread would open a context, and take memory, on GPU 0.
                    sys.modules["torch"].cuda.set_device(first.device)
                if not first.end.query():
                    break
                duration = round(first.start.elapsed_time(first.end) * 1e6)
                fields = (first.call_id, first.launched_ns, duration, first.device, first.tuning)
                timed.append(wire.TIMED_FIELDS.pack(*fields))
                self._spare[first.device].append((first.start, first.end))
            except Exception:
                pass_on()
                self._dropped += 1
            self._pending.popleft()
        if self._link.is_backed_up:
            self._dropped += len(timed)
            return
        if timed:
            self._link.post(wire.TIMED, b"".join(timed))
        if self._dropped:
            self._link.post(wire.DROPPED, wire.NUMBER.pack(self._dropped))
            self._dropped = 0

    def finish(self, wait_s: float) -> None:
        deadline = time.monotonic() + wait_s
        self._collect(choose_device=False)
        while self._pending and time.monotonic() < deadline:
            native.sleep(0.002)
            self._collect(choose_device=False)
        self._agent.lock.run(self._drop_pending)
        self._collect(choose_device=False)

    def _drop_pending(self) -> None:
        self._dropped += len(self._pending)
        self._pending.clear()
