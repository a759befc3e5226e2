"""Stands in for the program while another profiler runs it. Run by path, with the standard library alone.

Left to themselves, the tools write on the program's standard output, take Ctrl-C as an order to end it, blur its exit
status, and copy its output into their report. So the tool runs apart, into a log, and starts `tool_inner.py`. That
gets our descriptors over a socket, and starts the program. We pass signals on, and end as the program did.

The argument is a file of JSON, as `under_tool.py` writes it.
"""

import json
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

NEVER_STARTED = 2
POLL_S = 0.1
"""Also how long a sender may take to get round all the processes of a job."""
TELLING_PERIOD_S = 5.0
_NAMES = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "VTALRM", "PROF", "WINCH", "TSTP", "CONT")
PASSED_ON = [*(signal.Signals[f"SIG{name}"] for name in _NAMES), *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)]
_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}


class Outer:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        self._descriptors = _inherited_descriptors()
        self._received: list[int] = []
        self._told, self._told_at = 0, time.monotonic()
        for number in set(PASSED_ON) - set(plan["ignored"]):
            signal.signal(number, lambda number, _: self._received.append(number))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._blocked = list(signal.pthread_sigmask(signal.SIG_SETMASK, []))

    def run(self) -> int:
        """Returns the program's return code, negative for a signal."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._plan["socket"])
            listener.listen(1)
            tool = self._start_tool()
            while not select.select([listener], [], [], POLL_S)[0]:
                if ending := _ENDING.intersection(self._received):
                    _end(tool)
                    return -min(ending)
                if tool.poll() is not None:
                    return NEVER_STARTED
            with listener.accept()[0] as line:
                returncode = self._follow(line)
        self._await_report(tool)
        return returncode

    def _start_tool(self) -> "subprocess.Popen[bytes]":
        def in_child() -> None:
            # A scheduler's warning goes to every process of the job, and must not end the tool under the program.
            for number in (signal.SIGUSR1, signal.SIGUSR2):
                signal.signal(number, signal.SIG_IGN)

        with open(self._plan["log"], "ab") as log:
            tool = subprocess.Popen(
                self._plan["command"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self._plan["variables"],
                start_new_session=True,
                preexec_fn=in_child,
            )
        with suppress(OSError), open(self._plan["pid_file"], "w") as file:
            file.write(str(tool.pid))
        return tool

    def _follow(self, line: socket.socket) -> int:
        os.umask(umask := os.umask(0))
        variables = {name: os.environ.get(name) for name in self._plan["variables"]} | self._plan["restored"]
        start = {"argv": self._plan["argv"], "executable": self._plan["executable"], "variables": variables}
        start |= {"descriptors": self._descriptors, "ignored": self._plan["ignored"], "blocked": self._blocked}
        start |= {"umask": umask}
        with suppress(OSError, ValueError), line.makefile("rb", 0) as answers:
            socket.send_fds(line, [b"\n"], self._descriptors)
            line.sendall(json.dumps(start).encode() + b"\n")
            # Whoever is at the other end of a pipe must see the program close it.
            for descriptor in (each for each in self._descriptors if each != 2):
                os.close(descriptor)
            while not select.select([line], [], [], POLL_S)[0]:
                self._pass_signals_on(line)
                self._tell_progress()
            return int(answers.readline())
        return -signal.SIGKILL

    def _pass_signals_on(self, line: socket.socket) -> None:
        if self._received:
            time.sleep(POLL_S)
        while self._received:
            number = self._received.pop(0)
            with suppress(OSError):
                line.sendall(bytes([number]))
            if number == signal.SIGTSTP:
                os.kill(os.getpid(), signal.SIGSTOP)

    def _tell_progress(self) -> None:
        if self._plan["launch_marker"] and time.monotonic() > self._told_at + TELLING_PERIOD_S:
            self._told_at = time.monotonic()
            with suppress(OSError), open(self._plan["log"], "rb") as log:
                if (count := log.read().count(self._plan["launch_marker"].encode())) > self._told:
                    self._told = count
                    _say(f"{self._plan['tool']} is at launch {count:,}.")

    def _await_report(self, tool: "subprocess.Popen[bytes]") -> None:
        self._received.clear()
        began, has_told = time.monotonic(), False
        while tool.poll() is None:
            time.sleep(POLL_S / 5)
            interrupts = sum(number in (signal.SIGINT, signal.SIGTERM) for number in self._received)
            if not has_told and (interrupts or time.monotonic() > began + TELLING_PERIOD_S):
                has_told = True
                _say(f"The program has ended, and {self._plan['tool']} is writing its report. Two Ctrl-Cs abort it.")
            if interrupts > 1:
                _end(tool)


def _inherited_descriptors() -> list[int]:
    found = []
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):
        with suppress(OSError):
            if os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _end(tool: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(tool.pid, number)
            tool.wait(5)
            return


def _say(words: str) -> None:
    with suppress(OSError):
        os.write(2, f"mage-tui: {words}\n".encode())


def main() -> None:
    with open(sys.argv[1]) as file:
        returncode = Outer(json.load(file)).run()
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    os._exit(returncode if returncode >= 0 else 128 - returncode)


if __name__ == "__main__":
    main()
