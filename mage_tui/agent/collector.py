"""The agent's handle on collector.c."""

from __future__ import annotations

import os

from . import native
from .signals import pass_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


IS_RESTING, WANTS_EDGE = range(2)
AT_ONCE = 2
"""The positions in `Collector.flags`, and the second's value where an edge should not wait for a step."""


class Collector:
    """Every call does nothing until the CUDA driver, or `start`, has loaded the library."""

    def __init__(self, path: str | None) -> None:
        self.file = self._path = path
        self._library: Any = None
        self.flags: Any = bytes(2)
        """The library's own memory, once it is loaded. Reading it takes far less than a call."""

    def _open(self, path: str, mode: int) -> None:
        import ctypes

        library = ctypes.CDLL(path, mode)
        library.mage_begin_range.restype = ctypes.c_uint64
        library.mage_end_range.argtypes = [ctypes.c_uint64, ctypes.c_char_p]
        library.mage_report_progress.argtypes = counts = [ctypes.c_int64] * 3
        library.mage_window_edge.argtypes = [ctypes.c_int, *counts]
        self.flags = memoryview((ctypes.c_uint8 * 2).in_dll(library, "mage_flags")).cast("B")
        self._library = library

    def make_edges(self, will: bool) -> None:
        """Says whether the agent will make the edges of windows, which the collector otherwise does by the clock."""
        if self._library is not None:
            self._library.mage_make_edges(will)

    def await_context(self) -> None:
        """Holds the first window back until the process has a CUDA context."""
        if self._library is not None or self._load_early():
            self._library.mage_await_context()

    def hold_window(self, is_held: bool) -> bool:
        """Returns whether a window has yet to open."""
        self.load()
        return self._library is not None and bool(self._library.mage_hold_window(is_held))

    def make_edge(self, at_step: bool, steps: int, step_ns: int, allocations: int) -> int:
        """Returns which of wire.py's edges it made, or -1."""
        return int(self._library.mage_window_edge(at_step, steps, step_ns, allocations))

    def has_edges(self) -> bool:
        return self._library is not None and bool(self._library.mage_has_edges())

    def report_progress(self, steps: int, step_ns: int, allocations: int) -> None:
        self._library.mage_report_progress(steps, step_ns, allocations)

    def start(self, path: str, socket_path: str, cupti_candidates: str) -> None:
        self._open(path, os.RTLD_LOCAL)
        self._library.mage_restore_clock()
        self._library.mage_start(os.fsencode(socket_path), os.fsencode(cupti_candidates))

    def is_on(self) -> bool:
        return bool(self._call("mage_is_on"))

    def fence(self) -> None:
        self._call("mage_fence")

    def mark_op(self, op_id: int) -> None:
        if self._library is not None or self._load_early():
            self._library.mage_mark_op(op_id)

    def take_unsurveyed_ns(self) -> tuple[int, int]:
        """Returns the time of the kernels outside graphs since the last call, and of those that no survey has seen."""
        import ctypes

        times = (ctypes.c_int64 * 2)()
        self._library.mage_take_unsurveyed(times)
        return times[0], times[1]

    def mute_ops(self, muted: bool) -> None:
        if self._library is not None:
            self._library.mage_mute_ops(muted)

    def open_range(self, name: bytes, tokens: list[int]) -> None:
        """Appends the range's token, or 0 where the collector is off. Through `map`, so that no signal handler runs in
        between."""
        is_loaded = self._library is not None or self._load_early()
        tokens.extend(map(self._library.mage_begin_range, (name,)) if is_loaded else (0,))

    def end_range(self, token: int, name: bytes) -> None:
        if self._library is not None:
            self._library.mage_end_range(token, name)

    def drain(self, wait_s: float) -> None:
        if self.is_on():
            self._library.mage_drain(round(wait_s * 1000))

    def drain_and_exit(self, wait_s: float, status: int) -> None:
        """Holds the GIL, since whoever calls os._exit counts on the other threads stopping at once."""
        if self.is_on() and isinstance(status, int):
            import ctypes

            ctypes.PyDLL(self._library._name).mage_drain_and_exit(round(wait_s * 1000), status)

    def sleep(self, seconds: float) -> bool:
        """Sleeps, but returns True at once if the process is about to be killed and has one chance to send."""
        if self._library is None:
            native.sleep(seconds)
            return False
        return bool(self._library.mage_sleep(round(seconds * 1000)))

    def load(self) -> None:
        if self._library is None:
            self._load_early()

    def pause(self, why: str) -> None:
        """Leaves CUPTI alone until `resume`, even if CUDA has yet to start. `why` is the cause of the gap."""
        self.load()
        if self._library is not None:
            self._library.mage_pause(why.encode())

    def cupti_path(self) -> str | None:
        if not self.is_on():
            return None
        import ctypes

        self._library.mage_cupti_path.restype = ctypes.c_char_p
        path = self._library.mage_cupti_path()
        return os.path.abspath(os.fsdecode(path)) if path else None

    def resume(self) -> None:
        self._call("mage_resume")

    def stop(self) -> None:
        self._call("mage_stop")

    def _call(self, name: str) -> Any:
        return getattr(self._library, name)() if self._load() else None

    def _load_early(self) -> bool:
        """Loads the library before CUDA starts it. Asking at each mark whether it is loaded would take 50 µs."""
        try:
            if self._path:
                self._open(self._path, os.RTLD_LOCAL)
        except (ImportError, OSError):
            pass_on()
        self._path = None
        return self._library is not None

    def _load(self) -> bool:
        if self._library is None and self._path:
            try:
                self._open(self._path, os.RTLD_NOLOAD)
            except (ImportError, OSError):
                pass_on()
                return False
        return self._library is not None
