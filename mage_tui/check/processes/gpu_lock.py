"""Makes this user's commands take turns on a GPU: several may check at once, but one that times has it alone."""

import fcntl
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POLL_S = 0.005


class GpuLock:
    """A reader-writer lock on files. Whoever waits holds the gate file, so checks cannot starve a timing."""

    def __init__(self, gpu: str | None, waiting: Callable[[], None]) -> None:
        """Without a GPU, or a folder for the locks, nobody waits."""
        self._waiting, self._stem, self._is_held = waiting, None, False
        folder = Path(tempfile.gettempdir(), f"mage-tui-turns-{os.getuid()}")
        if gpu is not None:
            with suppress(OSError):
                folder.mkdir(0o700, exist_ok=True)
                if folder.lstat().st_uid == os.getuid():
                    self._stem = folder / re.sub(r"[^\w-]", "_", gpu)

    @contextmanager
    def registered(self) -> Iterator[bool]:
        """Registers a whole command. Yields whether it is the only one, so that no other will be timing soon."""
        if self._stem is None:
            yield False
            return
        with open(f"{self._stem}.attending", "ab") as register:
            is_first = False
            with suppress(BlockingIOError):
                fcntl.flock(register, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_first = True
            self._lock(register.fileno(), fcntl.LOCK_SH)
            yield is_first

    @contextmanager
    def hold(self, *, exclusive: bool) -> Iterator[None]:
        """Holds the lock, exclusively for timing. A nested call does nothing."""
        with ExitStack() as stack:
            if self._stem is not None and not self._is_held:
                self._is_held = True
                stack.callback(setattr, self, "_is_held", False)
                with open(f"{self._stem}.gate", "ab") as gate:
                    self._lock(gate.fileno(), fcntl.LOCK_EX)
                    gpu = stack.enter_context(open(f"{self._stem}.card", "ab"))
                    self._lock(gpu.fileno(), fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    def _lock(self, descriptor: int, kind: int) -> None:
        while True:
            try:
                return fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                self._waiting()
                time.sleep(POLL_S)
