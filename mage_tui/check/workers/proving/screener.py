"""A contender for a search. One process takes configuration after configuration, and compiles beside the others.

Only one screener at a time runs a candidate on the GPU. In the middle of a call it answers "aside" to give up that
turn, and "ready" to ask for it again, after which it waits for a line.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from . import programs, reads
from .compiling import patch_triton
from .contender import Contender


class Turns:
    def __init__(self, send: Any, lines: Iterator[bytes]) -> None:
        self._send, self._lines = send, lines
        self.is_held = False

    @contextmanager
    def aside(self) -> Iterator[None]:
        if not self.is_held or threading.current_thread() is not threading.main_thread():
            yield
            return
        _finish_gpu_work()
        self.is_held = False
        self._send({"turn": "aside"})
        try:
            yield
        finally:
            self._send({"turn": "ready"})
            next(self._lines)
            self.is_held = True


class Screener(Contender):
    def __init__(self, turns: Turns, log: str, backend: str, program: dict[str, Any], task: dict[str, Any]) -> None:
        if not reads.is_watching():
            reads.watch(log)
            # The libraries' objects would make each collection slow.
            gc.freeze()
        programs.forget_modules(program["path"])
        gc.collect()
        self._turns = turns
        if "triton" in sys.modules:
            patch_triton(turns.aside)
        super().__init__(backend, program, task)

    def first_call(self, trial: dict[str, Any]) -> dict[str, Any]:
        """On the CPU all of it is aside, since stopping the process is enough to keep it out of another's timing."""
        self._turns.is_held = True
        try:
            with self._turns.aside() if self._backend.clock == "cpu" else nullcontext():
                answer = self.call(trial, is_guarded=False)
        finally:
            self._turns.is_held = False
        for path in answer["neighbours"]:
            reads.note(path)
        # These keep what they built under a name, and would give the next configuration the same.
        keeps_builds = reads.loaded_natively or {"torch.utils.cpp_extension", "torch._inductor"} & set(sys.modules)
        return answer | {"is_reusable": not keeps_builds}

    def _prepare(self, trial: dict[str, Any], with_prints: bool = False) -> list[str]:
        """NVRTC compiles in here."""
        with self._turns.aside():
            return super()._prepare(trial, with_prints)


def _finish_gpu_work() -> None:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize()
