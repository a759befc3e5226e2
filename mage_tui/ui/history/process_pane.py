"""The machine's GPUs and the processes on them, read again every second while they show."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

from textual.message import Message

from mage_tui import text
from mage_tui.errors import MageError
from mage_tui.records import Device, GpuSample
from mage_tui.report.machine_table import NO_PROCESSES, command_of, gpu_list, model, readings
from mage_tui.snapshot.machine import Machine, MachineProcess, MachineState
from mage_tui.ui.draw.charts import meter
from mage_tui.ui.draw.spans import Line, blank, fit, joined, paragraph
from mage_tui.ui.widgets.canvas import key_for, key_hints
from mage_tui.ui.widgets.dialogs import TextDialog
from mage_tui.ui.widgets.table import Column, Table

READ_PERIOD_S = 1.0
STALE_S = 5.0
_FRAME_AND_HEADER, _LEAST_PROCESSES = 3, 3
_COMPACT_WIDTH, _NAMED_WIDTH, _NAME, _WIDEST_METER = 36, 70, 20, 24
_DIVIDER = (" │ ", "border")
_BADGES = {"recording": ("● ", "good"), "armed": ("○ ", "triton"), "attachable": ("○ ", "triton")}
_ENTER = {"recording": "open", "armed": "attach", "attachable": "attach", "not armed": "how to arm"}


def _state(process: MachineProcess, _: int) -> Line:
    glyph, style = _BADGES.get(process.state or "", ("  ", "muted"))
    return [(glyph + (process.state or text.UNKNOWN), style)]


def _command(process: MachineProcess, _: int) -> Line:
    return [(command_of(process), "muted" if process.state in (None, "other user") else "")]


_COLUMNS: list[Column[MachineProcess]] = [
    Column("pid", 7, lambda each, _: [(str(each.pid), "")], attrgetter("pid"), priority=5),
    Column("gpu", 5, lambda each, _: [(gpu_list(each), "")], lambda each: each.gpus or None, False, 2),
    Column(
        "user", 8, lambda each, _: [(text.printable(each.user or text.UNKNOWN), "")], attrgetter("user"), False, 1, 4
    ),
    Column("memory", 8, lambda each, _: [(text.capacity(each.memory_bytes), "")], attrgetter("memory_bytes"), True, 3),
    Column("state", 12, _state, attrgetter("state"), False, 4),
    Column("command", 16, _command, attrgetter("command"), False, stretch=60, elastic=True),
]


def _key(process: MachineProcess) -> str:
    return f"{process.pid} {process.start_ticks}"


def _gpu_line(device: Device, sample: GpuSample, width: int) -> Line:
    """A wide one has the GPU's name, and a meter for its memory too."""
    load, memory, temperature, power = readings(device, sample)
    line: Line = [(f"{text.count(device.index):>2} ", "accent bold")]
    figures = f" {temperature:>5} {power:>5}"
    if width < _NAMED_WIDTH:
        busy = meter(sample.utilization, max(0, min(_WIDEST_METER, width - 33)))
        return fit([*line, (f"{load:>4} ", "bold"), *busy, (f"{memory:>13}{figures}", "")], width)
    used, cells = sample.memory_used_bytes, min(_WIDEST_METER, (width - _NAME - 39) // 2)
    share = used / device.memory_bytes if used is not None and device.memory_bytes else None
    line += [*fit([(model(device), "")], _NAME), (f" {load:>4} ", "bold"), *meter(sample.utilization, cells)]
    return fit([*line, (f"  {memory:>13} ", ""), *meter(share, cells), (f" {figures}", "")], width)


class RefusalDialog(TextDialog):
    """Says why a process cannot be watched. It stays until closed, so that its command can be copied."""

    def __init__(self, error: MageError) -> None:
        def write(width: int) -> list[Line]:
            return [[], *paragraph(error.problem, width, "bold"), *paragraph(error.hint, width), []]

        super().__init__("process", write)


class ProcessPane(Table[MachineProcess]):
    """Hidden until there is a GPU to show."""

    class Changed(Message):
        """It has new figures, or has gained or lost the focus."""

    @dataclass
    class Watch(Message):
        process: MachineProcess

    @dataclass
    class Read(Message, bubble=False):
        outcome: MachineState | Exception

    def __init__(self, machine: Machine | None) -> None:
        super().__init__("gpus", _COLUMNS, _key)
        self.display = self.shows_cursor = False
        self._machine, self._state = machine, MachineState()
        self._wanted, self._is_over = threading.Event(), False
        self._asked_at: float | None = None

    def on_mount(self) -> None:
        if self._machine is not None:
            # Not a worker, which the exit would wait for while the driver hangs.
            threading.Thread(target=self._keep_reading, args=[self._machine], daemon=True).start()
            self.set_interval(READ_PERIOD_S, self.read_again)
            self._wanted.set()

    def on_unmount(self) -> None:
        self._is_over = True
        self._wanted.set()

    def read_again(self) -> None:
        if self.display and self.screen.is_current:
            if self._asked_at is None:
                self._asked_at = time.monotonic()
                self._wanted.set()
            self.redraw()

    def _keep_reading(self, machine: Machine) -> None:
        while self._wanted.wait() and not self._is_over:
            self._wanted.clear()
            outcome: MachineState | Exception
            try:
                outcome = machine.read()
            except Exception as error:
                outcome = error
            # The event loop may have closed meanwhile.
            with suppress(RuntimeError):
                self.post_message(self.Read(outcome))

    def on_process_pane_read(self, event: Read) -> None:
        if isinstance(event.outcome, Exception):
            raise event.outcome
        self._state, self._asked_at = event.outcome, None
        if self._state.gpus:
            self.display = True
            self.show(self._state.processes)
            self.post_message(self.Changed())

    def watch_has_focus(self, has_focus: bool) -> None:
        self.shows_cursor = has_focus
        # The cursor stays with its process when others come before it.
        self.action_move(0)
        self.redraw()
        self.post_message(self.Changed())

    def _place(self, index: int) -> None:
        super()._place(index)
        self._offer_keys()

    def _offer_keys(self) -> None:
        hints = [(key_for("history.pane", "tab"), "sessions" if self.shows_cursor else "processes")]
        if self.shows_cursor and (meaning := _ENTER.get(self.current.state or "" if self.current else "")):
            hints.insert(0, (key_for("history.open", "enter"), meaning))
        self.neighbours = key_hints(*hints) if self.items else []

    def choose(self) -> None:
        if self.current:
            self.post_message(self.Watch(self.current))

    def height_for(self, width: int, most: int) -> int:
        """Its height in a screen of this width. The GPUs go side by side before the processes lose their room."""
        if not self.display:
            return 0
        return min(most, _FRAME_AND_HEADER + len(self.items) + len(self.above(width - 4, most - 2)))

    def above(self, width: int, height: int) -> list[Line]:
        gpus = self._state.gpus
        room = max(1, height - 1 - min(len(self.items), max(_LEAST_PROCESSES, height // 2)))
        across = max(1, min(-(-len(gpus) // room), (width + 3) // (_COMPACT_WIDTH + 3)))
        rows, each_width = -(-len(gpus) // across), (width + 3) // across - 3
        lines = [joined((_gpu_line(*gpu, each_width) for gpu in gpus[y::rows]), _DIVIDER) for y in range(rows)]
        most = max(1, height - 1 - min(len(self.items), 1))
        if rows > most:
            left_out = sum(len(gpus[y::rows]) for y in range(most - 1, rows))
            lines[most - 1 :] = [[(f"{left_out} more GPUs need a larger terminal", "muted")]]
        return lines

    def placeholder(self, width: int, height: int) -> list[Line]:
        return [*self.above(width, height), [blank(1), (self._state.note or NO_PROCESSES, "muted")]]

    def heading(self) -> Line:
        if self._asked_at is not None and (waited_s := time.monotonic() - self._asked_at) > STALE_S:
            return [(f"! old figures: no answer for {waited_s:.0f} s", "warning bold")]
        return [(", ".join(text.gpu_models(model(device) for device, _ in self._state.gpus)), "muted")]

    def footing(self) -> Line:
        if not self.items:
            return []
        count = text.count(len(self.items))
        position = f"{text.count(self._index + 1)}/{count}" if self.shows_cursor else f"{count} listed"
        return joined([[(position, "muted")], [("some may be missing", "warning")] * bool(self._state.note)])
