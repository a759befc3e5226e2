"""Profiling a block of code from inside the program."""

import ctypes
import html
import os
import sys
import time
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from mage_tui.agent import install, versions
from mage_tui.errors import AlreadyExists, MageError
from mage_tui.launch import cupti_libraries
from mage_tui.launch.environment import choose_collector
from mage_tui.launch.output_name import free_name
from mage_tui.launch.provenance import provenance_of_block
from mage_tui.launch.recording import Recording
from mage_tui.records import KernelMetric
from mage_tui.report.as_table import render_table
from mage_tui.snapshot import Query, Snapshot
from mage_tui.store.read.reader import SessionReader

CLOCK_SLACK_S = 0.005
"""The GPU's clock is only roughly the CPU's, so a window's edges are kept this far from any kernel."""
UNDER_PROFILER = "torch.profiler is using CUPTI, so only Triton kernels are seen."

_outermost: tuple[int, str] | None = None
"""The process that is inside a block now, and its session's address."""


class Profile:
    """Made by `profile_triton`. Each time that it is entered it starts afresh."""

    def __init__(self, name: str | None, output: Path | None, force: bool, show: bool) -> None:
        self._name, self._output, self._force, self._show = name, output, force, show
        self._installation: Any = None
        self._recording: Recording | None = None
        self._is_open = False
        self._pid = self._origin_ns = 0
        self._query = Query()
        self._path: Path | None = None

    @property
    def path(self) -> Path:
        """The session file."""
        if self._path is None:
            raise MageError("Nothing is recorded yet.", "Use `with mage_tui.profile_triton() as p:`.")
        return self._path

    def __enter__(self) -> Self:
        if self._is_open:
            raise MageError("This profile is running already.", "Call profile_triton() again to nest one.")
        injected = sys.modules.get("_mage_tui_agent.install")
        if injected is not None and injected.current is not None and injected.current.address:
            self._join(injected.current, injected.current.address)
        elif _outermost is not None and _outermost[0] == os.getpid():
            self._join(install.current, _outermost[1])
        else:
            self._record()
        self._is_open, self._pid = True, os.getpid()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        global _outermost
        self._is_open = False
        if self._pid != os.getpid():
            return  # A forked child leaves the block too, but the recording is its parent's.
        if self._recording is None:
            self._close_window()
        else:
            _outermost = None
            try:
                self._installation.agent.synchronize()
            finally:
                self._installation.collector.stop()
                self._installation.agent.end()
                self._recording.program_ended(_returncode(error))
            try:
                self._recording.wait()
            except MageError as trouble:
                warnings.warn(str(trouble), stacklevel=2)
                return
            finally:
                self._path = self._recording.readable
        ipython = sys.modules.get("IPython")
        if self._show and error is None and ipython is not None and ipython.get_ipython() is not None:
            import_module("IPython.display").display(self)

    def get_metrics(self, *, autotune: bool = False) -> list[KernelMetric]:
        """Returns each kernel, copy and memset so far, in order. `autotune` adds tuning trials and cache flushes."""
        with self._open_session() as session:
            return session.metrics(autotune=autotune, query=self._query)

    def snapshot(self) -> Snapshot:
        """The table's rows, most GPU time first."""
        with self._open_session() as session:
            return session.snapshot(self._query)

    def __repr__(self) -> str:
        return "<Profile, not started>" if self._path is None else render_table(self.snapshot(), limit=30)

    def _repr_html_(self) -> str:
        return f'<pre style="overflow-x: auto; white-space: pre">{html.escape(repr(self))}</pre>'

    def _record(self) -> None:
        global _outermost
        collector, notes = choose_collector() if _has_driver() else (None, ())
        output = self._output
        if output is not None and not self._force and free_name(output, force=False).is_file():
            raise AlreadyExists(f"{output} exists.", "Choose another name, or overwrite it with force=True.")
        if getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False):
            collector, notes = None, (UNDER_PROFILER,)
        command = f"profile_triton() in {os.path.basename(sys.argv[0]) or 'python'}"
        recording = Recording(
            command, name=self._name, output=output, force=self._force, notes=notes, provenance=provenance_of_block()
        )
        recording.program_started(os.getpid())
        recording.wait_until_published()
        versions.report(str(recording.folder.socket))
        self._installation = install.install(None, None)
        self._installation.agent.synchronize()
        self._installation.agent.begin(str(recording.folder.socket))
        if collector is not None:
            candidates = cupti_libraries.cupti_candidates(sys.path)
            self._installation.collector.start(str(collector), str(recording.folder.socket), candidates)
        self._recording, self._path, self._origin_ns = recording, recording.readable, recording.origin_ns
        self._query = Query()
        _outermost = os.getpid(), recording.address

    def _join(self, installation: Any, address: str) -> None:
        """A process has one CUPTI, so inside another recording a block is a window on that session."""
        origin, _, path = address.partition(":")
        if self._name or self._output:
            warnings.warn(f"This block is part of the recording {path}, so it saves none of its own.", stacklevel=3)
        self._installation, self._recording, self._path, self._origin_ns = installation, None, Path(path), int(origin)
        installation.agent.windows.hold(self)
        self._query = Query(window_ns=(self._quiet_moment_ns(), 1 << 62), pid=os.getpid(), is_recorded_whole=True)

    def _close_window(self) -> None:
        assert self._query.window_ns is not None
        self._query = replace(self._query, window_ns=(self._query.window_ns[0], self._quiet_moment_ns()))
        self._installation.agent.windows.release(self)

    def _quiet_moment_ns(self) -> int:
        self._installation.agent.synchronize()
        time.sleep(CLOCK_SLACK_S)
        moment_ns = time.monotonic_ns() - self._origin_ns
        time.sleep(CLOCK_SLACK_S)
        return moment_ns

    def _open_session(self) -> SessionReader:
        """Waits until all that has been launched so far is in it."""
        path = self.path
        if self._recording is not None and not self._is_open:
            return SessionReader(path)
        self._installation.agent.synchronize()
        self._installation.drain()
        complete_ns, deadline = time.monotonic_ns() - self._origin_ns, time.monotonic() + 30
        while True:
            try:
                session = SessionReader(path)
                if session.is_complete_until(complete_ns):
                    return session
                session.close()
                raise MageError(f"The recorder of {path} does not answer.")
            except MageError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.05)


def profile_triton(
    *, name: str | None = None, output: str | os.PathLike[str] | None = None, force: bool = False, show: bool = True
) -> Profile:
    """Records every kernel that this process runs inside a `with` block, Triton's and the libraries'.

    The session goes into the history, or to `output`, which only `force` overwrites; `mage-tui open last` watches it
    meanwhile. In IPython and notebooks the block ends by displaying its table, unless `show` is false.
    """
    return Profile(name, None if output is None else Path(output), force, show)


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _returncode(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
    return 0 if error is None else -2 if isinstance(error, KeyboardInterrupt) else 1
