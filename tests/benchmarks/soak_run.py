"""One run of soak.py's job, with or without mage-tui. It takes all this process's descendants for its own."""

import fcntl
import os
import resource
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

from mage_tui.store.live.live_folder import SLOT_BYTES, LiveFolder
from mage_tui.system.pids import KnownProcess

JOB = Path(__file__).with_name("soak_job.py")
PATIENCE_S = 60
SETTLE_S = 0.4
"""For a second copy of a signal to arrive, and for the next signal to count as another."""
NAMES = {"recorder": "recorder.main", "cost worker": "costing_worker", "supervisor": "supervisor.py"}


class Stuck(Exception):
    pass


def command_of(process):
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/cmdline").read_text()
    return ""


def descendants():
    return KnownProcess.of(os.getpid()).family(whole=True)[1:]


class Run:
    """On a terminal, as from a login. Under --no-tui and alone, the job's output goes to the file `printed`."""

    def __init__(self, plan, folder, environment, *, profiled):
        self.plan, self.folder, self.profiled = plan, folder, profiled
        self.shown, self.injected = b"", []
        self._job, self._frozen = None, []
        folder.mkdir()
        (folder / "input").write_text("prompt\n" * 100)
        command = [sys.executable, JOB, *plan.arguments]
        if profiled:
            mode = [plan.mode] if plan.mode.startswith("--") else []
            command = [sys.executable, "-m", "mage_tui", "run", *mode, "--output", "run.mage", "--", *command]
        self._terminal, side = os.openpty()
        fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("HHHH", 30, 100, 0, 0))
        with open(folder / "input") as given, open(folder / "printed", "w") as printed:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment | {"LANG": plan.locale, "TMPDIR": str(folder), "MAGE_TUI_HOME": str(folder / "home")},
                stdin=given if "stdin" in plan.arguments else side,
                stdout=side if profiled and plan.mode == "on screen" else printed,
                stderr=side,
                start_new_session=True,
                preexec_fn=lambda: plan.leads_terminal and fcntl.ioctl(2, termios.TIOCSCTTY, 0),
            )
        os.close(side)
        self._owner = KnownProcess.of(self.process.pid)

    def journal(self):
        return (self.folder / "journal").read_bytes()

    def go_through(self):
        for stage, fault in enumerate(self.plan.faults):
            if not self._reach(stage):
                break
            if self.plan.is_for_job(fault):
                self._signal_job(fault)
            (self.folder / f"go.{stage}").touch()
            if self.profiled and not self.plan.is_for_job(fault):
                time.sleep(fault.delay_s)
                self._inject(fault)
        self._wait(lambda: not self._job.is_alive(), "the job to end")
        for process in self._frozen:
            process.send(signal.SIGCONT)
        self._wait(lambda: self.process.poll() is not None or self._press_q(), "mage-tui to end")
        self._wait(lambda: not descendants(), "the helpers to end")

    def close(self):
        while left := descendants():
            for process in left:
                process.send(signal.SIGKILL)
        self.process.wait()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        self._hang_up()

    def _reach(self, stage):
        """Returns False if the job has ended instead."""
        mark = self.folder / f"at.{stage}"
        self._wait(lambda: mark.is_symlink() or (self._job and not self._job.is_alive()), f"stage {stage}")
        if self._job is None:
            self._job = KnownProcess.of(int(os.readlink(mark)))
            self._wait(lambda: not self.profiled or self._knows_job(), "mage-tui to know the job")
        return mark.is_symlink()

    def _knows_job(self):
        run_records = [LiveFolder(path).run_record() for path in self.folder.glob("mage-tui-*")]
        return any(run_record and run_record.program for run_record in run_records) or b"keeps running" in self.shown

    def _signal_job(self, fault):
        before = self.journal()
        if self.profiled and self.plan.mode == "on screen" and fault.number == signal.SIGINT:
            # While the screen is being put up, it is taken for Ctrl-C.
            self._wait(self._has_taken_the_keyboard, "the screen")
        if fault.kind == "lost terminal":
            self._hang_up()
        elif fault.target == "group":
            os.killpg(os.getpgid(self._job.pid), fault.number)
        else:
            for process in self._route(fault.target) if self.profiled else [self._job]:
                process.send(fault.number)
        self.injected.append(fault)
        self._wait(lambda: self.journal() != before or not self._job.is_alive(), f"the job to get {fault}")
        if self.profiled:
            settled_at = time.monotonic() + SETTLE_S
            self._wait(lambda: time.monotonic() > settled_at or not self._job.is_alive(), "time to pass")

    def _has_taken_the_keyboard(self):
        is_held_up = any(self._role(each) in ("mage-tui", "recorder") for each in self._frozen)
        if self._terminal is None or not self._owner.is_alive() or is_held_up or b"follows" in self.shown:
            return True
        return not termios.tcgetattr(self._terminal)[3] & termios.ISIG

    def _route(self, name):
        if name in ("each process", "by name"):
            return [each for each in descendants() if name == "each process" or JOB.name in command_of(each)]
        return [self._job if word == "job" else self._owner for word in name.split(" and ")]

    def _inject(self, fault):
        if fault.kind == "lost terminal":
            self._hang_up()
            self.injected.append(fault)
            return
        if fault.target == "cost worker" and any("recorder" in command_of(each) for each in descendants()):
            given_up_at = time.monotonic() + 1
            self._wait(lambda: self._helpers(fault.target) or time.monotonic() > given_up_at, "a cost worker")
        targets = self._helpers(fault.target)
        for process in targets:
            if fault.kind == "full disk":
                # A limit on the size of its files stands in for one.
                with suppress(ProcessLookupError):
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (SLOT_BYTES, resource.RLIM_INFINITY))
            else:
                process.send(fault.number)
                self._frozen += [process] * (fault.number == signal.SIGSTOP)
        self.injected += [fault] * bool(targets)
        if fault.target == "witness":
            time.sleep(SETTLE_S)

    def _helpers(self, role):
        """Those of that role, or all."""
        found = {each: self._role(each) for each in descendants() if each != self._job}
        return [each for each in found if not role or found[each] in role.split(" and ")]

    def _role(self, process):
        command, (parent, session) = command_of(process), self._parent_and_session()
        if process == self._owner:
            return "mage-tui"
        if process.pid == parent and NAMES["supervisor"] in command:
            return "waiter"
        if process.pid == session or "INTERPRETER" in command:
            return "anchor"
        if command.startswith("cat\0"):
            return "witness"
        return next((role for role, word in NAMES.items() if word in command), "any other")

    def _parent_and_session(self):
        with suppress(OSError):
            fields = Path(f"/proc/{self._job.pid}/stat").read_text().rpartition(")")[2].split()
            return int(fields[1]), int(fields[3])
        return None, None

    def _press_q(self):
        if self.profiled and self.plan.mode == "on screen" and self._terminal is not None:
            with suppress(OSError):
                os.write(self._terminal, b"q")
            time.sleep(0.1)

    def _hang_up(self):
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def _wait(self, condition, what):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise Stuck(f"gave up waiting for {what}, with {[command_of(each)[-60:] for each in descendants()]}")
            with suppress(OSError):
                while self._terminal is not None and select.select([self._terminal], [], [], 0)[0]:
                    self.shown += os.read(self._terminal, 1 << 16)
            time.sleep(0.02)
