"""Starts a recorder, tells it when the program starts and ends, and waits for its session."""

import dataclasses
import fcntl
import json
import os
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mage_tui.backends.plans import AttachPlan, RecorderPlan, ToolPlan
from mage_tui.errors import MageError, Unavailable
from mage_tui.launch import output_name
from mage_tui.launch.recorder_process import RecorderProcess
from mage_tui.records import Provenance, SessionInfo
from mage_tui.records.sampling import share_for
from mage_tui.store.history import claims, history
from mage_tui.store.live import working_copy
from mage_tui.store.live.live_folder import LiveFolder, RunRecord, Unsaved
from mage_tui.store.live.output_log import keep_secrets
from mage_tui.store.read.session_file import SessionFile
from mage_tui.system.pids import KnownProcess

FROZEN_S = 1.0
"""How long a stopped recorder is waited for."""
SLOW_PUBLISHING_S = 2.0


class Recording:
    def __init__(
        self,
        command: str,
        *,
        name: str | None,
        output: Path | None,
        force: bool,
        notes: tuple[str, ...],
        provenance: Provenance | None = None,
        tool: ToolPlan | None = None,
        secrets: tuple[str, ...] = (),
        attach: Callable[[Path, str], AttachPlan] | None = None,
    ) -> None:
        """`attach` is given the recorder's socket and the session's address."""
        if sys.platform != "linux":
            raise Unavailable("Recording needs Linux.", "Sessions recorded there open here with `mage-tui open FILE`.")
        history.check_name(name)
        self.session = SessionInfo(history.new_id(), command, time.time(), name, provenance=provenance)
        self.tool = tool
        self.folder = LiveFolder.create()
        try:
            if output is None:
                self.target, reservation = claims.claim(self.session.id, None, force=False), None
            else:
                self.target, reservation = output_name.claim(self.session.id, output, force=force)
        except MageError:
            shutil.rmtree(self.folder.path)
            raise
        self.returncode: int | None = None
        self.origin_ns = time.monotonic_ns()
        self._attach = attach(self.folder.socket, self.address) if attach else None
        attached = KnownProcess.of(self._attach.pid) if self._attach else None
        self._run_record = RunRecord(self.session.id, str(self.target), KnownProcess.of(os.getpid()), None, attached)
        try:
            keep_secrets(self.folder, secrets)
            if provenance is not None and provenance.budget is not None:
                self.folder.set_budget(provenance.budget)
                self.folder.set_share(share_for(provenance.budget))
            self._start_recorder(notes, [] if reservation is None else [reservation])
        except OSError as error:
            self._tidy()
            raise MageError(f"Cannot start the recorder in {self.folder.path.parent}: {error.strerror}.") from error
        finally:
            if reservation is not None:
                os.close(reservation)

    def _start_recorder(self, notes: tuple[str, ...], held: list[int]) -> None:
        for path in (self.folder.lock, self.folder.recorder_log, self.folder.unpublished):
            path.touch(0o600)
        with (
            socket.socket(socket.AF_UNIX) as listener,
            self.folder.lock.open("wb") as lock,
            self.folder.recorder_log.open("wb") as log,
        ):
            listener.bind(str(self.folder.socket))
            self.folder.socket.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.folder.put(self._run_record)
            self.folder.put(Unsaved())
            recorder = RecorderProcess.take()
            recorder.hand_over(log.fileno(), listener.fileno(), [lock.fileno(), *held])
        self._recorder, places = recorder.process, (str(self.folder.path), str(self.target))
        plan = RecorderPlan(
            self.session, self.origin_ns, *places, recorder.listener_number, notes, self.tool, self._attach
        )
        self._tell(dataclasses.asdict(plan))

    @property
    def address(self) -> str:
        return f"{self.origin_ns}:{self.target}"

    @property
    def readable(self) -> Path:
        """The session: at `target`, unless it could never be written there."""
        return self.folder.database if self.folder.unpublished.exists() else self.target

    @property
    def reference(self) -> str:
        """What to give `mage-tui open`."""
        return self.session.id if self.readable == self.target else str(self.readable)

    def has_session(self) -> bool:
        try:
            with SessionFile(self.readable) as file:
                return file.header().info.id == self.session.id
        except MageError:
            return False

    @property
    def news_descriptor(self) -> int:
        """The recorder's standard input, on which a supervisor reports the program's start and end."""
        assert self._recorder.stdin is not None
        return self._recorder.stdin.fileno()

    def program_started(self, pid: int) -> None:
        self._tell({"pid": pid})

    def allow_stopping(self, pid: int) -> None:
        """Lets `mage-tui stop` signal a program that we started."""
        self.folder.put(dataclasses.replace(self._run_record, program=KnownProcess.of(pid)))

    def hurry(self) -> None:
        """Makes the recorder publish often, since the job has been told to end and may soon be killed."""
        self._recorder.send_signal(signal.SIGTERM)

    def program_ended(self, returncode: int) -> None:
        self.returncode = returncode
        self._tell({"returncode": returncode, "moment_ns": time.monotonic_ns()})

    def let_go(self) -> None:
        assert self._recorder.stdin is not None
        self._recorder.stdin.close()

    def wait_until_published(self, timeout_s: float = 60, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Waits for a session at `target`, or at `readable` if the target cannot be written."""
        deadline = time.monotonic() + timeout_s
        while self.folder.unpublished.exists():
            if self._recorder.poll() is not None or time.monotonic() > deadline:
                if self.folder.unpublished.exists() and not self._has_working_copy():
                    raise MageError(self._failure())
                return
            if self._has_working_copy():
                deadline = min(deadline, time.monotonic() + SLOW_PUBLISHING_S)
            meanwhile()
            time.sleep(0.01)

    def progress(self) -> str | None:
        """What the recorder is doing with another profiler's report. None once it has ended, or if it is frozen."""
        if self._recorder.poll() is not None or KnownProcess.of(self._recorder.pid).is_stopped():
            return None
        return self._committed_progress() or ""

    def wait(self, timeout_s: float = 20) -> None:
        """Waits for the finished session at `target`. If the recorder failed, salvages what it had, and raises."""
        self.let_go()
        recorder, began = KnownProcess.of(self._recorder.pid), time.monotonic()
        while self._recorder.poll() is None:
            if time.monotonic() - began > (FROZEN_S if recorder.is_stopped() else timeout_s):
                state = "frozen" if recorder.is_stopped() else "still at work"
                advice = f"Try `mage-tui report {self.session.id}` later."
                raise MageError(f"The recorder (pid {recorder.pid}) is {state}.", advice)
            time.sleep(0.005)
        # Not by its status, which is lost in a program that ignores SIGCHLD.
        if self.folder.path.exists() or self._recorder.returncode:
            from mage_tui.store.history.salvage import salvage

            failure, had_finished = self._failure(), self._log().startswith("Cannot write")
            salvage(self.folder, self.returncode)
            if not had_finished:
                raise MageError(failure)

    def discard(self) -> None:
        """Ends the recorder and deletes its files, for a program that never started."""
        self._recorder.kill()
        self._recorder.wait()
        self.let_go()
        self._tidy()

    def keep_only_output(self) -> Path | None:
        """Deletes all but the program's output, if the recorder died with nothing saved. Returns that folder."""
        if self._recorder.poll() is None:
            return None
        for path in self.folder.path.iterdir():
            if not path.name.startswith("output."):
                path.unlink(missing_ok=True)
        claims.give_up(self.session.id, self.target)
        return self.folder.path

    def _tidy(self) -> None:
        self.folder.remove()
        claims.give_up(self.session.id, self.target)

    def _has_working_copy(self) -> bool:
        return self._committed_progress() is not None

    def _committed_progress(self) -> str | None:
        may_read = self._recorder.poll() is not None or working_copy.has_log(self.folder.database)
        return working_copy.progress_in(self.folder.database) if may_read else None

    def _tell(self, news: dict[str, object]) -> None:
        with suppress(BrokenPipeError), open(self.news_descriptor, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(news).encode() + b"\n")

    def _log(self) -> str:
        try:
            return self.folder.recorder_log.read_text(errors="replace").strip()
        except OSError:
            return ""

    def _failure(self) -> str:
        last_words = " ".join(line for line in self._log().splitlines()[-2:] if not line.startswith(" "))
        return f"The recording is incomplete. {last_words or 'The recorder was stopped.'}"
