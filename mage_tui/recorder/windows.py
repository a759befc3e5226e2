"""Has a worker save the windows that the program marks with cudaProfilerStart, so the recorder never waits for one."""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from mage_tui.agent.wire import PROFILER_RANGE
from mage_tui.store.copies.save_window import PROFILED

LOOK_PERIOD_S = 0.5
LAST_WAIT_S = 15.0
# It must outlast a signal to every process of the job, as the recorder does.
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "from mage_tui.recorder.windows_worker import main; main()"
)


class Windows:
    def __init__(self, database: Path, connection: sqlite3.Connection, note: Callable[[str], None]) -> None:
        self._database = database
        self._connection = connection
        self._note = note
        self._worker: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._look_at = 0.0

    def keep_up(self) -> None:
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_PERIOD_S
            self._start_if_needed()
            self._take_notes()

    def finish(self) -> bool:
        """For when every launch and cost is committed. Returns whether the program marked any window."""
        self._start_if_needed()
        if self._worker is None or self._worker.stdin is None:
            return False
        self._worker.stdin.close()
        try:
            self._worker.wait(LAST_WAIT_S)
        except subprocess.TimeoutExpired:
            self._worker.kill()
            self._worker.wait()
        self._take_notes()
        if self._worker.returncode:
            self._note_failure("their worker was stopped")
        return True

    def _start_if_needed(self) -> None:
        if self._worker is not None:
            return
        try:
            if self._connection.execute("SELECT 1 FROM range_names WHERE name = ?", [PROFILER_RANGE]).fetchall():
                self._worker = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOT, str(Path(__file__).parents[2]), self._database],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
                assert self._worker.stdout is not None
                os.set_blocking(self._worker.stdout.fileno(), False)
        except (OSError, sqlite3.Error) as error:
            self._note_failure(str(error))

    def _take_notes(self) -> None:
        if self._worker is not None and self._worker.stdout is not None:
            *lines, self._unread = (self._unread + (self._worker.stdout.read() or b"")).split(b"\n")
            for line in lines:
                self._note(line.decode(errors="replace"))

    def _note_failure(self, reason: str) -> None:
        self._note(
            f"{PROFILED} marked windows that may not be saved: {reason}. `--range {PROFILER_RANGE}` counts them."
        )
