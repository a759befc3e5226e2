"""A session as it was at an earlier moment, when it was still running."""

import threading
import time
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

from mage_tui import text
from mage_tui.analysis.aggregate.playback import Playback
from mage_tui.analysis.launches.arrays import OPEN
from mage_tui.records import Compilation, Event, clocks
from mage_tui.snapshot import Output, Process
from mage_tui.snapshot.browsing import Frame, Reel
from mage_tui.store.format.session_row import Header
from mage_tui.store.read.damage import damage_explained
from mage_tui.store.read.reader import SessionReader, open_source
from mage_tui.store.read.state import Source, State

LONGEST_MOVE_S = 0.25
UNTIMED_OUTPUT = b"\x1b[2mThis session does not say when its output was printed, so that shows at the end.\x1b[0m\r\n"
NO_MOMENTS = "ncu does not say when a kernel ran, so this replay's pace is not the program's."
PAST_THE_CAP = (
    "Launches before {moment} were removed by the cap. This replay starts there and "
    "counts only later ones; its "
    "last frame has the whole run's totals."
)
OVERTAKEN = "The run has continued, and the cap on stored launches has removed some that this replay lacks."


class ReplaySource:
    """Implements Source. At the end of its reel, it gives the session as it is stored."""

    live_folder = None

    def __init__(self, stored: Source) -> None:
        self.stored, self.path, self.damage, self.close = stored, stored.path, stored.damage, stored.close
        self.bulk = stored.bulk
        self.earlier: State | None = None
        """None at the end."""
        self._moving = threading.Lock()
        whole = self._whole = stored.state()
        header, cut_ns = whole.header, whole.header.launches_cut_ns
        first_ns, last_end_ns = header.first_stored_ns, header.last_end_ns or 0
        end_ns = max(header.info.elapsed_ns, last_end_ns)
        # The start-up gets half of the position bar at most.
        self.reel = Reel(cut_ns or min(first_ns, max(0, 2 * first_ns - end_ns)), first_ns, last_end_ns, end_ns)
        self._after_ns = -OPEN if cut_ns is None else cut_ns
        self._notes = [] if cut_ns is None else [PAST_THE_CAP.format(moment=text.duration(cut_ns))]
        self._notes += [] if clocks.traits(header.info.clock).has_timeline else [NO_MOMENTS]
        self._playback = Playback(whole.chunks, whole.bulk.launches, whole.busy_devices, first_ns, self._after_ns)

    def header(self) -> Header:
        earlier = self.earlier
        return earlier.header if earlier else self.stored.header()

    def state(self) -> State:
        return self.earlier or self.stored.state()

    def reload(self) -> None:
        self.stored.reload()
        self.earlier, self._whole = None, self.stored.state()

    def move_to(self, moment_ns: int) -> Frame:
        with self._moving, damage_explained(self):
            if moment_ns >= self.reel.end_ns:
                self.earlier = None
                return Frame(self.reel.end_ns)
            deadline = time.monotonic() + LONGEST_MOVE_S
            while not self._playback.step_towards(moment_ns) and time.monotonic() < deadline:
                pass
            now = self._playback.now
            if self.earlier is None or self.earlier.bounds_ns[1] != now.moment_ns:
                self.earlier = self._played()
            began_ns = now.last_end_ns if now.launches else self.reel.start_ns
            next_ns = min(self._playback.next_start_ns, self.reel.end_ns)
            return Frame(now.moment_ns, (began_ns, next_ns) if next_ns > now.moment_ns else None)

    def _played(self) -> State:
        """The state at the playback's moment. Costs stay the whole run's, as they do in any window."""
        whole, now, moment_ns = self._whole, self._playback.now, self._playback.now.moment_ns
        info = replace(whole.header.info, status="running", exit_code=None, elapsed_ns=max(0, moment_ns))
        header = replace(
            whole.header,
            info=replace(info, calls=now.totals.calls, total_ns=now.totals.total_ns()),
            first_launch_ns=min(self.reel.first_launch_ns, moment_ns),
            last_end_ns=min(now.last_end_ns, moment_ns),
            begins_late=whole.header.begins_late or whole.header.launches_cut_ns is not None,
            start_up=None,
            unfinished=tuple(each for each in whole.header.unfinished if each.since_ns <= moment_ns),
        )
        return replace(
            whole,
            header=header,
            notes=[*([OVERTAKEN] if self._playback.lacks_chunks else self._notes), *whole.notes],
            totals=now.totals.frozen(),
            busy_ns={device: now.busy_ns[device] for device in whole.busy_ns},
            sample_counts={
                device: min(count, whole.bulk.first_sample_from(device, moment_ns + 1))
                for device, count in whole.sample_counts.items()
            },
            events={kind: [e for e in events if _known_ns(e) <= moment_ns] for kind, events in whole.events.items()},
            bounds_ns=(self._after_ns + 1, moment_ns),
        )


class Replay(SessionReader):
    """Reads a session at a moment that can be moved."""

    def __init__(self, stored: Source | Path) -> None:
        stored = open_source(stored) if isinstance(stored, Path) else stored
        try:
            with damage_explained(stored):
                self._replayed = ReplaySource(stored)
                self._output_times, self._has_output = stored.bulk.output_times(), bool(stored.bulk.output(0).data)
        except BaseException:
            stored.close()
            raise
        super().__init__(self._replayed)
        self.reel = self._replayed.reel

    def move_to(self, moment_ns: int) -> Frame:
        frame = self._replayed.move_to(moment_ns)
        # A held view follows the playhead too.
        self._state = None
        return frame

    def processes(self) -> tuple[Process, ...]:
        return self._processes_in(self._replayed.stored.state())

    def output(self, offset: int = 0) -> Output:
        earlier = self._replayed.earlier
        if earlier is None or not self._has_output:
            return super().output(offset)
        if not self._output_times:
            return Output(offset, UNTIMED_OUTPUT[offset:])
        pieces = bisect_right(self._output_times, (earlier.bounds_ns[1], OPEN))
        length = self._output_times[pieces - 1][1] if pieces else 0
        if length <= offset:
            return Output(offset, b"")
        output = super().output(offset)
        return replace(output, data=output.data[: max(0, length - output.start)])


def _known_ns(event: Event) -> int:
    """When a live screen would have shown it."""
    return event.start_ns if isinstance(event, Compilation) else event.start_ns + event.duration_ns
