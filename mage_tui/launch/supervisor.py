"""Gives the program a terminal and drains it into a capped log, so that the run outlives whoever started it.

Run by path, with the standard library alone. Standard input holds the plan from `supervised.py`. The recorder, and
whoever reads our standard output, are told of the start and the end. Viewers write JSON lines to the pipe `control`.

It is three processes in one group, which stand in for each other:

    anchor      A shell that leads the terminal's session and holds it open. It replaces a supervisor that is killed.
    supervisor  Drains the terminal and obeys viewers. It adopts the program if the waiter is killed.
    waiter      The program's parent, which hands its status to whichever supervisor there is by then.

The kernel hangs a terminal up when its leader ends. So the anchor does no work, and has none of our names for pkill to
find. The supervisor and the waiter keep sending SIGCONT to the group, since a frozen one would block the program.
"""

import ctypes
import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from typing import Any

SEGMENT_BYTES = 2 << 20
THAW_PERIOD_S = 0.25
STDOUT = 1
PR_SET_CHILD_SUBREAPER = 36
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_ANCHOR = """unset TMOUT; read -r program state && ! read -r finished || exit 0
until "$INTERPRETER" -I -S "$SCRIPT" "$state" || ! kill -0 "$program"; do sleep 1; done"""


class Log:
    """Files named `output.OFFSET`; the latest two are kept. A full disk costs output, never the program."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._offset = 0
        self._starts: list[int] = []
        self._file: int | None = None
        with suppress(OSError, IndexError):
            self._starts = sorted(int(name[7:]) for name in os.listdir(folder) if name.startswith("output."))
            self._offset = self._starts[-1] + os.path.getsize(f"{folder}/output.{self._starts[-1]}")
            self._file = os.open(f"{folder}/output.{self._starts[-1]}", os.O_WRONLY | os.O_APPEND)

    def write(self, data: bytes) -> None:
        try:
            if self._file is None or self._offset - self._starts[-1] >= SEGMENT_BYTES:
                self._close()
                self._file = os.open(f"{self._folder}/output.{self._offset}", os.O_WRONLY | os.O_CREAT, 0o600)
                self._starts.append(self._offset)
                while len(self._starts) > 2:
                    os.unlink(f"{self._folder}/output.{self._starts.pop(0)}")
            if os.write(self._file, data) < len(data):
                self._close()
        except OSError:
            self._close()
        self._offset += len(data)

    def _close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


class Supervisor:
    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._terminal: int = state["terminal"]
        os.set_blocking(self._terminal, False)
        self._terminal_is_open = True
        self._log = Log(state["folder"])
        self._unread_orders = b""
        self._untyped = b""
        self._has_waiter = True
        self._ending: dict[str, int | None] | None = None

    def run(self) -> None:
        self._follow_program()
        assert self._ending is not None
        for _ in range(16):
            self._drain()
        _tell(STDOUT, **self._ending)
        if (returncode := self._ending["returncode"]) is not None:
            _tell(self._state["recorder"], **self._ending)
            threading.Thread(target=self._salvage, args=[returncode]).start()
        self._outlive_children()

    def _follow_program(self) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, _CATCHABLE - {signal.SIGCHLD})
        control, status, thaw_at = [], self._state["status"], 0.0
        with suppress(OSError):
            control.append(os.open(f"{self._state['folder']}/control", os.O_RDWR | os.O_NONBLOCK))
        while self._ending is None:
            terminal = [self._terminal] * self._terminal_is_open
            sources = [woken, *control, *terminal, *[status] * self._has_waiter]
            readable, writable, _ = select.select(sources, terminal if self._untyped else [], [], THAW_PERIOD_S)
            if time.monotonic() > thaw_at:
                os.killpg(0, signal.SIGCONT)
                thaw_at, self._terminal_is_open = time.monotonic() + THAW_PERIOD_S, True
            if woken in readable:
                os.read(woken, 4096)
            if control and control[0] in readable:
                self._obey(os.read(control[0], 1 << 16))
            if self._terminal in readable:
                self._drain()
            if writable:
                with suppress(OSError):
                    self._untyped = self._untyped[os.write(self._terminal, self._untyped) :]
            if status in readable:
                self._ending, self._has_waiter = json.loads(os.read(status, 4096) or "null"), False
            if woken in readable or not self._has_waiter:
                self._reap()
        for each in control:
            os.close(each)

    def _reap(self) -> None:
        """Collects the orphans that have ended. With none left and no waiter, no one will see the program's status."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._state["pid"]:
                    self._ending = self._ending or _ending(os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            if not (self._ending or self._has_waiter or _is_running(self._state["pid"])):
                self._ending = _ending(None)

    def _drain(self) -> None:
        pieces = []
        try:
            for _ in range(16):
                pieces.append(os.read(self._terminal, 1 << 16))
        except BlockingIOError:
            pass
        except OSError:
            self._terminal_is_open = False
        if data := b"".join(pieces):
            self._log.write(data.replace(b"\n", b"\r\n"))

    def _obey(self, data: bytes) -> None:
        *lines, self._unread_orders = (self._unread_orders + data).split(b"\n")
        for line in lines:
            with suppress(OSError, ValueError, TypeError, struct.error):
                order = json.loads(line)
                if "signal" in order:
                    os.killpg(self._state["pid"], order["signal"])
                if "input" in order:
                    self._untyped += order["input"].encode()
                if "size" in order:
                    _resize(self._terminal, *order["size"])

    def _salvage(self, returncode: int) -> None:
        """Finishes what the recorder leaves undone, once whoever started us can no longer be reading the log."""
        for listener in (self._state["recorder"], STDOUT):
            gone = select.poll()
            gone.register(listener, select.POLLERR)
            gone.poll()
            if not os.path.exists(self._state["folder"]):
                return
        command, quiet = [*self._state["salvage"], str(returncode)], subprocess.DEVNULL
        with suppress(OSError):
            subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)

    def _outlive_children(self) -> None:
        """Children left behind must be able to print, and must not get the hang-up that the anchor's exit sends."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with suppress(OSError):
            os.tcsetpgrp(self._terminal, os.getpgrp())
            os.set_blocking(self._terminal, True)
            while os.read(self._terminal, 1 << 16):
                pass


def start(plan: dict[str, Any]) -> None:
    """Forks the supervisor, which forks the waiter, and becomes the anchor."""
    # A scheduler that signals every process reaches the program directly.
    signal.pthread_sigmask(signal.SIG_SETMASK, _CATCHABLE)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    terminal, side = _open_terminal(*plan["size"])
    os.mkfifo(f"{plan['folder']}/control", 0o600)
    (status, to_supervisor), (from_supervisor, to_anchor) = os.pipe(), os.pipe()
    state = {name: plan[name] for name in ("folder", "recorder", "salvage")} | {"terminal": terminal, "status": status}
    programs_own = (side, *plan["inherited"], *{plan["stdin"]} - {None})
    if os.fork():
        _leave_to_program(*programs_own, to_supervisor, to_anchor)
        _be_anchor(from_supervisor, terminal, status, plan["recorder"])
        return
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    started, tell_start = os.pipe()
    if not os.fork():
        if pid := _start_program(plan, side):
            os.write(to_anchor, f"{pid} {json.dumps(state | {'pid': pid})}\n".encode())
            for listener in (tell_start, plan["recorder"], STDOUT):
                _tell(listener, pid=pid)
            _leave_to_program(*programs_own, to_anchor)
            _tell(to_supervisor, **_ending(_wait(pid)))
        os._exit(0)
    _leave_to_program(*programs_own, to_supervisor, tell_start)
    if news := os.read(started, 4096):
        Supervisor(state | json.loads(news)).run()
    os.write(to_anchor, b"\n\n")


def _open_terminal(columns: int, rows: int) -> tuple[int, int]:
    """Returns our side and the program's."""
    terminal, side = os.openpty()
    fcntl.ioctl(side, termios.TIOCSCTTY, 0)
    # The kernel adds carriage returns a line at a time, which makes a flood three times as slow. `_drain` does it.
    settings = termios.tcgetattr(side)
    settings[1] &= ~termios.OPOST
    termios.tcsetattr(side, termios.TCSANOW, settings)
    _resize(terminal, columns, rows)
    return terminal, side


def _leave_to_program(*descriptors: int) -> None:
    """Lets go of its descriptors and its folder. The other end of a pipe must see the program close it."""
    for descriptor in descriptors:
        os.close(descriptor)
    os.chdir("/")


def _be_anchor(from_supervisor: int, *for_next_supervisor: int) -> None:
    os.dup2(from_supervisor, 0)
    for descriptor in for_next_supervisor:
        os.set_inheritable(descriptor, True)
    # A shell clears its mask, but leaves alone what is ignored.
    for number in _CATCHABLE - {signal.SIGCHLD}:
        signal.signal(number, signal.SIG_IGN)
    with suppress(OSError):
        os.execve("/bin/sh", ["sh", "-c", _ANCHOR], os.environ | {"INTERPRETER": sys.executable, "SCRIPT": __file__})
    while os.read(0, 4096):
        pass


def _start_program(plan: dict[str, Any], side: int) -> int | None:
    def in_child() -> None:
        os.tcsetpgrp(side, os.getpgrp())
        for number in plan["ignored"]:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, plan["blocked"])

    try:
        program = subprocess.Popen(
            plan["argv"],
            executable=plan["executable"],
            env=plan["environment"],
            stdin=side if plan["stdin"] is None else plan["stdin"],
            stdout=side,
            stderr=side,
            process_group=0,
            pass_fds=plan["inherited"],
            preexec_fn=in_child,
        )
    except OSError as error:
        _tell(STDOUT, error=error.strerror)
        return None
    # Or Popen would try to collect it.
    program.returncode = 0
    return program.pid


def _wait(pid: int) -> int:
    """Returns the return code, and leaves a zombie: if we are killed before we tell, the supervisor still has it."""
    while (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is None:
        signal.sigtimedwait({signal.SIGCHLD}, THAW_PERIOD_S)
        os.killpg(0, signal.SIGCONT)
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def _ending(returncode: int | None) -> dict[str, int | None]:
    return {"returncode": returncode, "moment_ns": time.monotonic_ns()}


def _is_running(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
        return not stat.read().rpartition(b")")[2].startswith(b" Z")
    return False


def _resize(terminal: int, columns: int, rows: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def _tell(listener: int, **news: object) -> None:
    with suppress(OSError):
        os.write(listener, json.dumps(news).encode() + b"\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        Supervisor(json.loads(sys.argv[1])).run()
    else:
        start(json.load(sys.stdin))
